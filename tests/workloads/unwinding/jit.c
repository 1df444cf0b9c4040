// Runs two generated functions, one after the other at the same address: jit map|dump|silent.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

typedef void Generated(long);

// sub rsp, SIZE; again: dec rdi; jnz again; add rsp, SIZE; ret
#define CODE(size) {0x48, 0x83, 0xec, size, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x48, 0x83, 0xc4, size, 0xc3}
static const unsigned char first[] = CODE(0x18), second[] = CODE(0x58);

static FILE *map, *dump;

static void open_dump(void) {
    char name[64];
    sprintf(name, "jit-%d.dump", getpid());
    dump = fopen(name, "w+");
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
    fwrite(header, sizeof header, 1, dump);
    fflush(dump);
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
}

static void emit(void *memory, const unsigned char *code, const char *name) {
    memcpy(memory, code, sizeof first);
    if (map) fprintf(map, "%lx %zx %s\n", (uintptr_t)memory, sizeof first, name);
    if (dump) {
        uint64_t size = 56 + strlen(name) + 1 + sizeof first;
        uint64_t record[] = {size << 32, 0, getpid(), (uintptr_t)memory, (uintptr_t)memory, sizeof first, 0};
        fwrite(record, sizeof record, 1, dump);
        fwrite(name, strlen(name) + 1, 1, dump);
        fwrite(code, sizeof first, 1, dump);
    }
    fflush(NULL);
}

// The pause lets the recorder see the last samples before their code is gone.
#define RUNNER(name) \
    __attribute__((noipa)) void name(Generated *generated) { \
        for (clock_t end = clock() + CLOCKS_PER_SEC / 2; clock() < end;) generated(10000000); \
        usleep(1000000); \
    }
RUNNER(run_first)
RUNNER(run_second)

int main(int count, char **arguments) {
    char map_name[64];
    sprintf(map_name, "/tmp/perf-%d.map", getpid());
    if (!strcmp(arguments[1], "map")) map = fopen(map_name, "w");
    if (!strcmp(arguments[1], "dump")) open_dump();
    void *memory = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    emit(memory, first, "first kernel");
    run_first(memory);
    emit(memory, second, "second kernel");
    run_second(memory);
    return map && unlink(map_name);
}
