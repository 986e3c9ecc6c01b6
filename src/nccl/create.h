/* The ways to form a communicator from nothing. Any thread. */
#pragma once

#include "nccl/formation.h"

/* Joins the bootstrap at `id`: a creation, or a growth as one of its newcomers. */
ncclResult_t create_rank(const char *function, ncclComm_t *comm, int size, int rank,
                         const ncclUniqueId *id, const ncclConfig_t *config, bool is_growth);

/* Refuses too many ranks now. Gyre would first wait for them all, and then carry no GPU buffer. */
ncclResult_t create_check_size(const char *function, int size);
