/* Who and where this process is. Read once, on an application's thread. */
#pragma once

#include "config/config.h"

struct identity {
    /* Hashes, equal between processes that have the thing in common. */
    uint64_t kernel;     /* and so the processors, whatever `hostid` says */
    uint64_t host;       /* the kernel's boot_id, or the `hostid` setting */
    uint64_t network;    /* a loopback interface */
    uint64_t shm_device; /* the device behind /dev/shm; 0 without one */
    uint64_t cores[4];   /* the processors that it may run on, modulo 256 */
    uint64_t process;    /* random */
    uint32_t pid;
    char hostname[65]; /* for messages only */
};

void identity_read(struct identity *identity, const struct config *config);
