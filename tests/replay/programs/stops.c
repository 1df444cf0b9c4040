// Stops in a few places where a debugger can give a second opinion.
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

#include "capture.h"

#define FUNCTION __attribute__((noipa))

static volatile long sink;

FUNCTION void stop(void *unused) {
    capture_here();
    sink++;
}

FUNCTION int compare(const void *a, const void *b) {
    stop(alloca(sink + 1));
    return 0;
}

FUNCTION void through_libc(void) {
    char pair[100000];
    qsort(pair, 2, 1, compare);
    sink++;
}

// Its very first instruction faults, so one byte less would name the function before it.
void faults_at_once(void);
__asm__(".text; .globl faults_at_once; .type faults_at_once, @function\n"
        "faults_at_once: .cfi_startproc; hlt; ret; .cfi_endproc; .size faults_at_once, . - faults_at_once");

FUNCTION void on_fault(int signal, siginfo_t *info, void *context) {
    enum { RIP = 16 };
    stop(NULL);
    ((ucontext_t *)context)->uc_mcontext.gregs[RIP]++;
}

FUNCTION void *in_thread(void *unused) {
    capture_open();
    through_libc();
    return NULL;
}

int main(void) {
    capture_open();
    through_libc();
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    faults_at_once();
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    capture_close();
}
