// Computes a table of squares on the GPU, for the tests in CMakeLists.txt.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

constexpr int kCount = 1024;

static void require(cudaError_t status) {
  if (status != cudaSuccess) {
    fprintf(stderr, "%s\n", cudaGetErrorString(status));
    // A signal, so that WILL_FAIL cannot take a broken GPU for the failure that it expects.
    abort();
  }
}

__global__ void fill(int *table, int offset) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  table[index] = index * index + offset;
}

static std::vector<int> squares(int offset) {
  std::vector<int> table(kCount);
  int *on_device;
  require(cudaMalloc(&on_device, sizeof(int) * kCount));
  fill<<<kCount / 256, 256>>>(on_device, offset);
  require(cudaGetLastError());
  require(cudaMemcpy(table.data(), on_device, sizeof(int) * kCount, cudaMemcpyDeviceToHost));
  require(cudaFree(on_device));
  return table;
}

static bool write_table(const char *path) {
  FILE *file = fopen(path, "wb");
  return file && fwrite(squares(0).data(), sizeof(int), kCount, file) == kCount && !fclose(file);
}

static bool check_table(const char *path, int offset) {
  std::vector<int> table(kCount);
  FILE *file = fopen(path, "rb");
  return file && fread(table.data(), sizeof(int), kCount, file) == kCount &&
         table == squares(offset);
}

static bool run_groups() {
  const char *count = getenv("CTEST_RESOURCE_GROUP_COUNT");
  int groups = count ? atoi(count) : 0;
  for (int group = 0; group < groups; group++) {
    const char *given = getenv(("CTEST_RESOURCE_GROUP_" + std::to_string(group) + "_GPUS").c_str());
    int device;
    if (!given || sscanf(given, "id:%d,", &device) != 1) return false;
    require(cudaSetDevice(device));
    if (squares(0)[30] != 900) return false;
  }
  printf("%d groups ran\n", groups);
  return true;
}

int main(int argc, char **argv) {
  std::string action = argc > 1 ? argv[1] : "";
  if (action == "write" && argc == 3) return !write_table(argv[2]);
  if (action == "check" && argc == 4) return !check_table(argv[2], atoi(argv[3]));
  if (action == "groups") return !run_groups();
  fprintf(stderr, "usage: squares write FILE | check FILE OFFSET | groups\n");
  abort();
}
