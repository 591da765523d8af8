#pragma once
#include <cstdio>
#include <cstdlib>

// Without this, a test that finds no GPU would exit with 0.
#define CHECK(call)                                                          \
    do {                                                                     \
        cudaError_t error = (call);                                          \
        if (error != cudaSuccess) {                                          \
            std::fprintf(stderr, "%s: %s\n", #call, cudaGetErrorName(error)); \
            std::exit(1);                                                    \
        }                                                                    \
    } while (0)

inline void finish() {
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
}
