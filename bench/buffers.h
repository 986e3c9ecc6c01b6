/* A rank's input and output, in host or GPU memory, and the means to fill and check them. All ranks
 * call these together, while none is in a call. */
#pragma once

#include "bench/driver.h"

struct buffers {
    struct rank *rank;
    void *in;
    void *out;
    /* For a chain: what its first kernel reads, and what its last writes. */
    void *source;
    void *sink;
    /* In host memory. */
    void *staging;
    void *expected;
};

/* The size of a GPU buffer for so many bytes: whole pages of the GPU's, which it shares with no
 * other buffer, and into which a peer may pad a call. */
size_t buffers_round(size_t bytes);

/* Large enough for every cell. The input is allocated before the output. */
struct buffers buffers_create(struct rank *rank);
void buffers_destroy(struct buffers *buffers);

/* Gives `call` the buffers, and whatever other operands it takes, until it is detached. */
void buffers_attach(struct buffers *buffers, struct call *call);
void buffers_detach(struct buffers *buffers, const struct call *call);

/* The same call, from the source to the sink. */
struct call buffers_chain_ends(const struct buffers *buffers, const struct call *call);

/* Gives `call` a new input, and spoils its output. */
void buffers_fill(struct buffers *buffers, const struct call *call, uint64_t seed);

/* The number of output elements that are not what the last fill should have given. */
uint64_t buffers_count_wrong(struct buffers *buffers, const struct call *call);

/* For further operands: plain memory where the operation's is, and copies to and from it. */
void *buffers_allocate(const struct buffers *buffers, size_t bytes);
void buffers_free(const struct buffers *buffers, void *operand);
void buffers_write(const struct buffers *buffers, void *operand, const void *from, size_t bytes);

/* Sets all bits, which makes a NaN in every float type. */
void buffers_spoil(const struct buffers *buffers, void *operand, size_t bytes);

/* The host makes and checks only a block's first so many elements, and the GPU their repeats. */
size_t buffers_period(const struct buffers *buffers, const struct call *call);
void buffers_write_block(const struct buffers *buffers, const struct call *call, void *block,
                         const void *period);
uint64_t buffers_count_wrong_repeats(const struct buffers *buffers, const struct call *call,
                                     void *block);

/* These two give host memory, for free(). */
void *buffers_fetch(const struct buffers *buffers, const void *operand, size_t bytes);
void *buffers_allocate_on_host(size_t bytes);
