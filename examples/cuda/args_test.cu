// Usage: args_test TOTAL NUMBER...
// Passes if the GPU finds that the numbers add up to the total.
#include "check.cuh"

__global__ void add(const int *numbers, int *sum) { atomicAdd(sum, numbers[threadIdx.x]); }

int main(int argc, char **argv) {
  const int count = argc - 2;
  if (count < 1 || count > 1024) {
    std::fprintf(stderr, "usage: args_test TOTAL NUMBER...\n");
    return EXIT_FAILURE;
  }
  int *numbers = shared_array<int>(count);
  int *sum = shared_array<int>(1);
  for (int i = 0; i < count; ++i) numbers[i] = std::atoi(argv[i + 2]);

  add<<<1, count>>>(numbers, sum);
  finish_kernel();

  std::printf("the GPU's sum of %d numbers is %d\n", count, *sum);
  return *sum == std::atoi(argv[1]) ? EXIT_SUCCESS : EXIT_FAILURE;
}
