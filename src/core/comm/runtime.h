/* What a process's communicators share. The library has one; a simulator makes one for each
 * simulated process. The loop's thread, but for what is fixed or atomic. */
#pragma once

#include "net/net.h"

struct runtime {
    const struct config *config;
    struct net net;
    struct tracer *tracer;                        /* NULL without a trace */
    void (*log_last_operations)(gyre_comm *comm); /* when a working communicator fails; or NULL */
    struct list comms;     /* the loop's: those that it has started and not finished with */
    atomic_size_t handles; /* communicators that the application has not destroyed */
    _Atomic uint32_t open; /* communicators that the loop has not finished with; can be slept on */
};

/* Fill in `net.identity` afterwards. */
static inline void runtime_init(struct runtime *runtime, const struct config *config,
                                struct loop *loop, const struct transport *tcp)
{
    *runtime = (struct runtime){.config = config,
                                .net = {.loop = loop, .tcp = tcp, .mesh_ranks = MESH_RANKS}};
    list_init(&runtime->comms);
    list_init(&runtime->net.servers);
    list_init(&runtime->net.sharing_dials);
    list_init(&runtime->net.bootstraps);
}
