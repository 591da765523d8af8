// Trips an assert on the GPU, which the suite expects. Any failure would satisfy `xfail`, so this
// fails for that assert alone: with no usable GPU it skips, and on any other result it exits 0,
// which is reported as an unexpected pass.
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <cstdlib>

#include <cuda_runtime.h>

constexpr int skip_exit_code = 77;

__global__ void require_positive(int value) { assert(value > 0); }

static cudaError_t launch(int value) {
  require_positive<<<1, 1>>>(value);
  const cudaError_t error = cudaGetLastError();
  return error != cudaSuccess ? error : cudaDeviceSynchronize();
}

int main() {
  if (const cudaError_t error = launch(1); error != cudaSuccess) {
    std::printf("cannot run a kernel: %s\n", cudaGetErrorString(error));
    return skip_exit_code;
  }
  const cudaError_t error = launch(-1);
  std::printf("the kernel ended with %s\n", cudaGetErrorName(error));
  return error == cudaErrorAssert ? EXIT_FAILURE : EXIT_SUCCESS;
}
