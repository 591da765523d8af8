/* What the fake CUDA and HIP libraries share: the probe's kernel, run on the CPU. */
#ifndef FAKE_KERNEL_H
#define FAKE_KERNEL_H

#include "host.h"

static inline bool fault_is(const char *name) {
    const char *fault = getenv("FAKE_PROBE");
    return fault && !strcmp(fault, name);
}

/* What FAKE_PROBE has `function` return. */
static inline int result_of(const char *function) {
    const char *fault = getenv("FAKE_PROBE");
    size_t length = strlen(function);
    if (!fault || strncmp(fault, function, length) || fault[length] != '=') return 0;
    return atoi(fault + length + 1);
}

#define RESULT result_of(__func__)

static inline void fill(unsigned *out, size_t count, unsigned multiplier, unsigned seed) {
    if (fault_is("hang")) hang();
    if (fault_is("crash")) raise(SIGKILL);
    for (unsigned i = 0; i < count; i++) out[i] = i * multiplier + seed;
    if (fault_is("wrong")) out[count - 1] ^= 1;
}

/* Defines a launch function. Both vendors give it the same parameters. */
#define DEFINE_LAUNCH(name)                                                                      \
    int name(void *kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z,                \
             unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,    \
             void *stream, void **parameters, void **extra) {                                    \
        (void)stream;                                                                            \
        if (!kernel || blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes || extra) \
            return 1;                                                                            \
        fill(*(unsigned **)parameters[0], (size_t)blocks * threads, *(unsigned *)parameters[1],  \
             *(unsigned *)parameters[2]);                                                        \
        return RESULT;                                                                           \
    }

#endif
