/* The signal handler. It only copies: it takes no lock, allocates nothing and calls no function of the C library.
 * The kernel does each read of the job's memory, so a bad pointer is an error and not a fault. */
#include "library.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <time.h>
#include <ucontext.h>

/* How much is copied of a stack whose end we do not know, such as a coroutine's, and how much of any stack. */
#define FOREIGN_STACK (64 << 10)
#define MOST_STACK (48 * UNIT)
#define LARGEST_STACK (1ull << 30)
/* The room for Python frames at first. It grows for a thread that needs more. */
#define PYTHON_UNITS 8
#define MOST_AT_ONCE 32
#define RESUME_FLAG 0x10000

/* Fills `to` from the pieces in order, up to the first unreadable byte. Returns how many bytes it read. */
static uint64_t read_pieces(const struct iovec *to, const struct iovec *from, int count) {
    long read = CALL(SYS_process_vm_readv, self.tid, to, count, from, count, 0);
    if (read != -EPERM && read != -ENOSYS) return read > 0 ? read : 0;
    /* Older containers refuse that call. A descriptor that stayed open could be closed and reused by the job. */
    long memory = CALL(SYS_open, "/proc/thread-self/mem", O_RDONLY | O_CLOEXEC), total = 0;
    if (memory < 0) return 0;
    for (int index = 0; index < count; index++) {
        read = CALL(SYS_pread64, memory, to[index].iov_base, to[index].iov_len, from[index].iov_base);
        total += read > 0 ? read : 0;
        if (read != (long)to[index].iov_len) break;
    }
    CALL(SYS_close, memory);
    return total;
}

uint64_t read_memory(void *to, uint64_t address, uint64_t length) {
    return read_pieces(&(struct iovec){to, length}, &(struct iovec){(void *)address, length}, 1);
}

static struct piece *add_piece(struct copy *copy, uint64_t address, uint64_t length) {
    uint64_t room = (length + 7) & ~7ull;
    if (length > MOST_STACK || sizeof(struct piece) + room > (uint64_t)(copy->end - copy->next)) {
        copy->is_full = true;
        return NULL;
    }
    struct piece *piece = (struct piece *)copy->next;
    *piece = (struct piece){address, 0, room};
    copy->next += sizeof *piece + room;
    return piece;
}

/* Copies as much of that memory as can be read. Returns NULL if the sample has no room for it. */
struct piece *copy_piece(struct copy *copy, uint64_t address, uint64_t length) {
    struct piece *piece = add_piece(copy, address, length);
    if (piece) piece->length = read_memory(piece + 1, address, length);
    return piece;
}

/* Copies `length` bytes from each address, in few system calls. */
void copy_each(struct copy *copy, const uint64_t *addresses, int count, uint64_t length) {
    struct iovec to[MOST_AT_ONCE], from[MOST_AT_ONCE];
    int added = 0;
    for (struct piece *piece; added < count && added < MOST_AT_ONCE && (piece = add_piece(copy, addresses[added], length)); added++) {
        to[added] = (struct iovec){piece + 1, length};
        from[added] = (struct iovec){(void *)addresses[added], length};
    }
    for (int first = 0; first < added; first++) {
        for (uint64_t whole = read_pieces(to + first, from + first, added - first) / length; whole > 0; whole--)
            ((struct piece *)to[first++].iov_base - 1)->length = length;
    }
}

