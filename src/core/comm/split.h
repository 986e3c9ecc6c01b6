/* What the other phases must know of a communicator that is being split off. The loop's thread. */
#pragma once

#include "core/comm/comm.h"

/* Until it has its wires a part shares its failure with its parent, so it blames the parent's
 * ranks. For any other communicator this is `rank`. */
int split_rank_to_blame(const gyre_comm *comm, int rank);
