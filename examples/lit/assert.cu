// XFAIL: *
// RUN: %{compile}
// RUN: %{run}
#include <cassert>

#include "check.cuh"

__global__ void doubt(int answer) { assert(answer == 42); }

int main() {
    doubt<<<1, 1>>>(41);
    finish();
}
