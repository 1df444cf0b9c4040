// Steps through every shape of frame that a compiler makes.
#define _GNU_SOURCE
#include <alloca.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "capture.h"

#define FUNCTION __attribute__((noipa))

static volatile long sink;

FUNCTION long leaf(volatile char *bytes) { return bytes ? bytes[0] : sink; }

FUNCTION long saves_registers(long a, long b, long c, long d, long e, long f) {
    long result = leaf(0);
    result = result * a + leaf(0);
    return ((((result + b) * c + d) * e + f) ^ leaf(0)) + a + b + c + d + e + f;
}

FUNCTION long large_array(void) {
    char bytes[100000];
    bytes[0] = 1;
    return leaf(bytes) + 1;
}

FUNCTION long variable_frame(long size) { return leaf(alloca(size)) + saves_registers(1, 2, 3, 4, 5, 6); }

FUNCTION long many_arguments(long a, long b, long c, long d, long e, long f, long g, long h) { return g + h + leaf(0); }

// Alignment, a variable size and arguments on the stack together give a CFA that is read from memory.
FUNCTION long realigned(long size) {
    _Alignas(128) char aligned[128];
    aligned[0] = 1;
    return leaf(aligned) + leaf(alloca(size)) + many_arguments(1, 2, 3, 4, 5, 6, 7, size);
}

FUNCTION long jump_table(int which) {
    switch (which) {
    case 0: return leaf(0) + 3;
    case 1: return leaf(0) * leaf(0);
    case 2: return leaf(0) - which;
    case 3: return leaf(0) ^ 77;
    case 4: return leaf(0) << 3;
    default: return 0;
    }
}

FUNCTION long tail_call(long size) { return variable_frame(size + 1); }

FUNCTION long recursive(int depth) {
    long result = depth ? recursive(depth - 1) : realigned(40);
    sink = result;
    return result;
}

FUNCTION int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

FUNCTION int child(void *unused) { return 0; }

// The first call of each goes through the PLT's resolver. The clock is in the vdso, and clone's CFI has a hole.
FUNCTION void library_calls(void) {
    static char child_stack[1 << 16];
    struct timespec now;
    int numbers[] = {3, 1, 2};
    clock_gettime(CLOCK_MONOTONIC, &now);
    qsort(numbers, 3, sizeof *numbers, compare);
    clone(child, child_stack + sizeof child_stack, SIGCHLD, NULL);
    sink = numbers[0];
}

FUNCTION _Noreturn void finish(void) {
    capture_steps(0);
    capture_close();
    _exit(0);
}

// Its return address is the first byte after it, which belongs to another function.
FUNCTION void ends_in_call(void) {
    sink = leaf(0);
    finish();
}

FUNCTION void all_shapes(void) {
    sink = large_array() + tail_call(100) + recursive(3);
    for (int which = 0; which < 6; which++) sink = jump_table(which);
    library_calls();
    ends_in_call();
    sink = 0;
}

int main(void) {
    capture_open();
    capture_steps(1);
    all_shapes();
    return 1;
}
