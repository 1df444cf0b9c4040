/* The memory that the library shares with the recorder. src/signal/shared.rs describes the same bytes. */
#pragma once
#include <stdint.h>

/* The library's file holds its own code, and from this offset on a `struct shared`. */
#define SHARED_AT (1 << 20)

#define PLANS 256
#define NOTES 4096
#define KNOWN_CODES 8192
#define MOST_GROUPS 64
/* Samples take whole units, all in one group of 64. */
#define UNIT (16 << 10)
#define UNITS_AT (256 << 10)

/* Values of `period` that are no period. */
#define CLOSED 0
#define STANDING_BY 1
/* While another source samples, each thread checks this often whether it is wanted. */
#define STANDBY_PERIOD 50000000

/* Whether a thread or process is sampled, or why not. */
enum note { NO_NOTE, SAMPLED, OWN_HANDLER, SANDBOXED, NO_TIMER };

/* Where an interpreter keeps what must be copied: `Interpreter::copy_plan` gives the words after `program`.
 * A member that a version lacks is NONE. */
#define NONE UINT64_MAX
struct plan {
    uint64_t program;
    uint64_t first_interpreter_at, gil_holder_at;
    uint64_t interpreter_next, interpreter_threads, interpreter_collecting, interpreter_gc_frame;
    uint64_t thread_size, thread_next, thread_interpreter, thread_pthread, thread_serial, thread_top;
    uint64_t cframe_frame;
    uint64_t frame_previous, frame_code, frame_globals, frame_locals, frame_slots, frames_are_packed;
    uint64_t tag_bits, object_body;
    uint64_t code_size, code_name, code_file, code_lines, code_locals, code_stack;
    uint64_t string_size, bytes_data;
    uint64_t unused[2];
};

/* A code object that the recorder has read, so that it needs no copy. */
struct known_code {
    /* Its address, mixed with that of its globals. */
    uint64_t key;
    /* A bit for each slot of its frames whose object is wanted, or COPY_ALL. */
    uint64_t slots;
};
#define COPY_ALL (1ull << 63)

struct shared {
    /* Nanoseconds of CPU time between samples. */
    uint64_t period;
    uint64_t groups;
    /* The inode of the recorder's pid namespace. */
    uint64_t pid_namespace;
    /* How many programs have loaded the library. A forked process is the same program as its parent. */
    uint64_t programs;
    /* Samples for which there was no room. */
    uint64_t lost;
    uint64_t unused[3];
    /* A bit for each unit that is in use, and one for the first unit of each finished sample. */
    uint64_t taken[MOST_GROUPS], ready[MOST_GROUPS];
    /* A thread's id in the high half and an `enum note` in the low one, placed by that id. */
    uint64_t notes[NOTES];
    struct plan plans[PLANS];
    struct known_code known[KNOWN_CODES];
};
_Static_assert(sizeof(struct plan) == 256 && sizeof(struct shared) == 230464, "shared.rs must agree");

/* What a sample has of the thread's Python frames. */
enum python { NO_PLAN, NO_FRAMES, COPIED, NO_ROOM };

/* It is followed by pieces of memory, of which the first is the stack. */
struct sample {
    uint64_t units, length, time, ran, weight, program, pid, tid, creator, in_kernel, python, thread_state;
    /* In perf's order. */
    uint64_t registers[17];
};

/* It is followed by `room` bytes, of which `length` are filled. */
struct piece {
    uint64_t address;
    uint32_t length, room;
};
