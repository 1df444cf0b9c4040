// Works where stacks are hard: under 100 KB arrays, in a signal handler, in the vdso and in assembly.
#include <signal.h>
#include <time.h>

#define FUNCTION __attribute__((noipa))

static volatile long sink;

// No symbol once stripped, and no CFI.
void count_down(long times);
__asm__(".text; .p2align 4; count_down: push %rbx; push %rbp; xor %ebp, %ebp\n"
        "1: imul %rbx, %rbp; imul %rbp, %rbx; add %rdi, %rbx; dec %rdi; jnz 1b; pop %rbp; pop %rbx; ret");

FUNCTION void work(void) {
    struct timespec now;
    for (clock_t end = clock() + CLOCKS_PER_SEC * 3 / 4; clock() < end;) {
        count_down(500000);
        for (int times = 0; times < 20000; times++) clock_gettime(CLOCK_MONOTONIC, &now);
    }
}

FUNCTION void descend(int depth) {
    volatile char array[100000];
    array[0] = 1;
    if (depth) descend(depth - 1); else work();
    sink = array[0];
}

FUNCTION void on_signal(int signal) {
    work();
    sink++;
}

int main(void) {
    descend(1);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
}
