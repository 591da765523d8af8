// REQUIRES: amdgpu
// RUN: %{compile}
// RUN: %{run}
#include "check.cuh"

int main() {
    cudaDeviceProp gpu;
    CHECK(cudaGetDeviceProperties(&gpu, 0));
    return gpu.warpSize == 64 ? 0 : 1;
}
