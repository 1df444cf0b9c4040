/* Starts the library in a process, and gives each thread a timer on its own CPU clock and a stack for signals. */
#include "library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The job's own handlers may run on it too. Only the pages that are touched take memory. */
#define SIGNAL_STACK (256 << 10)
#define MOST_THREADS 16384
/* The C library's frames above the function that a thread starts in. */
#define START_FRAMES 1024

struct real real;
struct process process;
__thread struct thread self __attribute__((tls_model("initial-exec")));

extern void *__libc_stack_end;
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

/* Each timer's id plus one. Whoever swaps a zero in deletes that timer. */
static int timers[MOST_THREADS];
static pthread_key_t ending;

__attribute__((constructor)) static void start(void);

uint64_t read_clock(clockid_t clock) {
    struct timespec time = {0};
    CALL(SYS_clock_gettime, clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* False in a child of `vfork`, which shares our variables but has none of our timers. */
bool is_sampled_process(void) {
    return process.shared && !LOAD(process.left) && CALL(SYS_getpid) == process.pid;
}

void note(pid_t id, enum note what) {
    STORE(process.shared->notes[id % NOTES], (uint64_t)id << 32 | what);
}

static void set_timer(uint64_t time) {
    int timer = self.timer ? LOAD(*self.timer) : 0;
    struct itimerspec setting = {.it_value = {time / 1000000000, time % 1000000000}};
    if (timer) CALL(SYS_timer_settime, timer - 1, TIMER_ABSTIME, &setting);
}

/* The timer fires once, and the handler sets it again. So a thread that takes the signal over or blocks it by a
 * system call of its own, which we cannot see, gets one more at most. */
void arm(void) {
    uint64_t period = LOAD(process.shared->period);
    if (period == CLOSED || self.blocks_tick || !self.timer || LOAD(process.left)) return;
    if (period != self.period) {
        /* The first sample comes anywhere in its period, so that short threads get their share. */
        uint64_t now = read_clock(ALL_TICKS), chance = (read_clock(CLOCK_MONOTONIC) + self.tid) * 0x9e3779b97f4a7c15 >> 24;
        self.due = now + (period == STANDING_BY ? STANDBY_PERIOD : 1 + chance % period);
        self.period = period;
    }
    note(self.tid, SAMPLED);
    set_timer(self.due);
}

void disarm(void) {
    set_timer(0);
}

static void delete_timer(int *place) {
    int timer = LOAD(*place) ? __atomic_exchange_n(place, 0, __ATOMIC_SEQ_CST) : 0;
    if (timer) CALL(SYS_timer_delete, timer - 1);
}

/* Ends sampling in this process for good. No signal of ours comes after it returns. */
void leave(enum note why) {
    if (!process.shared || CALL(SYS_getpid) != process.pid) return;
    int was_sampled = 0;
    bool is_first = __atomic_compare_exchange_n(&process.left, &was_sampled, why, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (was_sampled) why = was_sampled;
    for (int *place = timers; place < timers + MOST_THREADS; place++) delete_timer(place);
    note(process.pid, why);
    if (is_first) remove_handler();
}

static bool make_timer(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TICK, .sigev_value.sival_ptr = &self};
    event._sigev_un._tid = self.tid;
    int timer;
    /* A timer fires only at a tick. On the exact CPU clock, a tick soon after a wait would be less likely to fire it than
     * a later one, since less CPU time leads up to it. */
    if (CALL(SYS_timer_create, ALL_TICKS, &event, &timer)) return false;
    for (int *place = timers; place < timers + MOST_THREADS; place++) {
        int empty = 0;
        if (LOAD(*place) || !__atomic_compare_exchange_n(place, &empty, timer + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) continue;
        self.timer = place;
        return true;
    }
    CALL(SYS_timer_delete, timer);
    return false;
}

static void start_timer(void) {
    uint64_t blocked = 0;
    CALL(SYS_rt_sigprocmask, SIG_BLOCK, 0, &blocked, sizeof blocked);
    self.blocks_tick = blocked >> (TICK - 1) & 1;
    self.tid = CALL(SYS_gettid);
    self.timer = NULL;
    self.period = self.kernel_time = 0;
    if (self.signal_stack && make_timer()) arm();
    else note(self.tid, NO_TIMER);
}

/* The lowest page is a guard. */
static char *map_signal_stack(void) {
    long start = CALL(SYS_mmap, 0, SIGNAL_STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (start < 0) return NULL;
    if (!CALL(SYS_mprotect, start + PAGE, SIGNAL_STACK - PAGE, PROT_READ | PROT_WRITE)) return (char *)start;
    CALL(SYS_munmap, start, SIGNAL_STACK);
    return NULL;
}

stack_t own_signal_stack(void) {
    return (stack_t){.ss_sp = self.signal_stack + PAGE, .ss_size = SIGNAL_STACK - PAGE};
}

static void end_thread(void *unused) {
    (void)unused;
    int *timer = self.timer;
    self.timer = NULL;
    if (timer && CALL(SYS_getpid) == process.pid) delete_timer(timer);
    stack_t present, none = NO_STACK;
    if (!self.signal_stack || CALL(SYS_sigaltstack, 0, &present)) return;
    if (present.ss_sp != own_signal_stack().ss_sp || !CALL(SYS_sigaltstack, &none)) CALL(SYS_munmap, self.signal_stack, SIGNAL_STACK);
    self.signal_stack = NULL;
}

/* What a new thread is told. It lies at the far end of the thread's signal stack. */
struct launch {
    void *(*function)(void *), *argument;
    pid_t creator;
};

static struct launch *launch_in(char *signal_stack) {
    return (struct launch *)(signal_stack + SIGNAL_STACK) - 1;
}

__attribute__((noinline)) static void begin_thread(char *signal_stack, uint64_t stack_top) {
    self.signal_stack = signal_stack;
    self.stack_top = stack_top;
    /* Another library's constructor may have set one already. */
    stack_t ours = own_signal_stack();
    if (signal_stack) CALL(SYS_sigaltstack, &ours, &self.believed_stack);
    if (self.believed_stack.ss_size) sigaltstack(&self.believed_stack, NULL);
    pthread_setspecific(ending, &self);
    start_timer();
}

static void *run_thread(void *signal_stack) {
    struct launch launch = *launch_in(signal_stack);
    self.creator = launch.creator;
    begin_thread(signal_stack, (uint64_t)__builtin_frame_address(0) + START_FRAMES);
    /* A tail call, so that this function is in none of the thread's stacks. */
    return launch.function(launch.argument);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *), void *argument) {
    __typeof__(&pthread_create) create = REAL(pthread_create);
    /* A library such as OpenBLAS starts its threads in its constructor. */
    start();
    char *stack = is_sampled_process() && LOAD(process.shared->period) != CLOSED ? map_signal_stack() : NULL;
    if (stack) {
        *launch_in(stack) = (struct launch){function, argument, CALL(SYS_gettid)};
        if (!create(thread, attributes, run_thread, stack)) return 0;
        /* It may be our mapping that took the last of the address space. */
        CALL(SYS_munmap, stack, SIGNAL_STACK);
    }
    return create(thread, attributes, function, argument);
}

/* A forked child has our handler and the shared memory, but no timer. */
static void after_fork(void) {
    if (!process.shared) return;
    process.pid = CALL(SYS_getpid);
    for (int *place = timers; place < timers + MOST_THREADS; place++)
        if (*place) *place = 0;
    self.timer = NULL;
    self.creator = 0;
    /* In a pid namespace of its own, its ids would mean other threads to the recorder. */
    if (CALL(SYS_getppid) == 0) leave(SANDBOXED);
    else if (process.left) note(process.pid, process.left);
    else start_timer();
}

static struct shared *map_shared(const char *path) {
    struct stat file, pids;
    long descriptor = CALL(SYS_open, path, O_RDWR | O_CLOEXEC), start = -1;
    if (descriptor < 0) return NULL;
    if (!CALL(SYS_fstat, descriptor, &file) && file.st_size > SHARED_AT + UNITS_AT)
        start = CALL(SYS_mmap, 0, file.st_size - SHARED_AT, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, SHARED_AT);
    CALL(SYS_close, descriptor);
    if (start < 0) return NULL;
    CALL(SYS_madvise, start, file.st_size - SHARED_AT, MADV_DONTDUMP);
    struct shared *shared = (struct shared *)start;
    return !CALL(SYS_stat, "/proc/self/ns/pid", &pids) && pids.st_ino == shared->pid_namespace ? shared : NULL;
}

/* Other libraries' constructors may run before ours, and call the functions that we replace. */
void find_real(void) {
    static bool has_found;
    if (has_found) return;
#define LOOK_UP(name) real.name = dlsym(RTLD_NEXT, #name);
    REPLACED(LOOK_UP)
    has_found = true;
}

static void start(void) {
    static bool has_started;
    if (has_started || !environ) return;
    has_started = true;
    int error = errno;
    find_real();
    const char *path = take_from_environment();
    struct shared *shared = path ? map_shared(path) : NULL;
    if (shared && !pthread_key_create(&ending, end_thread) && !__register_atfork(NULL, NULL, after_fork, NULL)) {
        process = (struct process){shared, CALL(SYS_getpid), __atomic_add_fetch(&shared->programs, 1, __ATOMIC_SEQ_CST), 0};
        if (install_handler()) begin_thread(map_signal_stack(), (uint64_t)__libc_stack_end + 64);
        else note(process.pid, process.left = OWN_HANDLER);
    }
    errno = error;
}
