/* A stand-in for libcuda.so.1. host.h says how to build and configure it.
 *
 * It takes a higher SM number to be faster, and shows a card in MIG mode as its first instance.
 * A mask holds indices or whole UUIDs. */
#include "kernel.h"

enum { SUCCESS, INVALID_VALUE, NO_DEVICE = 100, INVALID_DEVICE, INVALID_CONTEXT = 201 };
enum { ATTRIBUTE_COMPUTE_MODE = 20, COMPUTE_MODE_EXCLUSIVE = 3 };

static struct {
    const struct card *card;
    int instance;
} visible[MAX_CARDS];
static int visible_count;

static int by_bus(const void *a, const void *b) {
    return ((const struct card *)a)->bus - ((const struct card *)b)->bus;
}

static int fastest_first(const void *a, const void *b) {
    int slower = ((const struct card *)b)->sm - ((const struct card *)a)->sm;
    return slower ? slower : by_bus(a, b);
}

static void number_cards(void) {
    read_cards();
    int kept = 0;
    for (int i = 0; i < card_count; i++) {
        if (!cards[i].denied && !cards[i].lost && !cards[i].hang) cards[kept++] = cards[i];
    }
    card_count = kept;
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool pci = order && !strcmp(order, "PCI_BUS_ID");
    qsort(cards, card_count, sizeof *cards, pci ? by_bus : fastest_first);
}

static bool show(const struct card *card, int instance) {
    if (visible_count == MAX_CARDS) return false;
    visible[visible_count].card = card;
    visible[visible_count++].instance = instance ? instance : card->mig;
    return true;
}

static bool show_named(const char *item) {
    int index;
    if (sscanf(item, "%d", &index) == 1) {
        return index >= 0 && index < card_count && show(&cards[index], 0);
    }
    for (int i = 0; i < card_count; i++) {
        for (int instance = 0; instance <= cards[i].instances; instance++) {
            char uuid[UUID_SIZE];
            write_uuid(uuid, sizeof uuid, &cards[i], instance);
            if (!strcmp(item, uuid)) return show(&cards[i], instance);
        }
    }
    return false;
}

static void log_call(const char *mask) {
    const char *path = getenv("FAKE_CUDA_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    fprintf(log, "%d %s\n", getpid(), mask ? mask : "(unset)");
    fclose(log);
}

int cuInit(unsigned flags) {
    (void)flags;
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    log_call(mask);
    int forced = init_result("FAKE_CUDA_INIT");
    if (forced) return forced;
    number_cards();
    visible_count = 0;
    if (mask) {
        char *copy = strdup(mask), *rest = copy;
        while (rest && show_named(strsep(&rest, ","))) {}
        free(copy);
    } else {
        for (int i = 0; i < card_count; i++) show(&cards[i], 0);
    }
    return visible_count ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *count) {
    *count = visible_count;
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal >= 0 && ordinal < visible_count ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    const unsigned char bytes[16] = {
        0xc0, 0xde, 0, visible[device].card->position, 0, visible[device].instance, 0x40, 0, 0x80,
    };
    memcpy(uuid, bytes, sizeof bytes);
    return SUCCESS;
}

static bool has_context;

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = visible[device].card->exclusive ? COMPUTE_MODE_EXCLUSIVE : 0;
    return attribute == ATTRIBUTE_COMPUTE_MODE ? SUCCESS : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(const void **context, int device) {
    *context = visible[device].card;
    return RESULT;
}

int cuCtxSetCurrent(const void *context) {
    has_context = context;
    return RESULT;
}

int cuModuleLoadData(const void **module, const void *image) {
    *module = &has_context;
    if (!has_context) return INVALID_CONTEXT;
    return strstr(image, ".entry probe(") ? RESULT : INVALID_VALUE;
}

int cuModuleLoadDataEx(const void **module, const void *image, unsigned count, void *options,
                       void *values) {
    (void)count, (void)options, (void)values;
    return cuModuleLoadData(module, image);
}

int cuModuleGetFunction(const void **kernel, const void *module, const char *name) {
    *kernel = module;
    return strcmp(name, "probe") ? INVALID_VALUE : RESULT;
}

int cuMemAlloc_v2(void **memory, size_t bytes) {
    *memory = calloc(1, bytes);
    return RESULT;
}

int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return RESULT;
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return RESULT;
}

DEFINE_LAUNCH(cuLaunchKernel)

int cuCtxSynchronize(void) { return RESULT; }

/* These have nothing to do, so their parameters are left out. */
int cuStreamCreateWithPriority(void) { return SUCCESS; }
int cuStreamSynchronize(void) { return SUCCESS; }
int cuStreamDestroy_v2(void) { return SUCCESS; }
int cuMemFree_v2(void) { return SUCCESS; }
int cuModuleUnload(void) { return SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(void) { return SUCCESS; }
