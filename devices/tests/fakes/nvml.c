/* A stand-in for libnvidia-ml.so.1. host.h says how to build and configure it. */
#include "host.h"

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6 };
enum { INSUFFICIENT_SIZE = 7, TIMEOUT = 10, GPU_IS_LOST = 15 };
enum { MIG_SLOTS = 7, COMPUTE_MODE_PROHIBITED = 2, COMPUTE_MODE_EXCLUSIVE };
enum { XID_EVENT = 8, MAX_FACTS = 32 };

static const unsigned NO_ID = 0xffffffff;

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

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

struct event {
    struct device *device;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
};

/* The numbers after the card's, on a line of FAKE_FACTS. */
struct fact {
    unsigned long long first;
    unsigned second;
};

static int read_facts(const char *kind, const struct card *card, struct fact facts[MAX_FACTS]) {
    const char *path = getenv("FAKE_FACTS");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) return 0;
    int count = 0, position;
    for (char line[80], word[16]; count < MAX_FACTS && fgets(line, sizeof line, file);) {
        struct fact fact = {0, 0};
        int read = sscanf(line, "%15s %d %llu %u", word, &position, &fact.first, &fact.second);
        if (read >= 2 && !strcmp(word, kind) && position == card->position) facts[count++] = fact;
    }
    fclose(file);
    return count;
}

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
    struct fact used[MAX_FACTS];
    memory->used = read_facts("used", device->card, used) ? used[0].first << 20 : 0;
    memory->total = (device->instance ? 10ULL : 80ULL) << 30;
    memory->free = memory->total - memory->used;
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
    if (device->card->exclusive) *mode = COMPUTE_MODE_EXCLUSIVE;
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

int nvmlDeviceGetHandleByUUID(const char *wanted, struct device **device) {
    for (int i = 0; i < card_count; i++) {
        for (int instance = 0; instance <= cards[i].instances; instance++) {
            char uuid[UUID_SIZE];
            write_uuid(uuid, sizeof uuid, &cards[i], instance);
            if (strcmp(uuid, wanted)) continue;
            *device = handle(&cards[i], instance);
            return SUCCESS;
        }
    }
    return NOT_FOUND;
}

int nvmlDeviceIsMigDeviceHandle(const struct device *device, unsigned *answer) {
    *answer = device->instance > 0;
    return SUCCESS;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(const struct device *mig, struct device **card) {
    *card = handle(mig->card, 0);
    return SUCCESS;
}

int nvmlDeviceGetGpuInstanceId(const struct device *device, unsigned *id) {
    *id = device->instance;
    return SUCCESS;
}

int nvmlDeviceGetComputeInstanceId(const struct device *device, unsigned *id) {
    *id = 0;
    return device->instance ? SUCCESS : NOT_SUPPORTED;
}

static int list(const char *kind, const struct device *device, unsigned *count,
                struct process *processes) {
    if (device->card->terse) return NOT_SUPPORTED;
    struct fact facts[MAX_FACTS];
    while (read_facts("hang", device->card, facts)) usleep(10000);
    if (read_facts("lost", device->card, facts)) return GPU_IS_LOST;
    unsigned room = *count;
    *count = read_facts(kind, device->card, facts);
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) {
        processes[i] = (struct process){facts[i].second, facts[i].first << 20, NO_ID, NO_ID};
    }
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const struct device *device, unsigned *count,
                                            struct process *processes) {
    return list("compute", device, count, processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(const struct device *device, unsigned *count,
                                             struct process *processes) {
    return list("graphics", device, count, processes);
}

/* For each card, how many of its events are past; or -1 if it is not registered. */
int nvmlEventSetCreate(int **set) {
    *set = memset(malloc(MAX_CARDS * sizeof(int)), -1, MAX_CARDS * sizeof(int));
    return SUCCESS;
}

int nvmlEventSetFree(int *set) {
    free(set);
    return SUCCESS;
}

int nvmlDeviceRegisterEvents(const struct device *device, unsigned long long types, int *set) {
    if (device->instance || types != XID_EVENT) return INVALID_ARGUMENT;
    if (device->card->terse) return NOT_SUPPORTED;
    struct fact facts[MAX_FACTS];
    set[device->card->position] = read_facts("xid", device->card, facts);
    return SUCCESS;
}

int nvmlEventSetWait_v2(int *set, struct event *event, unsigned timeout_ms) {
    for (unsigned waited_ms = 0; waited_ms < timeout_ms; waited_ms += 5, usleep(5000)) {
        for (int i = 0; i < card_count; i++) {
            struct fact facts[MAX_FACTS];
            if (set[i] < 0 || read_facts("xid", &cards[i], facts) <= set[i]) continue;
            struct fact next = facts[set[i]++];
            unsigned instance = next.second ? next.second : NO_ID;
            *event = (struct event){handle(&cards[i], 0), XID_EVENT, next.first, instance, NO_ID};
            return SUCCESS;
        }
    }
    return TIMEOUT;
}
