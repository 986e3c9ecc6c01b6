/* The functions with which the algorithms of this folder write their plans. Pure. */
#pragma once

#include "base/util.h"
#include "core/plan/plan.h"

/* A run of elements. */
struct part {
    size_t start, count;
};

/* Part `index` of `parts` nearly equal ones. */
static inline struct part part_of(size_t count, int parts, int index)
{
    size_t each = count / (size_t)parts, extra = count % (size_t)parts, i = (size_t)index;
    return (struct part){i * each + (i < extra ? i : extra), each + (i < extra)};
}

#define IN_AT(offset) ((struct place){AREA_IN, offset})
#define OUT_AT(offset) ((struct place){AREA_OUT, offset})

static inline struct place place_plus(struct place place, size_t bytes)
{
    return (struct place){place.area, place.offset + bytes};
}

enum {
    SCRATCH_ALIGNMENT = 16
};

struct place plan_scratch(struct plan *plan, size_t bytes);

/* What follows waits for all that came before. */
void plan_barrier(struct plan *plan);

void plan_send(struct plan *plan, int peer, int tag, struct place from, size_t bytes);
void plan_receive(struct plan *plan, int peer, int tag, struct place to, size_t bytes);

void plan_copy(struct plan *plan, struct place to, struct place from, size_t bytes);

/* Name the inputs, then reduce `inputs` of them from `first` on. */
uint32_t plan_operand(struct plan *plan, struct place place, int rank);
void plan_receive_operand(struct plan *plan, int peer, int tag, size_t bytes);
void plan_reduce_step(struct plan *plan, struct place to, uint32_t first, uint32_t inputs,
                      size_t count, bool from_partials, bool to_partials);

/* Reduces the operands from `first` on, one for each host, as the pairwise tree. */
void plan_reduce_tree(struct plan *plan, const struct problem *problem, struct place to,
                      uint32_t first, size_t count, bool from_partials);

/* Empty messages, in log2(size) steps, after which this rank has heard of every other. */
void plan_hear_from_all(struct plan *plan, const struct problem *problem);

/* Scratch that a round may lose to alignment and uneven parts. */
size_t plan_slack(int size);

/* ---- The algorithms ---- */

enum tag {
    TAG_TO_LEADER,
    TAG_PARTIAL,
    TAG_RESULT,
    TAG_FROM_LEADER,
    TAG_BLOCK,
    TAG_EMPTY
};

struct algorithm {
    uint64_t (*rounds)(const struct problem *problem); /* NULL for one */
    void (*make)(struct plan *plan, const struct problem *problem, uint64_t round);
};

extern const struct algorithm allreduce_by_shards, reduce_small, reduce_two_shot;
extern const struct algorithm move_directly, move_by_tree, move_by_doubling, move_by_spreading;

const struct algorithm *plan_choose(const struct problem *problem);

/* One round of an all-reduce, and the most that it can take. */
void allreduce_round(struct plan *plan, const struct problem *problem, struct place in,
                     struct place out, size_t count);
size_t allreduce_round_count(const struct problem *problem);

/* The window of `each` bytes that a round covers in a block. */
static inline struct extent window_of(struct extent block, size_t each, uint64_t round)
{
    size_t start = least(round * each, block.bytes);
    return (struct extent){block.offset + start, least(each, block.bytes - start)};
}
