/* The broadcast whose length only the root knows: one request in the collective queue, which is two
 * broadcasts in a row. The submitting thread prepares it. */
#pragma once

#include "core/coll/coll_queue.h"

#define BROADCAST_BYTES_LIMIT (UINT64_C(4) << 30)

extern const struct request_kind broadcast_bytes_kind;

/* Gives a request of that kind its first call. */
void broadcast_bytes_prepare(gyre_request *request, void **data, size_t *bytes, int root);