/* Takes `count` units in a row. The lowest that are free are the likeliest to be in this process's page tables. */
static long take_units(uint64_t count) {
    struct shared *shared = process.shared;
    uint64_t run = count == 64 ? ~0ull : (1ull << count) - 1;
    for (uint64_t group = 0; group < shared->groups && group < MOST_GROUPS; group++) {
        uint64_t taken = LOAD(shared->taken[group]);
        for (uint64_t first = 0; first + count <= 64 && ~taken; first++) {
            if (taken & run << first) continue;
            if (__atomic_compare_exchange_n(&shared->taken[group], &taken, taken | run << first, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
                return group * 64 + first;
        }
    }
    return -1;
}

/* Whether the scheduler's tick fell in the kernel. The signal comes as the thread next returns from there, so
 * its registers show how it went in. */
static bool was_in_kernel(const greg_t *registers) {
    /* The registers alone would count too much. A tick that the way out of the kernel held up is user time to the
     * system, and a hypervisor's own faults leave the same sign as ours. */
    uint64_t before = self.kernel_time;
    self.kernel_time = read_clock(ALL_TICKS) - read_clock(USER_TICKS);
    if ((int64_t)(self.kernel_time - before) <= 0) return false;
    /* The instruction `syscall` leaves the return address and the flags in these two. */
    if (registers[REG_RCX] == registers[REG_RIP] && registers[REG_R11] == registers[REG_EFL]) return true;
    /* A fault sets this flag. */
    if (!(registers[REG_EFL] & RESUME_FLAG)) return false;
    /* An interrupt sets it too, within a repeated string instruction. That faults only where a page begins. */
    unsigned char prefix = 0;
    read_memory(&prefix, registers[REG_RIP], 1);
    return prefix != 0xf3 || (registers[REG_RDI] + 64) % PAGE < 128 || (registers[REG_RSI] + 64) % PAGE < 128;
}

static void take_sample(const greg_t *registers, uint64_t weight, uint64_t ran) {
    static const unsigned char ORDER[17] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_RIP,
                                            REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    uint64_t depth = self.stack_top - registers[REG_RSP];
    depth = depth > LARGEST_STACK ? FOREIGN_STACK : depth > MOST_STACK ? MOST_STACK : depth;
    uint64_t units = depth / UNIT + 1 + PYTHON_UNITS + self.more_units;
    if (units > 64) units = 64;
    long first = take_units(units);
    if (first < 0) {
        __atomic_add_fetch(&process.shared->lost, 1, __ATOMIC_RELAXED);
        return;
    }
    struct sample *sample = (struct sample *)((char *)process.shared + UNITS_AT + first * UNIT);
    /* By these two the recorder frees the units if the thread is killed before it has finished. */
    STORE(sample->units, units);
    STORE(sample->tid, self.tid);
    struct copy copy = {(char *)(sample + 1), (char *)sample + units * UNIT, false};
    sample->time = read_clock(CLOCK_MONOTONIC);
    sample->ran = ran;
    sample->weight = weight;
    sample->program = process.program;
    sample->pid = process.pid;
    sample->creator = self.creator;
    sample->in_kernel = was_in_kernel(registers);
    for (int index = 0; index < 17; index++) sample->registers[index] = registers[ORDER[index]];
    struct piece *stack = copy_piece(&copy, registers[REG_RSP], depth);
    sample->python = stack ? copy_python(&copy, stack, &sample->thread_state) : NO_ROOM;
    if (copy.is_full && self.more_units < 64) self.more_units = 2 * self.more_units + PYTHON_UNITS;
    sample->length = copy.next - (char *)sample;
    uint64_t used = (copy.next - (char *)sample + UNIT - 1) / UNIT;
    STORE(sample->units, used);
    if (used < units) __atomic_and_fetch(&process.shared->taken[first / 64], ~(((1ull << (units - used)) - 1) << (first % 64 + used)), __ATOMIC_SEQ_CST);
    __atomic_or_fetch(&process.shared->ready[first / 64], 1ull << first % 64, __ATOMIC_RELEASE);
}

void on_tick(int number, siginfo_t *info, void *context) {
    (void)number;
    if (info->si_code != SI_TIMER || info->si_value.sival_ptr != &self || !self.period) return;
    uint64_t period = self.period == STANDING_BY ? STANDBY_PERIOD : self.period;
    /* The kernel looks at the timer once a tick, and a long system call runs to its end first. */
    uint64_t now = read_clock(ALL_TICKS), weight = now < self.due ? 0 : (1 + (now - self.due) / period) * period;
    self.due += weight;
    if (weight && self.period != STANDING_BY && LOAD(process.shared->period) > STANDING_BY)
        take_sample(((ucontext_t *)context)->uc_mcontext.gregs, weight, read_clock(CLOCK_THREAD_CPUTIME_ID) + self.due - now);
    /* A sample that took longer than its period must not be followed by another at once, for ever. */
    for (now = read_clock(ALL_TICKS); self.due <= now + 20000;) self.due += period;
    arm();
}
