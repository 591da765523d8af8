// Prints from the GPU. The suite compares the output with printf_test.expected.
#include "check.cuh"

// One thread, since the order of several threads' lines is not defined.
__global__ void print() {
  printf("hello from block %u, thread %u\n", blockIdx.x, threadIdx.x);
  printf("integers: %d %5d %#x %lld\n", -7, 42, 255, 1LL << 40);
  printf("floats: %.3f %e\n", 3.14159, 0.015625);
  printf("text: %s %c\n", "gpulane", '!');
}

int main() {
  print<<<1, 1>>>();
  finish_kernel();
}
