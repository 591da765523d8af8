// spawn_loop COUNT WIDTH PROGRAM [ARGUMENT...]
//
// The least that a runner can do: starts the program COUNT times, WIDTH at once, and prints how
// many passed.

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 4) errx(125, "usage: spawn_loop COUNT WIDTH PROGRAM [ARGUMENT...]");
    long count = atol(argv[1]), width = atol(argv[2]);

    long started = 0, finished = 0, passed = 0;
    while (finished < count) {
        if (started < count && started - finished < width) {
            pid_t child;
            errno = posix_spawnp(&child, argv[3], NULL, NULL, argv + 3, environ);
            if (errno != 0) err(125, "%s", argv[3]);
            started++;
        } else {
            int status;
            if (wait(&status) < 0) err(125, "wait");
            finished++;
            passed += WIFEXITED(status) && WEXITSTATUS(status) == 0;
        }
    }
    printf("Passed: %ld\n", passed);
    return passed == count ? 0 : 1;
}
