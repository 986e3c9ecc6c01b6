/* libibverbs and librdmacm, loaded at run time. What is missing from this table is inline in their
 * headers, and goes straight to the device's provider. Any thread, once loaded. */
#pragma once

#include "base/error.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define VERBS_CALLS(X)                                                                             \
    X(ibv, get_device_list)                                                                        \
    X(ibv, free_device_list)                                                                       \
    X(ibv, open_device)                                                                            \
    X(ibv, close_device)                                                                           \
    X(ibv, query_port)                                                                             \
    X(ibv, query_device)                                                                           \
    X(ibv, query_gid)                                                                              \
    X(_ibv, query_gid_table)                                                                       \
    X(ibv, get_pkey_index)                                                                         \
    X(ibv, get_async_event)                                                                        \
    X(ibv, ack_async_event)                                                                        \
    X(ibv, event_type_str)                                                                         \
    X(ibv, alloc_pd)                                                                               \
    X(ibv, dealloc_pd)                                                                             \
    X(ibv, reg_mr)                                                                                 \
    X(ibv, reg_mr_iova2)                                                                           \
    X(ibv, dereg_mr)                                                                               \
    X(ibv, create_comp_channel)                                                                    \
    X(ibv, destroy_comp_channel)                                                                   \
    X(ibv, create_cq)                                                                              \
    X(ibv, destroy_cq)                                                                             \
    X(ibv, get_cq_event)                                                                           \
    X(ibv, ack_cq_events)                                                                          \
    X(ibv, wc_status_str)                                                                          \
    X(ibv, create_qp)                                                                              \
    X(ibv, modify_qp)                                                                              \
    X(ibv, query_ece)                                                                              \
    X(ibv, set_ece)                                                                                \
    X(ibv, destroy_qp)                                                                             \
    X(rdma, create_event_channel)                                                                  \
    X(rdma, destroy_event_channel)                                                                 \
    X(rdma, get_cm_event)                                                                          \
    X(rdma, ack_cm_event)                                                                          \
    X(rdma, create_id)                                                                             \
    X(rdma, destroy_id)                                                                            \
    X(rdma, set_option)                                                                            \
    X(rdma, bind_addr)                                                                             \
    X(rdma, resolve_addr)                                                                          \
    X(rdma, resolve_route)

struct verbs {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define POINTER(library, name) __typeof__(library##_##name) *name;
    VERBS_CALLS(POINTER)
#undef POINTER
    /* NULL before rdma-core 34. */
    struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *domain, uint64_t offset, size_t bytes,
                                    uint64_t address, int fd, int access);
    /* NULL before rdma-core 35. It gives an `enum ibv_fork_status`, whose 0 means unprotected. */
    unsigned (*is_fork_initialized)(void);
};

/* Fixed once verbs_load has succeeded. */
extern struct verbs verbs;

/* An application's thread. */
gyre_status verbs_load(struct error *error);

/* Registers memory that holds data, which the device may then reach in any order across PCIe, if it
 * can. Control messages and completions go to other memory, and so still come after their data. */
struct ibv_mr *verbs_register_data(struct ibv_pd *domain, void *base, size_t bytes,
                                   unsigned access);

/* Fills `error` from errno for a call that pins memory, whose usual trouble is `ulimit -l`. */
gyre_status verbs_cannot_pin(struct error *error, const char *what);
