/* Does ROUNDS times the same work, so that instruction counts differ by an exact multiple. */
#include <stdlib.h>

volatile long sink;

__attribute__((noipa)) void leaf(void) {
    for (int i = 0; i < 100; i++) sink += i;
}

__attribute__((noipa)) void branch(void) {
    leaf();
    sink++;
    leaf();
    sink++;
}

int main(int argc, char **argv) {
    for (int round = atoi(argv[argc - 1]); round > 0; round--) branch();
    return 0;
}
