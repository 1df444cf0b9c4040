/* Makes a long system call that loses all of its work when it is interrupted, as fallocate on tmpfs does before
 * Linux 6.11: a poll of many descriptors. It prints "done", unless the calls take over ten seconds. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

int main(void) {
    struct rlimit files;
    int ends[2];
    if (getrlimit(RLIMIT_NOFILE, &files) || pipe(ends)) return 1;
    /* Nested epolls with something ready are slow to ask, and never have the urgent data that is asked for. */
    int slow = ends[1];
    for (int depth = 0; depth < 4; depth++) {
        int outer = epoll_create1(0);
        if (epoll_ctl(outer, EPOLL_CTL_ADD, slow, &(struct epoll_event){EPOLLIN | EPOLLOUT})) return 1;
        slow = outer;
    }
    files.rlim_cur = files.rlim_max < 20000 ? files.rlim_max : 20000;
    struct pollfd *wanted = calloc(files.rlim_cur, sizeof *wanted);
    if (setrlimit(RLIMIT_NOFILE, &files) || !wanted) return 1;
    for (rlim_t index = 0; index < files.rlim_cur; index++) wanted[index] = (struct pollfd){slow, POLLPRI};
    alarm(10);
    for (int round = 0; round < 50; round++)
        if (poll(wanted, files.rlim_cur, 0) != 0) return 1;
    puts("done");
}
