/* Unique ids. Any thread. */
#pragma once

#include "nccl/error.h"

/* Opens a bootstrap root, which lasts while the caller or its communicators hold the runtime. */
ncclResult_t id_create(const char *function, ncclUniqueId *id);

/* Whether it stands for the address in NCCL_COMM_ID. */
bool id_is_address(const ncclUniqueId *id);

/* A communicator of this process was given `id`, and keeps its bootstrap root open from now on. */
void id_note_use(const void *id);

/* A number for a communicator, from what all its ranks know. */
uint64_t id_hash(uint64_t seed, const void *bytes, size_t count);
