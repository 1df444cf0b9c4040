/* Looks like a CPython that has not been released yet, and works for a moment. */
#include <time.h>

struct {
    char cookie[8];
    unsigned long version, rest[512];
} runtime __attribute__((section(".PyRuntime"), used)) = {"xdebugpy", 0x036300f0, {0}};

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 2)
        for (volatile int count = 0; count < 100000; count++) {}
}
