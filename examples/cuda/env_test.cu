// Passes if the GPU reads "Paris" in the value of FRANCE.
#include "check.cuh"

constexpr int length = sizeof "Paris";

__global__ void count_matches(const char *value, int *matches) {
  const char expected[] = "Paris";
  if (value[threadIdx.x] == expected[threadIdx.x]) atomicAdd(matches, 1);
}

int main() {
  const char *france = std::getenv("FRANCE");
  if (france == nullptr) {
    std::fprintf(stderr, "FRANCE is not set\n");
    return EXIT_FAILURE;
  }
  char *value = shared_array<char>(length);
  int *matches = shared_array<int>(1);
  for (int i = 0; i < length && france[i] != '\0'; ++i) value[i] = france[i];

  count_matches<<<1, length>>>(value, matches);
  finish_kernel();

  std::printf("FRANCE=%s: %d of %d bytes match\n", france, *matches, length);
  return *matches == length ? EXIT_SUCCESS : EXIT_FAILURE;
}
