/* The table of paths, and the calls that the rest of the library makes on all its rows. The loop's
 * thread, except where a function says otherwise. */
#pragma once

#include "core/comm/paths/path.h"

extern const struct path *const path_table[PATHS];

/* An application's thread. The paths that this process wants, a bit for each. */
uint8_t paths_wanted(const struct config *config);

gyre_status paths_init(gyre_comm *comm, struct error *error); /* once the table is known */
void paths_free(gyre_comm *comm);                             /* any thread */

/* Whether a path applies that sets its pairs up at creation, and cannot on their first use. */
bool paths_need_every_pair(const gyre_comm *comm);

/* Proves the paths and sets up those that all ranks agree on. Ends in `done`, or in a failure. */
void paths_agree(gyre_comm *comm, void (*done)(gyre_comm *comm));
bool paths_on_frame(struct peer *peer, struct reader *head);

/* Any thread, once formed. The name of the path that is used, or "self". */
const char *paths_name_to(const gyre_comm *comm, int peer, gyre_memory memory);

/* An application's thread. Lets the host memory of `region`, at `base`, travel without a copy where
 * a path can do that, until the region is freed. Private memory is the caller's own, which a fork
 * may make copy-on-write. */
void paths_register_memory(gyre_comm *comm, gyre_region *region, void *base, bool is_private);

/* The same for a registration of GPU memory, as the buffer of puts and gets. */
void paths_register_gpu_memory(gyre_comm *comm, gyre_region *region);

/* An application's thread. Lets peers reach a region that has been exported without this
 * process, where a path can do that: on all communicators, later ones too. */
void paths_expose_memory(const gyre_region *region, const struct config *config);

/* Once the wires have closed. If it returns false, call it again after comm_on_wire_closed. */
bool paths_close(gyre_comm *comm);
void paths_retire(gyre_comm *comm); /* after that; leaves the devices to the next sweep */
void paths_sweep(void);             /* an application's thread, as freeing a device can block */
