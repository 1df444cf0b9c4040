// A library whose one busy function is called NAME, and with -DHOST a program that runs it.
#ifdef HOST
void run(void);
int main(void) { run(); }
#else
#include <time.h>
static volatile unsigned long sum;
__attribute__((noinline)) void NAME(void) {
    for (int i = 0; i < 1000000; i++) sum++;
}
void run(void) {
    while (clock() < CLOCKS_PER_SEC / 2) NAME();
}
#endif
