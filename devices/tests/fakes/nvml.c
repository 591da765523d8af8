/* A stand-in for libnvidia-ml.so.1. host.h says how to build and configure it. */
#include "host.h"

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6 };
enum { GPU_IS_LOST = 15 };
enum { MIG_SLOTS = 7, COMPUTE_MODE_PROHIBITED = 2 };

struct device {
    const struct card *card;
    int instance;
};

struct pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static struct device devices[MAX_CARDS][1 + MIG_SLOTS];

static struct device *handle(const struct card *card, int instance) {
    struct device *device = &devices[card->position][instance];
    *device = (struct device){card, instance};
    return device;
}

int nvmlInit_v2(void) {
    read_cards();
    return init_result("FAKE_NVML_INIT");
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    snprintf(version, size, "580.00.01");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = card_count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device) {
    if (index >= (unsigned)card_count) return INVALID_ARGUMENT;
    const struct card *card = &cards[index];
    if (card->hang) hang();
    if (card->denied) return NO_PERMISSION;
    if (card->lost) return GPU_IS_LOST;
    *device = handle(card, 0);
    return SUCCESS;
}

int nvmlDeviceGetUUID(const struct device *device, char *uuid, unsigned size) {
    write_uuid(uuid, size, device->card, device->instance);
    return SUCCESS;
}

int nvmlDeviceGetName(const struct device *device, char *name, unsigned size) {
    if (device->card->terse) return NOT_SUPPORTED;
    snprintf(name, size, "Fake %d%s", device->card->sm, device->instance ? " MIG 1g.10gb" : "");
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const struct device *device, struct memory_v2 *memory) {
    if (device->card->terse) return NOT_SUPPORTED;
    if (device->card->mig && !device->instance) return NO_PERMISSION;
    memory->total = memory->free = (device->instance ? 10ULL : 80ULL) << 30;
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(const struct device *device, int *major, int *minor) {
    if (device->instance) return INVALID_ARGUMENT;
    *major = device->card->sm / 10;
    *minor = device->card->sm % 10;
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(const struct device *device, struct pci_info *pci) {
    if (device->card->terse) return NOT_SUPPORTED;
    *pci = (struct pci_info){.bus = device->card->bus};
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
    return SUCCESS;
}

int nvmlDeviceGetComputeMode(const struct device *device, unsigned *mode) {
    if (device->card->terse) return NOT_SUPPORTED;
    *mode = device->card->prohibited ? COMPUTE_MODE_PROHIBITED : 0;
    return SUCCESS;
}

int nvmlDeviceGetMigMode(const struct device *device, unsigned *current, unsigned *pending) {
    if (device->card->terse || device->card->sm < 80) return NOT_SUPPORTED;
    *current = *pending = device->card->mig;
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(const struct device *device, unsigned *count) {
    *count = device->card->mig ? MIG_SLOTS : 0;
    return SUCCESS;
}

/* The instances are in the last slots, so that a reader must go on past an empty one. */
int nvmlDeviceGetMigDeviceHandleByIndex(const struct device *card, unsigned slot,
                                        struct device **device) {
    if (slot >= MIG_SLOTS) return INVALID_ARGUMENT;
    int instance = (int)slot + 1 - (MIG_SLOTS - card->card->instances);
    if (instance < 1) return NOT_FOUND;
    *device = handle(card->card, instance);
    return SUCCESS;
}
