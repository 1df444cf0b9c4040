// Steps through the functions of assembly.S where they were linked or, with an argument, as JIT code.
#include <alloca.h>
#include <string.h>
#include <sys/mman.h>

#include "capture.h"

#define FUNCTION __attribute__((noipa))
#define KERNELS(X) \
    X(saves_with_moves) X(keeps_stack_pointer_in_frame) X(pops_stack_pointer) X(empty_cfi) X(wrong_offset) \
    X(unsaid_frame_pointer) X(opaque) X(chained)

typedef void Kernel(void (*)(void));

#define DECLARE(name) extern Kernel name; extern char name##_end[];
KERNELS(DECLARE)

static volatile long sink;

FUNCTION void use(void *memory) { sink++; }

// Leaves return addresses below the stack pointer, where the next callee's frame will be.
FUNCTION void litter(int depth) {
    if (depth) litter(depth - 1);
    sink++;
}

// One callback for each kernel, since an instruction is sampled only at its first run. Each driver
// needs rbp back, because of its alloca.
#define DRIVER(name) \
    FUNCTION void from_##name(void) { sink++; } \
    FUNCTION void call_##name(Kernel *copy, long size) { \
        use(alloca(size)); \
        litter(20); \
        if (copy) copy(from_##name); else name(from_##name); \
        sink++; \
    }
KERNELS(DRIVER)

static Kernel *copy_of(Kernel *kernel, char *end) {
    char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return (Kernel *)memcpy(memory, kernel, end - (char *)kernel);
}

int main(int count, char **arguments) {
    capture_open();
#define RUN(name) { \
        Kernel *copy = count > 1 ? copy_of(name, name##_end) : NULL; \
        capture_steps(1); \
        call_##name(copy, 64); \
        capture_steps(0); \
    }
    KERNELS(RUN)
    capture_close();
}
