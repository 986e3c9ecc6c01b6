/* What all of a process's connections share. A simulator makes one for each simulated process.
 * The fields say which thread owns them. */
#pragma once

#include "net/identity.h"
#include "net/transport.h"

enum {
    MESH_RANKS = 32
};

struct net {
    /* Fixed. */
    struct loop *loop;
    const struct transport *tcp; /* the seam: reaches any host */
    struct identity identity;
    uint8_t wanted_paths; /* as paths_wanted gives them */
    /* Up to so many ranks all deal with each other. It is MESH_RANKS, but less in a simulator. */
    int mesh_ranks;

    /* The loop's. */
    struct list servers;
    struct tree shared_links;  /* by transport and peer; see wire_share */
    struct list sharing_dials; /* those that make such a link, or wait for one */
    struct list bootstraps;    /* those that ids name */
};
