/* The pretended host that the fake NVML, CUDA and HIP libraries share. Build them with
 *
 *     cc -shared -fPIC -o DIR/libnvidia-ml.so.1 nvml.c
 *     cc -shared -fPIC -o DIR/libcuda.so.1 cuda.c
 *     cc -shared -fPIC -o DIR/libamdhip64.so.7 hip.c
 *
 * and put DIR in LD_LIBRARY_PATH. These variables configure them:
 *
 * FAKE_GPUS       The cards in NVML's order, such as `90,80:mig=2,90:lost`; by default `90`.
 *                 Each is an SM number and any of these options:
 *                   bus=N       its PCI bus (by default, its position plus one)
 *                   mig=N       in MIG mode, with N instances
 *                   prohibited  in that compute mode
 *                   exclusive   in that compute mode
 *                   denied      this user may not open it
 *                   lost        it has fallen off the bus
 *                   hang        opening it never returns
 *                   terse       it supports no query that gpulane can do without
 * FAKE_NVML_INIT  An error code for nvmlInit to return, or `hang`.
 * FAKE_CUDA_INIT  The same for cuInit, or `crash`.
 * FAKE_CUDA_LOG   A file to which each cuInit appends `PID CUDA_VISIBLE_DEVICES`.
 * FAKE_PROBE      What goes wrong with a kernel: `wrong`, `hang`, `crash`, or `FUNCTION=CODE`.
 * FAKE_NO_HIPRTC  If it is set, hiprtc fails to compile.
 * FAKE_FACTS      A file that NVML reads at every call. CARD is a position, and its lines are:
 *                   compute CARD MIB PID, graphics CARD MIB PID  a process on the card
 *                   used CARD MIB                                the card's used memory
 *                   xid CARD CODE [INSTANCE]                     an event
 *                   hang CARD, lost CARD                         how listing processes fails
 *
 * The card at position 2 (from 0) is GPU-c0de0002-0000-4000-8000-000000000000, and its first MIG
 * instance is MIG-c0de0002-0001-4000-8000-000000000000. */
#ifndef FAKE_HOST_H
#define FAKE_HOST_H

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CARDS = 16, UUID_SIZE = 41 };

struct card {
    int position, sm, bus, instances;
    bool mig, prohibited, exclusive, denied, lost, hang, terse;
};

static struct card cards[MAX_CARDS];
static int card_count;

static inline void read_card(char *text, struct card *card) {
    char *rest;
    card->sm = atoi(strtok_r(text, ":", &rest));
    for (char *option; (option = strtok_r(NULL, ":", &rest));) {
        if (sscanf(option, "bus=%d", &card->bus) == 1) continue;
        if (sscanf(option, "mig=%d", &card->instances) == 1) card->mig = true;
        else if (!strcmp(option, "prohibited")) card->prohibited = true;
        else if (!strcmp(option, "exclusive")) card->exclusive = true;
        else if (!strcmp(option, "denied")) card->denied = true;
        else if (!strcmp(option, "lost")) card->lost = true;
        else if (!strcmp(option, "hang")) card->hang = true;
        else if (!strcmp(option, "terse")) card->terse = true;
        else abort();
    }
}

static inline void read_cards(void) {
    const char *given = getenv("FAKE_GPUS");
    char *copy = strdup(given ? given : "90"), *rest = copy;
    card_count = 0;
    for (char *text; card_count < MAX_CARDS && (text = strtok_r(rest, ",", &rest)); card_count++) {
        cards[card_count] = (struct card){.position = card_count, .bus = card_count + 1};
        read_card(text, &cards[card_count]);
    }
    free(copy);
}

/* Instances count from 1. Instance 0 is the whole card. */
static inline void write_uuid(char *text, size_t size, const struct card *card, int instance) {
    snprintf(text, size, "%s-c0de%04x-%04x-4000-8000-000000000000", instance ? "MIG" : "GPU",
             (unsigned char)card->position, (unsigned char)instance);
}

static inline void hang(void) {
    for (;;) pause();
}

static inline int init_result(const char *variable) {
    const char *wanted = getenv(variable);
    if (!wanted) return 0;
    if (!strcmp(wanted, "hang")) hang();
    if (!strcmp(wanted, "crash")) raise(SIGKILL);
    return atoi(wanted);
}

#endif
