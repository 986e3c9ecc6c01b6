/* Which algorithm serves which call. */
#include "core/plan/build.h"
#include "core/plan/tuning.h"

#include <assert.h>

size_t plan_least_scratch(int size)
{
    return 4 * plan_slack(size) + 2 * SMALL_BYTES;
}

/* All ranks' blocks of a call that gathers or scatters, together. */
static size_t all_blocks(const struct problem *problem)
{
    size_t total = 0;
    for (int rank = 0; rank < problem->layout->size; rank++)
        total += call_source(problem->call, rank, op_desc_root(&problem->call->desc)).bytes;
    return total;
}

static const struct algorithm *choose_reduction(const struct problem *problem)
{
    const struct op_desc *desc = &problem->call->desc;
    if (op_desc_pattern(desc) == KIND_ALLREDUCE)
        return &allreduce_by_shards;
    if (problem->layout->size <= EXCHANGE_PEERS || desc->call & CALL_VARIED)
        return &reduce_two_shot;
    struct problem rest = *problem;
    rest.scratch_bytes -= SMALL_BYTES;
    size_t bytes = call_input(problem->call, problem->rank, problem->layout->size).bytes;
    bool small = bytes <= least(SMALL_BYTES, allreduce_round_count(&rest) * problem->element_bytes);
    return small ? &reduce_small : &reduce_two_shot;
}

const struct algorithm *plan_choose(const struct problem *problem)
{
    const struct op_desc *desc = &problem->call->desc;
    const struct layout *layout = problem->layout;
    size_t size = (size_t)layout->size, block = desc->count * problem->element_bytes;
    bool few = size <= EXCHANGE_PEERS;
    switch (op_desc_pattern(desc)) {
    case KIND_BROADCAST:
        if (block > SMALL_SHARD_BYTES && size > 2)
            return &move_by_spreading;
        return few ? &move_directly : &move_by_tree;
    case KIND_SCATTER:
        return !few && block <= SMALL_BYTES / size ? &move_by_tree : &move_directly;
    case KIND_ALLGATHER:
        if (all_blocks(problem) > SMALL_BYTES)
            return layout->hosts > 1 && layout->most > 1 ? &move_by_spreading : &move_directly;
        return few ? &move_directly : &move_by_doubling;
    case KIND_GATHER:
        return !few && block <= SMALL_BYTES / size ? &move_by_doubling : &move_directly;
    case KIND_ALLTOALL: /* of a varied one no rank knows the whole size */
        return !few && !(desc->call & CALL_VARIED) && block <= SMALL_BYTES / size / size
                   ? &move_by_doubling
                   : &move_directly;
    case KIND_BARRIER:
        return &move_directly;
    default:
        return choose_reduction(problem);
    }
}

uint64_t plan_rounds(const struct problem *problem)
{
    const struct algorithm *algorithm = plan_choose(problem);
    return algorithm->rounds ? algorithm->rounds(problem) : 1;
}

void plan_make(struct plan *plan, const struct problem *problem, uint64_t round)
{
    *plan =
        (struct plan){.capacity = plan->capacity, .steps = plan->steps, .operands = plan->operands};
    plan_choose(problem)->make(plan, problem, round);
    assert(plan->scratch_used <= problem->scratch_bytes);
}
