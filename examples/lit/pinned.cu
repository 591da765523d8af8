// lit drops CUDA_VISIBLE_DEVICES. The hook sets it, to the one GPU that it took.
// RUN: %{compile}
// RUN: %{run} | %{expect}
#include "check.cuh"

int main() {
    int count = 0;
    CHECK(cudaGetDeviceCount(&count));
    std::printf("sees %d GPU: %s\n", count, std::getenv("CUDA_VISIBLE_DEVICES"));
    // EXPECT: sees 1 GPU
}
