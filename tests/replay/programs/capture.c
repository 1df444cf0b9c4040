// Lets a program capture its own registers and stack, with neither perf nor ptrace.
//
// While it single-steps, it keeps a shadow stack of the calls that really ran: the truth that a walk must
// match. It writes `samples`, `maps` and `memory-START` (code without a file) into the working directory.
#define _GNU_SOURCE
#include "capture.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

enum { TRAP_FLAG = 0x100, MAX_CALLS = 1024, SEEN = 1 << 20, MAX_STACK = 1 << 20 };

static int out;
static pid_t thread;
static uint64_t stack_top, last_ip, last_sp, seen[SEEN];
static volatile sig_atomic_t stepping;

static uint64_t return_addresses[MAX_CALLS], slots[MAX_CALLS], calls;

// The stack at the last sample, ending at the array's end. Only what has changed since is written.
static char mirror[MAX_STACK];

static void put(int file, const void *bytes, size_t size) {
    if (write(file, bytes, size) != (ssize_t)size) abort();
}

// A sample is perf's 17 registers, three counts, the outermost call's slot, the shadow stack and the
// stack's changed bytes.
static void write_sample(const greg_t *r) {
    const char *stack = (const char *)r[REG_RSP];
    uint64_t size = stack_top - r[REG_RSP], changed = size;
    if (size > MAX_STACK) return;
    char *copy = mirror + MAX_STACK - size;
    while (changed >= 256 && !memcmp(stack + changed - 256, copy + changed - 256, 256)) changed -= 256;
    memcpy(copy, stack, changed);
    uint64_t head[] = {r[REG_RAX], r[REG_RBX], r[REG_RCX], r[REG_RDX], r[REG_RSI], r[REG_RDI], r[REG_RBP],
                       r[REG_RSP], r[REG_RIP], r[REG_R8],  r[REG_R9],  r[REG_R10], r[REG_R11], r[REG_R12],
                       r[REG_R13], r[REG_R14], r[REG_R15], calls,      size,       changed,    slots[0]};
    put(out, head, sizeof head);
    put(out, return_addresses, calls * 8);
    put(out, copy, changed);
}

static int first_visit(uint64_t ip) {
    uint64_t at = ip * 0x9e3779b97f4a7c15 >> 44;
    while (seen[at] && seen[at] != ip) at = (at + 1) % SEEN;
    int first = !seen[at];
    seen[at] = ip;
    return first;
}

static void on_step(greg_t *r) {
    uint64_t ip = r[REG_RIP], sp = r[REG_RSP];
    // A child inherits the flag from the clone call that makes it.
    int cloned = r[REG_RAX] == 0 && sp - last_sp + MAX_STACK > 2 * MAX_STACK && gettid() != thread;
    if (!stepping || cloned) {
        r[REG_EFL] &= ~TRAP_FLAG;
        return;
    }
    while (calls && slots[calls - 1] < sp) calls--;
    // A call is the one instruction that pushes the address just behind itself.
    if (sp == last_sp - 8 && *(uint64_t *)sp - last_ip - 2 < 7) {
        if (calls == MAX_CALLS) abort();
        slots[calls] = sp;
        return_addresses[calls++] = *(uint64_t *)sp;
    }
    last_ip = ip;
    last_sp = sp;
    if (first_visit(ip)) write_sample(r);
}

static void on_signal(int signal, siginfo_t *info, void *context) {
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (signal == SIGTRAP) return on_step(r);
    if (gettid() == thread) write_sample(r);
    if (signal == SIGILL) r[REG_RIP] += 2;
}

void capture_open(void) {
    if (!out) out = open("samples", O_WRONLY | O_CREAT | O_TRUNC, 0644);
    thread = gettid();
    pthread_attr_t attributes;
    void *bottom;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &bottom, &size);
    stack_top = (uint64_t)bottom + size;
    // On a stack of their own, the handlers leave the litter of earlier calls where a profiler would find it.
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 17), .ss_size = 1 << 17}, NULL);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigaction(SIGTRAP, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    sigaction(SIGPROF, &action, NULL);
}

void capture_steps(int on) {
    calls = last_sp = 0;
    stepping = on;
    if (on) __asm__ volatile("pushfq; orq %0, (%%rsp); popfq" : : "i"(TRAP_FLAG) : "memory", "cc");
}

void capture_every(int microseconds) {
    struct timeval period = {.tv_usec = microseconds};
    setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL);
}

void capture_close(void) {
    FILE *maps = fopen("/proc/self/maps", "r"), *copy = fopen("maps", "w");
    char line[4200], permissions[5], name[64];
    uint64_t start, end;
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx %4s", &start, &end, permissions) != 3) abort();
        if (permissions[0] != 'r' || permissions[2] != 'x') continue;
        fputs(line, copy);
        if (strchr(line, '/')) continue;
        sprintf(name, "memory-%lx", start);
        int file = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0644);
        put(file, (void *)start, end - start);
        close(file);
    }
    fclose(copy);
    fclose(maps);
}
