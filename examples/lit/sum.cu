// One program, run twice. Each run takes a GPU for itself.
// RUN: %{compile}
// RUN: %{run} 32 > %t.out
// RUN: %{run} 1024 >> %t.out
// RUN: %{expect} < %t.out
#include "check.cuh"

__device__ int total;
__global__ void add() { atomicAdd(&total, threadIdx.x); }

int main(int, char **argv) {
    add<<<1, std::atoi(argv[1])>>>();
    finish();
    int sum = 0;
    CHECK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
    std::printf("sum %d\n", sum);
    // EXPECT: sum 496
    // EXPECT: sum 523776
}
