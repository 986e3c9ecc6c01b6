/* Kernels from another library's cubin. They spin without a limit, so all ranks' blocks must fit on
 * their GPU at once. */
#pragma once

#include "bench/kernel_peers/peer.h"

struct cubin_kernel {
    void *function;
    size_t threads;
    size_t most_blocks; /* the library's own limit, until loading lowers it to what fits */
};

/* Loads a kernel for each algorithm, whose mangled name has that ending. The ending has the types
 * of its parameters, so a kernel that takes others is not found. */
void cubin_load(const struct peer_job *job, const char *file, char *const endings[ALGORITHMS],
                struct cubin_kernel kernels[ALGORITHMS]);

/* Their one-shot kernels read every input on every rank, which is not worth trying when large. */
bool cubin_takes(const struct call *call, enum algorithm algorithm);

/* With a thread for each of `items`, or else the most blocks. */
void cubin_launch(const struct peer_job *job, const struct cubin_kernel *kernel, size_t items,
                  void **arguments);
