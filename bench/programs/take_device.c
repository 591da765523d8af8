// take_device LOCK_FOLDER DEVICES PROGRAM [ARGUMENT...]
//
// The wrapper that lit's users write for themselves, at its fastest: locks the first free device,
// pins the program to it and becomes the program, which inherits the lock.

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int devices = argc < 4 ? 0 : atoi(argv[2]);
    if (devices < 1) errx(125, "usage: take_device LOCK_FOLDER DEVICES PROGRAM [ARGUMENT...]");
    int folder = open(argv[1], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) err(125, "%s", argv[1]);

    // Blocking on one device would leave the others idle, so a sweep that finds none is repeated.
    for (;; usleep(1000)) {
        for (int device = 0; device < devices; device++) {
            char index[16];
            snprintf(index, sizeof index, "%d", device);
            int lock = openat(folder, index, O_RDONLY | O_CREAT, 0600);
            if (lock < 0) err(125, "%s/%s", argv[1], index);
            if (flock(lock, LOCK_EX | LOCK_NB) == 0) {
                if (setenv("CUDA_VISIBLE_DEVICES", index, 1) != 0) err(125, "setenv");
                execv(argv[3], argv + 3);
                err(125, "%s", argv[3]);
            }
            if (errno != EWOULDBLOCK) err(125, "flock");
            close(lock);
        }
    }
}
