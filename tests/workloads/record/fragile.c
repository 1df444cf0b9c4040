/* fragile SECONDS [PART]: does what a stop of its thread could spoil, and prints each fault that it finds.
 *
 * Every part runs for SECONDS, or only the one numbered PART. It prints "ready" first and "done" last. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char *self;
static volatile long handled;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noinline)) static void burn(double seconds) {
    for (double end = now() + seconds; now() < end;) {}
}

static void expect(int holds, const char *what) {
    if (!holds) dprintf(1, "%s: %s\n", what, strerror(errno));
}

static void count(int signal) { handled++; }

/* These calls are not restarted after a stop. They are short, so that many stops fall at their start. */
static void calls_that_give_up(double end) {
    int poller = epoll_create1(0);
    struct epoll_event event;
    struct timespec moment = {0, 1000};
    sigset_t none;
    sigemptyset(&none);
    for (long round = 0; now() < end; round++) {
        burn(0.0001);
        expect(sigtimedwait(&none, 0, &moment) < 0 && errno == EAGAIN, "sigtimedwait");
        if (round % 8 == 0) expect(epoll_wait(poller, &event, 1, 1) == 0, "epoll_wait");
    }
}

/* A signal that a thread sends itself is handled before the call returns. */
static void own_signals(double end) {
    signal(SIGRTMIN, count);
    for (handled = 0; now() < end; handled = 0) {
        raise(SIGRTMIN);
        expect(handled == 1, "a signal was lost, doubled or delayed");
    }
}

static void queued_signals(double end) {
    int status, ends[2];
    long sent = 0;
    handled = 0;
    signal(SIGRTMIN, count);
    expect(pipe(ends) == 0, "pipe");
    if (fork() == 0) {
        for (; now() < end; burn(0.00002)) sent += sigqueue(getppid(), SIGRTMIN, (union sigval){0}) == 0;
        _exit(write(ends[1], &sent, sizeof sent) < 0);
    }
    burn(end - now());
    expect(wait(&status) > 0 && read(ends[0], &sent, sizeof sent) > 0 && sent == handled, "queued signals");
}

static void *replace(void *unused) {
    burn(0.012);
    execl(self, self, "exit", (char *)0);
    _exit(1);
}

/* Children that execute a program, from their first thread or a second one while the first is busy. */
static void forks_and_execs(double end) {
    pthread_t thread;
    for (int round = 0, status; now() < end; round++) {
        pid_t child = fork();
        if (child == 0 && round % 2) replace(0);
        if (child == 0 && pthread_create(&thread, 0, replace, 0) == 0) burn(60);
        expect(waitpid(child, &status, WUNTRACED) == child && status == 7 << 8, "a child's status");
    }
}

static void job_control(double end) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        burn(60);
        _exit(0);
    }
    while (now() < end) {
        usleep(3000);
        kill(child, SIGSTOP);
        expect(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status), "stopping");
        usleep(1000);
        expect(waitpid(child, &status, WUNTRACED | WCONTINUED | WNOHANG) == 0, "staying stopped");
        kill(child, SIGCONT);
        expect(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status), "continuing");
    }
    kill(child, SIGKILL);
    expect(waitpid(child, &status, 0) == child && status == SIGKILL, "being killed");
}

int main(int argc, char **argv) {
    void (*parts[])(double) = {calls_that_give_up, own_signals, queued_signals, forks_and_execs, job_control};
    self = argv[0];
    if (strcmp(argv[1], "exit") == 0) return 7;
    dprintf(1, "ready\n");
    for (int part = 0; part < 5; part++)
        if (argc < 3 || atoi(argv[2]) == part) parts[part](now() + atof(argv[1]));
    dprintf(1, "done\n");
}
