// stopwatch REPORT PROGRAM [ARGUMENT...]
//
// Runs the program, writes "SECONDS PEAK_KIB" to REPORT, and exits as a shell would.
// A child's ru_maxrss starts from its parent's, so the parent has to be as small as this one.

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now_s(void) {
    struct timespec now;
    if (clock_gettime(CLOCK_MONOTONIC, &now) != 0) err(125, "clock_gettime");
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc < 3) errx(125, "usage: stopwatch REPORT PROGRAM [ARGUMENT...]");

    pid_t child;
    int status;
    struct rusage usage;
    double start_s = now_s();
    errno = posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ);
    if (errno != 0) err(125, "%s", argv[2]);
    if (wait4(child, &status, 0, &usage) != child) err(125, "wait4");
    double elapsed_s = now_s() - start_s;

    FILE *report = fopen(argv[1], "w");
    if (!report || fprintf(report, "%.6f %ld\n", elapsed_s, usage.ru_maxrss) < 0 ||
        fclose(report) != 0) {
        err(125, "%s", argv[1]);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
