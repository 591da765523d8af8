#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <cuda_runtime.h>

// Ends the test on any CUDA error, so that none can pass without a GPU.
#define CHECK(call)                                                                     \
  do {                                                                                  \
    const cudaError_t check_error = (call);                                             \
    if (check_error != cudaSuccess) {                                                   \
      std::fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #call,                \
                   cudaGetErrorString(check_error));                                    \
      std::exit(EXIT_FAILURE);                                                          \
    }                                                                                   \
  } while (0)

// Call after a launch: both starting a kernel and running it can fail.
inline void finish_kernel() {
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
}

// Zeroed memory that both the host and the GPU can use. It lasts until the test ends.
template <typename T> T *shared_array(size_t count) {
  T *array = nullptr;
  CHECK(cudaMallocManaged(&array, count * sizeof(T)));
  std::memset(array, 0, count * sizeof(T));
  return array;
}
