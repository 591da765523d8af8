// spin MILLISECONDS [fault]
//
// A GPU test in miniature: creates a context, runs a one-thread kernel for that long, and checks
// the kernel's answer. With `fault`, the kernel writes through a null pointer instead of answering.

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <cuda_runtime.h>
#include <unistd.h>

namespace {

const long LONGEST_MS = 60000;
// A longer step was another process's time slice. Real work makes no progress then, so it does not
// count: otherwise time-slicing would seem to run kernels side by side.
const unsigned long long PREEMPTED_NS = 100000;

struct Reply {
    unsigned long long answer;
    unsigned long long spun_ns;
};

__host__ __device__ unsigned long long answer_to(unsigned long long question) {
    return question * 6364136223846793005ULL + 1442695040888963407ULL;
}

// Wall time, unlike clock64(), whose rate follows the GPU's clock speed.
__device__ unsigned long long now_ns() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void spin(unsigned long long question, unsigned long long duration_ns, Reply *reply) {
    unsigned long long spun_ns = 0;
    for (unsigned long long before_ns = now_ns(); spun_ns < duration_ns;) {
        const unsigned long long step_ns = now_ns() - before_ns;
        if (step_ns < PREEMPTED_NS) spun_ns += step_ns;
        before_ns += step_ns;
    }
    reply->answer = answer_to(question);
    reply->spun_ns = spun_ns;
}

void check(cudaError_t error, const char *step) {
    if (error == cudaSuccess) return;
    std::fprintf(stderr, "%s: %s: %s\n", step, cudaGetErrorName(error), cudaGetErrorString(error));
    std::exit(1);
}

} // namespace

int main(int argc, char **argv) {
    char *end = nullptr;
    const bool faults = argc == 3 && std::strcmp(argv[2], "fault") == 0;
    const long duration_ms = argc == 2 || faults ? std::strtol(argv[1], &end, 10) : -1;
    if (duration_ms < 0 || duration_ms > LONGEST_MS || end == argv[1] || *end != '\0') {
        std::fprintf(stderr, "usage: spin MILLISECONDS (at most %ld) [fault]\n", LONGEST_MS);
        return 2;
    }
    const unsigned long long duration_ns = duration_ms * 1000000ULL;
    // It differs between processes, so an answer left in the GPU's memory cannot pass.
    const unsigned long long question = getpid();

    Reply *on_device = nullptr;
    Reply reply = {};
    check(cudaMalloc(&on_device, sizeof reply), "cudaMalloc");
    spin<<<1, 1>>>(question, duration_ns, faults ? nullptr : on_device);
    check(cudaGetLastError(), "launch");
    check(cudaDeviceSynchronize(), "kernel");
    check(cudaMemcpy(&reply, on_device, sizeof reply, cudaMemcpyDeviceToHost), "cudaMemcpy");
    check(cudaFree(on_device), "cudaFree");

    if (reply.answer != answer_to(question) || reply.spun_ns < duration_ns) {
        std::fprintf(stderr, "got %llu after %llu ns, expected %llu after %llu ns or more\n",
                     reply.answer, reply.spun_ns, answer_to(question), duration_ns);
        return 1;
    }
    return 0;
}
