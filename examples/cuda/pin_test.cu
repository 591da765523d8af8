// Usage: pin_test ARCH
// Passes if exactly one GPU is visible, and both it and the running code are that architecture.
#include "check.cuh"

__global__ void report_target(int *target) {
#ifdef __CUDA_ARCH__
  *target = __CUDA_ARCH__ / 10;
#else
  *target = 0;
#endif
}

int main(int argc, char **argv) {
  int wanted = 0;
  if (argc != 2 || std::sscanf(argv[1], "sm_%d", &wanted) != 1) {
    std::fprintf(stderr, "usage: pin_test sm_90\n");
    return EXIT_FAILURE;
  }
  int count = 0, major = 0, minor = 0;
  CHECK(cudaGetDeviceCount(&count));
  CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0));
  const int found = major * 10 + minor;
  int *target = shared_array<int>(1);

  report_target<<<1, 1>>>(target);
  finish_kernel();

  std::printf("%d visible; device 0 is sm_%d and ran code for sm_%d\n", count, found, *target);
  return count == 1 && found == wanted && *target == wanted ? EXIT_SUCCESS : EXIT_FAILURE;
}
