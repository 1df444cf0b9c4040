/* Makes a long system call that loses all of its work when it is interrupted, as fallocate on tmpfs does before
 * Linux 6.11: a poll of many descriptors. It prints "done", unless the calls take over ten seconds. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

int main(void) {
    struct rlimit files;
    int ends[2];
    if (getrlimit(RLIMIT_NOFILE, &files) || pipe(ends)) return 1;
    files.rlim_cur = files.rlim_max < 200000 ? files.rlim_max : 200000;
    struct pollfd *wanted = calloc(files.rlim_cur, sizeof *wanted);
    if (setrlimit(RLIMIT_NOFILE, &files) || !wanted) return 1;
    for (rlim_t index = 0; index < files.rlim_cur; index++) wanted[index] = (struct pollfd){ends[0], POLLIN};
    alarm(10);
    for (int round = 0; round < 100; round++)
        if (poll(wanted, files.rlim_cur, 0) != 0) return 1;
    puts("done");
}
