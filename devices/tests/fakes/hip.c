/* A stand-in for libamdhip64.so. host.h says how to build and configure it.
 *
 * It has a GPU only if ROCR_VISIBLE_DEVICES is not empty. It has hiprtc's calls too, as ROCm 5 does. */
#include "kernel.h"

enum { INVALID_VALUE = 1, NO_DEVICE = 100 };

static const char CODE[] = "a code object";

int hipInit(unsigned flags) {
    const char *mask = getenv("ROCR_VISIBLE_DEVICES");
    if (mask && !*mask) return NO_DEVICE;
    return flags ? INVALID_VALUE : RESULT;
}

int hipSetDevice(int device) { return device ? INVALID_VALUE : RESULT; }

int hipMalloc(void **memory, size_t bytes) {
    *memory = calloc(1, bytes);
    return RESULT;
}

int hipMemsetD32(void *memory, int value, size_t count) {
    fill(memory, count, 0, value);
    return RESULT;
}

int hipDeviceSynchronize(void) { return RESULT; }

int hipMemcpyDtoH(void *to, void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return RESULT;
}

int hiprtcCreateProgram(const char **program, const char *source, const char *name, int count,
                        const char **headers, const char **header_names) {
    *program = source;
    return !name || count || headers || header_names ? INVALID_VALUE : RESULT;
}

int hiprtcCompileProgram(const char *program, int count, const char **options) {
    if (!strstr(program, "__global__ void probe(") || count || options) return INVALID_VALUE;
    return getenv("FAKE_NO_HIPRTC") ? INVALID_VALUE : RESULT;
}

int hiprtcGetCodeSize(const char *program, size_t *bytes) {
    *bytes = sizeof CODE;
    return program ? RESULT : INVALID_VALUE;
}

int hiprtcGetCode(const char *program, char *code) {
    memcpy(code, CODE, sizeof CODE);
    return program ? RESULT : INVALID_VALUE;
}

int hipModuleLoadData(const void **module, const void *image) {
    *module = image;
    return strcmp(image, CODE) ? INVALID_VALUE : RESULT;
}

int hipModuleGetFunction(const void **kernel, const void *module, const char *name) {
    *kernel = module;
    return strcmp(name, "probe") ? INVALID_VALUE : RESULT;
}

DEFINE_LAUNCH(hipModuleLaunchKernel)
