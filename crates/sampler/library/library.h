/* The library that the source `signal` loads into the job. docs/internals/signal.md describes it.
 *
 * It is C because it needs thread-local storage without a runtime, and defines variadic functions of libc. */
#pragma once
#define _GNU_SOURCE
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/types.h>

#include "shared.h"

#define EXPORT __attribute__((visibility("default")))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)

/* It is ignored by default, so a stray one ends no process, and debuggers pass it on without stopping. */
#define TICK SIGURG
/* This thread's clocks that count the scheduler's ticks which found it running, anywhere or in user space. */
#define ALL_TICKS ((clockid_t)(~0u << 3 | 4))
#define USER_TICKS ((clockid_t)(~0u << 3 | 5))
#define PAGE 4096ull
#define NO_STACK ((stack_t){.ss_flags = SS_DISABLE})

/* A system call that leaves `errno` alone, and that no other library can have replaced. */
static inline long call6(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return number;
}
#define CALL_PADDED(number, a, b, c, d, e, f, ...) call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define CALL(...) CALL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

/* The functions that the job would have called without us. */
#define REPLACED(X) X(pthread_create) X(sigaction) X(signal) X(__sysv_signal) X(sigset) X(sigignore) X(sigprocmask) \
    X(pthread_sigmask) X(sigaltstack) X(prctl) X(execve) X(execvpe) X(posix_spawn) X(posix_spawnp) X(system) X(popen)
#define AS_MEMBER(name) void *name;
extern struct real { REPLACED(AS_MEMBER) } real;
#define REAL(name) (find_real(), (__typeof__(&name))real.name)

struct thread {
    /* Zero while the thread has no timer. */
    int *timer;
    pid_t tid, creator;
    bool blocks_tick;
    /* Its clock of ticks at the next sample, and the period that leads there. */
    uint64_t due, period;
    uint64_t kernel_time;
    uint64_t stack_top;
    /* Our stack for signals, and what the job believes its own to be. */
    char *signal_stack;
    stack_t believed_stack;
    /* Its Python thread state, and what tells that from a later one at the same address. */
    uint64_t state, interpreter, serial;
    /* The newest state that was there at the last two searches. */
    uint64_t searched[2];
    /* How many more units than usual its Python frames need. */
    uint64_t more_units;
};
extern __thread struct thread self __attribute__((tls_model("initial-exec")));

extern struct process {
    /* Zero if the library does nothing in this process. */
    struct shared *shared;
    pid_t pid;
    uint64_t program;
    /* Why it is no longer sampled, as an `enum note`. */
    int left;
} process;

/* A sample that is being written. */
struct copy {
    char *next, *end;
    bool is_full;
};

/* threads.c */
void find_real(void);
bool is_sampled_process(void);
void note(pid_t id, enum note);
void arm(void);
void disarm(void);
stack_t own_signal_stack(void);
void leave(enum note why);
uint64_t read_clock(clockid_t);

/* signals.c */
bool install_handler(void);
void remove_handler(void);

/* sample.c */
void on_tick(int, siginfo_t *, void *);
uint64_t read_memory(void *to, uint64_t address, uint64_t length);
struct piece *copy_piece(struct copy *, uint64_t address, uint64_t length);
void copy_each(struct copy *, const uint64_t *addresses, int count, uint64_t length);

/* python.c */
enum python copy_python(struct copy *, const struct piece *stack, uint64_t *state);

/* exec.c */
const char *take_from_environment(void);
void stop_passing_on(void);

/* program.c */
bool feedscope_can_preload(const char *name, const char *search_path);
