/* What the files of this folder share about a NIC. Its fields say which thread owns them.
 *
 *   nic.c        opening and freeing
 *   connect.c    the steps to a connection
 *   events.c     polling and events on the loop
 *   memory.c     the callers' registered memory
 *   window.c     transfers beside the stream
 *   access.c     one-sided access to exposed memory
 *   probe.c      proving a link
 *   gpudirect.c  the GPU proxy's staging memory, and puts */
#pragma once

#include "base/tree.h"
#include "net/rdma/link.h"

/* What a probe sends: in a SEND, through the ring, then to a window. No MTU exceeds 4 KiB. */
#define PROBE_FEW_BYTES ((size_t)64)
#define PROBE_MANY_BYTES (12 * KIB)
#define PROBE_BYTES (PROBE_FEW_BYTES + PROBE_MANY_BYTES + DIRECT_BYTES)

enum watch_id {
    WATCH_COMPLETIONS,
    WATCH_DEVICE,
    WATCH_CONNECTIONS, /* last, as a NIC may lack it */
    WATCHES
};

struct watch {
    struct loop_socket socket;
    struct rdma_nic *nic;
};

struct rdma_nic {
    /* Made by an application's thread, and freed by one. */
    int rank, size;
    int traffic_class, service_level;
    uint64_t liveness;
    int puts;
    size_t ring_bytes, window_count;
    struct port port;
    /* Each may be NULL. Some drivers tell of a device's removal only to an id that is bound. */
    struct rdma_event_channel *connections;
    struct rdma_cm_id *bound;
    /* Not rdmacm's context: all of a process shares that one, and its events too. */
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_comp_channel *completions;
    struct ibv_cq *queue;
    bool has_windows;
    size_t write_limit;
    uint8_t reads_in_flight;   /* that the device allows a queue pair, each way */
    char *probe_memory;        /* PROBE_BYTES for each rank; our own share holds the pattern */
    struct list registrations; /* under memory.c's lock */
    const void *gpu;           /* see rdma_nic_put_in_service */
    struct list in_service;    /* under nic.c's */
    struct list retired;
    struct staging_region {
        char *base;
        size_t bytes;
        struct ibv_mr *region; /* or NULL */
    } staging[2];              /* by whether it is on the GPU */

    /* The loop's. */
    struct loop *loop;
    bool is_leaving; /* its links have closed */
    struct watch watches[WATCHES];
    struct loop_poller poller;
    struct loop_task ending;
    struct list active; /* links that may have work */
    size_t open_links;  /* and their TCP wires */
    size_t open_watches;
    bool armed;
    bool any_broken;              /* and not yet ended */
    void (*stopped)(void *owner); /* NULL until it is asked to stop */
    void *owner;

    struct rdma_link links[]; /* by rank */
};

void connect_forget(struct rdma_cm_id **id);

gyre_status probe_prepare(struct rdma_nic *nic, struct error *error);

void events_on_link_closed(struct rdma_nic *nic);

struct registration {
    struct tree_node by_name; /* until it is deregistered; likewise the next */
    struct tree_range by_address;
    struct list node; /* in its NIC; among the unused once it is deregistered and not held */
    struct ibv_mr *region;
    void *base;
    size_t holds;
};

/* The loop's thread: the registration that covers the bytes, or NULL. A hold keeps it from the
 * sweep, and releasing makes the pointer NULL. */
struct registration *memory_hold(const struct rdma_nic *nic, const void *start, size_t bytes,
                                 bool to_write);
void memory_release(struct registration **registration);

/* An application's thread. NULL, with errno set, on failure. */
struct ibv_mr *memory_pin(const struct rdma_nic *nic, const struct rdma_memory *memory,
                          unsigned access);

/* An application's thread, and only one at a time. */
gyre_status memory_expose(struct rdma_nic *nic, const struct rdma_memory *memory,
                          struct error *error);
bool memory_find_exposed(const struct rdma_nic *nic, const void *name,
                         struct remote_memory *memory); /* any thread */

/* Frees what is deregistered and not held, and all that `dying` has, unless that is NULL. */
void memory_sweep(struct rdma_nic *dying);
