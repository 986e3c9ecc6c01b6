/* The process's table of regions, the buffers that are open to peers: those from gyre_alloc, which
 * the host's other ranks have mapped, and the caller's own from gyre_register. A region may outlive
 * its communicator. Any thread. */
#pragma once

#include "base/tree.h"
#include "gpu/copier.h"

#include <string.h>

/* The serial of a registration; an allocation's is its number on its communicator. */
#define REGISTERED UINT64_MAX

enum {
    TOKEN_BYTES = sizeof(struct tree_key)
};

static inline struct tree_key token_key(const uint8_t token[TOKEN_BYTES])
{
    struct tree_key key;
    memcpy(&key, token, sizeof key);
    return key;
}

/* What opens a registration to puts and gets. */
struct exposure {
    uint8_t token[TOKEN_BYTES];
    gyre_queue *queue;         /* expected; or NULL */
    struct gpu_ipc_handle ipc; /* of a GPU region */
};

struct gyre_region {
    atomic_int holds;

    /* The table's. */
    struct tree_node by_handle;
    struct tree_node by_name; /* that peers know: an allocation's serial, or an export's token */
    struct tree_range by_address;

    /* Fixed while it is in the table. */
    uint64_t cstate; /* its communicator's serial */
    uint64_t serial;
    gyre_memory memory;
    char *base;
    size_t bytes;
    struct gpu_window *window;                     /* a GPU allocation */
    struct device *device;                         /* of a GPU registration */
    void (*deregister)(const gyre_region *region); /* from the NICs, when it is freed; or NULL */

    /* Of an allocation that is a gyre_moe's workspace. Both end with it. */
    void *handle, *owned;

    /* Set once, under the table's lock. */
    atomic_bool exported;
    struct exposure exposure;

    /* The loop's. */
    uint8_t
        guard[TOKEN_BYTES]; /* the token, from the export to the deregistration; peers read it */
    size_t users;           /* puts and gets */
    gyre_request *closing;  /* its deregistration */
    struct error taint;     /* why a write may still land; else GYRE_OK */

    int size;
    struct shared_mem mappings[]; /* a host allocation, by rank; unmapped for a rank out of reach */
};

/* With one hold, and room for `size` mappings. NULL if memory is short. */
gyre_region *region_create(int size);

/* The table takes over the caller's hold, and gives it back. */
void region_publish(gyre_region *region);
bool region_withdraw_registration(gyre_region *region);
gyre_region *region_withdraw_allocation(const void *base);

/* These add a hold, or give NULL. */
gyre_region *region_find(uint64_t comm_serial, gyre_memory memory, const void *start, size_t bytes);
gyre_region *region_find_serial(uint64_t comm_serial, gyre_memory memory, uint64_t serial);
gyre_region *region_find_token(const uint8_t token[TOKEN_BYTES]);

/* Walks the exported regions, from NULL to NULL. It drops the hold on `region`. */
gyre_region *region_next_export(gyre_region *region);

/* Returns false, and does nothing, if it was exported before. */
bool region_export(gyre_region *region, const struct exposure *exposure);

void region_drop(gyre_region *region);
