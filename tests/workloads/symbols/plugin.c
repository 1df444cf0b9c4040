/* Spends its time in a static function that -DNAME names, inside an inlined one, right after an export. */
volatile unsigned long sink;

void nearest_export(void) { sink = 0; }

static inline __attribute__((always_inline)) void inlined_step(void) {
    for (int i = 0; i < 2000000; i++) sink += i; /* the hot line */
}

static __attribute__((noipa)) void NAME(void) { inlined_step(); }

void work(void) {
    NAME();
    sink = 1;
}
