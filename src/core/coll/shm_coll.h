/* Shared-memory collectives, for a communicator whose ranks are all on one host. Each rank writes
 * to its own area of one segment and reads the others', with no system call unless a peer sleeps.
 * For the thread that holds the collective queue's progress lock, except where it says otherwise.
 */
#pragma once

#include "base/shared_mem.h"
#include "core/coll/progress.h"
#include "core/op/comm_state.h"
#include "core/plan/call.h"

struct shm_coll;

/* Rank 0 makes the segment, and passes it to the others. */
gyre_status shm_coll_make_memory(const struct comm_state *cstate, size_t scratch_bytes,
                                 struct shared_mem *region, struct error *error);

/* Takes over the segment. The loop's thread. */
gyre_status shm_coll_open(struct shm_coll **opened, struct comm_state *cstate, size_t scratch_bytes,
                          struct shared_mem *region, struct error *error);
void shm_coll_close(struct shm_coll *shm);

/* `call` must live until it is done. */
void shm_coll_begin(struct shm_coll *shm, const struct call *call);

/* The call that has begun is now at this address. */
void shm_coll_move_call(struct shm_coll *shm, const struct call *call);

/* Does a bounded amount of work. */
enum progress shm_coll_advance(struct shm_coll *shm);

/* Asks the peers to wake our loop at their next move. Advance once more before sleeping. */
void shm_coll_arm(struct shm_coll *shm);
void shm_coll_disarm(struct shm_coll *shm);

/* How many bytes of the call's input a peer may be reading now. */
size_t shm_coll_bytes_being_read(const struct shm_coll *shm);

/* A rank that the call is waiting for, or NO_PEER. */
int shm_coll_awaited(const struct shm_coll *shm);

/* Any thread. Whether `rank` has entered the collective of this number, in which we are. */
bool shm_coll_has_entered(const struct shm_coll *shm, int rank, uint64_t sequence);

/* Any thread. This rank's descriptor of that collective, less the scale, if it has entered it. */
bool shm_coll_recall(const struct shm_coll *shm, uint64_t sequence, struct op_desc *desc);
