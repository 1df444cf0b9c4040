/* Loads each library that it is given, says so, and runs its `work`: host SECONDS LIBRARY... */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        if (!library) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        void (*work)(void) = (void (*)(void))dlsym(library, "work");
        puts("loaded");
        fflush(stdout);
        for (clock_t end = clock() + atof(argv[1]) * CLOCKS_PER_SEC; clock() < end;) work();
    }
    return 0;
}
