/* busy CPU_SECONDS [PARKED_THREADS] [ROUNDS]
 *
 * Burns CPU in ROUNDS threads, one after the other, beside threads that sleep. With CPU_SECONDS of 0 it
 * prints "ready" and reads them from standard input. It prints "continued" if it is ever stopped. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double seconds;

static void continued(int signal) { (void)!write(1, "continued\n", 10); }

static void *park(void *unused) {
    for (;;) pause();
}

__attribute__((noinline)) void *burn(void *unused) {
    struct timespec now;
    do {
        for (volatile int i = 0; i < 200000; i++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while (now.tv_sec + now.tv_nsec / 1e9 < seconds);
    return 0;
}

int main(int argc, char **argv) {
    int parked = argc > 2 ? atoi(argv[2]) : 0, rounds = argc > 3 ? atoi(argv[3]) : 1;
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    signal(SIGCONT, continued);
    while (parked--)
        if (pthread_create(&thread, &small, park, 0)) return 1;
    if ((seconds = atof(argv[1])) == 0) {
        puts("ready");
        fflush(stdout);
        if (scanf("%lf", &seconds) != 1) return 1;
    }
    seconds /= rounds;
    while (rounds--)
        if (pthread_create(&thread, 0, burn, 0) || pthread_join(thread, 0)) return 1;
    puts("done");
}
