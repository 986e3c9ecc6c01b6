/* The operations that can be measured: what each rank gives, and what it must get back. */
#pragma once

#include "gyre.h"

#include <stdbool.h>

enum operation_kind {
    OPERATION_ALLREDUCE,
    OPERATION_BROADCAST,
    OPERATION_REDUCE,
    OPERATION_ALLGATHER,
    OPERATION_REDUCESCATTER,
    OPERATION_ALLTOALL,
    OPERATION_GATHER,
    OPERATION_SCATTER,
    OPERATION_BARRIER,
    OPERATION_PINGPONG,
    OPERATION_SENDRECV,
    /* An inference server's, each with its baseline. */
    OPERATION_RMSNORM,
    OPERATION_UNFUSED,
    OPERATION_MOE,
    OPERATION_PADDED,
    OPERATION_PUT,
    OPERATION_GET,
    OPERATION_SEND,
    OPERATION_KINDS
};

enum {
    ROOT = 0
};

enum party {
    PARTY_NOBODY,
    PARTY_ROOT,
    PARTY_LAST,
    PARTY_ENDS, /* the first rank and the last, which are on different hosts if any are */
    PARTY_ALL
};

/* The inputs or the outputs of an operation. */
struct side {
    enum party holders;
    bool per_rank; /* a block for each rank, not a single one */
};

/* Tokens of so many elements, or blocks of so many bytes. */
struct shape {
    size_t rows;
    size_t width;
};

/* What the forms of an inference server's operation have in common. */
struct shaping {
    const char *shapes; /* the default for --shapes */
    size_t width;       /* of the rows that --sizes is cut into */
    bool is_untyped;    /* its elements are bytes, whatever --dtype says */
};

struct operation {
    const char *name; /* neighbours that share it are forms of one operation */
    /* How many times a row's bytes must cross the busiest rank's link, at the least. */
    double (*bus_factor)(int ranks);
    struct side in;
    struct side out;
    bool reduces;
    bool in_place;
    bool round_trip; /* a call is a message and its answer, and is reported as two */

    /* Only for an inference server's. */
    bool is_baseline; /* it is what a program would do without the operation */
    const char *form;
    const struct shaping *shaping;
};

extern const struct operation operations[OPERATION_KINDS];

#define NORM_EPSILON 1e-5F

/* One rank's part in one operation. */
struct call {
    enum operation_kind kind;
    gyre_dtype dtype;
    gyre_op op;
    int rank;
    int ranks;
    size_t count; /* the elements in a block */
    void *in;
    void *out;

    /* Only for an inference server's; operands.h provides them. */
    struct shape shape;
    void *residual, *weight, *new_residual;
    int32_t *in_counts, *out_counts;
    struct routing *routing;
    gyre_block *blocks;
};

/* The first form of that name. Any other word ends the process, with a message. */
enum operation_kind operation_named(const char *word);

/* Whether it takes a cache's blocks from one end to the other. */
bool operation_is_transfer(const struct operation *operation);

/* The blocks in the largest buffer of any rank. */
size_t operation_most_blocks(const struct operation *operation, int ranks);

/* The blocks in this rank's buffers; 0 for one that it does not use. */
size_t call_input_blocks(const struct call *call);
size_t call_output_blocks(const struct call *call);

size_t call_block_bytes(const struct call *call);
void *call_block_at(const struct call *call, void *buffer, size_t index);

/* Whether this rank only looks on. */
bool call_is_idle(const struct call *call);

/* The other end of a ping-pong or a transfer. The root begins both. */
int call_partner(const struct call *call);

/* A rank's neighbours in the ring of a sendrecv. */
int call_next(const struct call *call);
int call_previous(const struct call *call);

/* These fill host memory. All ranks use the same seed. */
void call_make_input(const struct call *call, uint64_t seed, void *input);
void call_make_expected(const struct call *call, uint64_t seed, void *expected);
