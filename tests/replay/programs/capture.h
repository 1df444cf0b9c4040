// Prepares to capture the calling thread.
void capture_open(void);

// While on, takes a sample at each instruction's first run.
void capture_steps(int on);

// Takes a sample each time this much CPU time has passed. Zero stops.
void capture_every(int microseconds);

// Takes one sample, by a signal at which a debugger stops too.
#define capture_here() __asm__ volatile("ud2" ::: "memory")

// Writes the memory map.
void capture_close(void);
