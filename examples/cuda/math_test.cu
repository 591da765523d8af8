// Usage: math_test sinf|expf|logf|sqrtf
// Passes if the GPU's function stays close to the host's, computed in double precision.
#include <cmath>

#include "check.cuh"

constexpr int count = 1 << 16;
constexpr int block_size = 256;
// In units in the last place of a float.
constexpr double tolerance_ulp = 4;

enum Function { Sin, Exp, Log, Sqrt, FunctionCount };

__global__ void evaluate(Function function, const float *inputs, float *results) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  const float x = inputs[i];
  switch (function) {
  case Sin: results[i] = sinf(x); break;
  case Exp: results[i] = expf(x); break;
  case Log: results[i] = logf(x); break;
  default: results[i] = sqrtf(x); break;
  }
}

static double on_host(Function function, double x) {
  switch (function) {
  case Sin: return std::sin(x);
  case Exp: return std::exp(x);
  case Log: return std::log(x);
  default: return std::sqrt(x);
  }
}

static Function function_named(const char *name) {
  const char *const names[FunctionCount] = {"sinf", "expf", "logf", "sqrtf"};
  int index = 0;
  while (index < FunctionCount && std::strcmp(name, names[index]) != 0) ++index;
  return static_cast<Function>(index);
}

int main(int argc, char **argv) {
  const Function function = function_named(argc == 2 ? argv[1] : "");
  if (function == FunctionCount) {
    std::fprintf(stderr, "usage: math_test sinf|expf|logf|sqrtf\n");
    return EXIT_FAILURE;
  }
  float *inputs = shared_array<float>(count);
  float *results = shared_array<float>(count);
  for (int i = 0; i < count; ++i) inputs[i] = 20.0f * static_cast<float>(i + 1) / count;

  evaluate<<<count / block_size, block_size>>>(function, inputs, results);
  finish_kernel();

  double worst_ulp = 0;
  for (int i = 0; i < count; ++i) {
    const double expected = on_host(function, inputs[i]);
    const float size = std::fabs(static_cast<float>(expected));
    const double ulp = std::nextafter(size, INFINITY) - size;
    const double error_ulp = std::fabs(results[i] - expected) / ulp;
    // Written so that a NaN fails.
    if (!(error_ulp <= tolerance_ulp)) {
      std::printf("%s(%.9g) = %.9g, expected %.9g\n", argv[1], inputs[i], results[i], expected);
      return EXIT_FAILURE;
    }
    worst_ulp = std::fmax(worst_ulp, error_ulp);
  }
  std::printf("%s: %d values within %.2f ulp of the host's\n", argv[1], count, worst_ulp);
}
