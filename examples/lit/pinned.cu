// lit drops CUDA_VISIBLE_DEVICES, and this test even hides every GPU. The hook sets it again.
// RUN: %{compile}
// RUN: env CUDA_VISIBLE_DEVICES=-1 %{run} | %{expect}
#include "check.cuh"

int main() {
    int count = 0;
    CHECK(cudaGetDeviceCount(&count));
    std::printf("sees %d GPU: %s\n", count, std::getenv("CUDA_VISIBLE_DEVICES"));
    // EXPECT: sees 1 GPU
}
