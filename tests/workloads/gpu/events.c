/* The pretend driver's events, for the second device of device.h. It aborts on a call that would harm a real job. */

#include "device.h"

enum { NOT_READY = 600, INVALID_CONTEXT = 201, RELAXED = 2, NO_STREAM = -1 };

/* What a test sets: the current context, which is zero for none, and the stream that captures a graph. */
long context = 1, capturing = NO_STREAM;
/* How many events have been put into a stream. */
long recorded;

static __thread int mode;
static struct device *gpu;
static pid_t owner;

struct event {
    long context;
    int64_t time;
};

__attribute__((constructor)) static void start(void) {
    gpu = &map_devices()[1];
    owner = getpid();
}

static void require(int is_safe) {
    if (!is_safe || getpid() != owner) abort();
}

int cuCtxGetId(void *current, uint64_t *id) {
    require(!current);
    *id = context;
    return context ? 0 : INVALID_CONTEXT;
}

int cuCtxGetDevice(int *device) {
    *device = 1;
    return 0;
}

int cuStreamIsCapturing(long stream, int *status) {
    *status = stream == capturing;
    return 0;
}

int cuThreadExchangeStreamCaptureMode(int *other) {
    int old = mode;
    mode = *other;
    *other = old;
    return 0;
}

int capture_mode(void) { return mode; }

int cuEventCreate(struct event **event, unsigned flags) {
    require(context && !flags);
    *event = calloc(1, sizeof **event);
    (*event)->context = context;
    return 0;
}

int cuEventRecord(struct event *event, long stream) {
    require(event->context == context && stream != capturing);
    advance(gpu, 0);
    event->time = gpu->free_at;
    recorded++;
    return 0;
}

int cuEventQuery(struct event *event) {
    require(event->context == context && (capturing == NO_STREAM || mode == RELAXED));
    return event->time > now() ? NOT_READY : 0;
}

int cuEventElapsedTime(float *milliseconds, struct event *first, struct event *last) {
    *milliseconds = (last->time - first->time) / 1e6;
    return cuEventQuery(first) ?: cuEventQuery(last);
}
