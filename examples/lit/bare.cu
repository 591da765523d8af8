// No executor here. `gpulane run` gives such a test a GPU for all of its steps.
// RUN: %{compile}
// RUN: %t
#include "check.cuh"

__global__ void nothing() {}

int main() {
    nothing<<<1, 1>>>();
    finish();
}
