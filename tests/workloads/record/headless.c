// Its main thread exits at once, and another works until it is killed.
#include <pthread.h>
#include <stdio.h>

static volatile unsigned long sum;

static void *lone_worker(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    puts("ready");
    fflush(stdout);
    for (;;) sum++;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, lone_worker, (void *)pthread_self());
    pthread_exit(NULL);
}
