// RUN: %{compile}
// RUN: %{run} 2>&1 | %{expect}
#include "check.cuh"

__global__ void greet() { printf("hello from block %d\n", blockIdx.x); }

int main() {
    greet<<<1, 1>>>();
    finish();
    // EXPECT: hello from block 0
}
