/* The plans of reduce and reduce-scatter. In the large ones each rank owns a block, and a round
 * covers one window of every block:
 *
 *   1. On each host the ranks send a window to its leader there, who reduces them in rank order.
 *   2. The leaders send their partials to the owner, who reduces them as the tree.
 *   3. In a reduce the owners send their results to the root. */
#include "core/plan/build.h"
#include "core/plan/tuning.h"

/* A small one is an all-reduce into scratch, of which each rank keeps its share. */
static void make_small(struct plan *plan, const struct problem *problem, uint64_t round)
{
    (void)round;
    int rank = problem->rank;
    size_t bytes = call_input(problem->call, rank, problem->layout->size).bytes;
    struct place whole = plan_scratch(plan, bytes);
    struct problem rest = *problem;
    rest.scratch_bytes -= SMALL_BYTES;
    allreduce_round(plan, &rest, IN_AT(0), whole, bytes / problem->element_bytes);
    plan_barrier(plan);
    struct extent share = call_source(problem->call, rank, rank);
    plan_copy(plan, OUT_AT(0), place_plus(whole, share.offset), share.bytes);
}

const struct algorithm reduce_small = {.make = make_small};

static bool is_rooted(const struct problem *problem)
{
    return op_desc_pattern(&problem->call->desc) == KIND_REDUCE;
}

/* Where sharing a reduce's work would only add a step. */
static bool root_owns_all(const struct problem *problem)
{
    int size = problem->layout->size;
    size_t bytes = problem->call->desc.count * problem->element_bytes;
    return is_rooted(problem) && (size == 2 || (size <= EXCHANGE_PEERS && bytes <= PAIR_BYTES));
}

static struct extent block_of(const struct problem *problem, int owner)
{
    if (!is_rooted(problem))
        return call_source(problem->call, problem->rank, owner);
    const struct op_desc *desc = &problem->call->desc;
    struct part part = root_owns_all(problem)
                           ? (struct part){0, owner == op_desc_root(desc) ? desc->count : 0}
                           : part_of(desc->count, problem->layout->size, owner);
    return (struct extent){part.start * problem->element_bytes,
                           part.count * problem->element_bytes};
}

static size_t window_bytes(const struct problem *problem)
{
    /* For each rank's worth of window a leader may hold three of elements and three of partials.
     */
    size_t size = (size_t)problem->layout->size, element = problem->element_bytes;
    size_t room = problem->scratch_bytes - 2 * plan_slack((int)size);
    return least(room / (3 * size * (element + problem->partial_bytes)), ROUND_BYTES / element) *
           element;
}

static uint64_t count_rounds(const struct problem *problem)
{
    size_t longest = 1;
    for (int owner = 0; owner < problem->layout->size; owner++)
        longest = greatest(longest, block_of(problem, owner).bytes);
    return divide_up(longest, window_bytes(problem));
}

/* Reduces this host's inputs for one window. */
static void reduce_host(struct plan *plan, const struct problem *problem, struct extent window,
                        struct place to)
{
    const struct layout *layout = problem->layout;
    int host = layout->host_of[problem->rank];
    uint32_t first = plan->operand_count;
    for (int local_rank = 0; local_rank < layout_local_size(layout, host); local_rank++) {
        int local_peer = layout_rank(layout, host, local_rank);
        if (local_peer == problem->rank)
            plan_operand(plan, IN_AT(window.offset), local_peer);
        else
            plan_receive_operand(plan, local_peer, TAG_TO_LEADER, window.bytes);
    }
    plan_reduce_step(plan, to, first, plan->operand_count - first,
                     window.bytes / problem->element_bytes, false, layout->hosts > 1);
}

/* Step 1, and the sending of step 2. Returns where this host's value for our own window is. */
static struct place act_as_leader(struct plan *plan, const struct problem *problem, uint64_t round,
                                  struct place result)
{
    const struct layout *layout = problem->layout;
    int self = problem->rank, host = layout->host_of[self];
    size_t each = window_bytes(problem);
    bool alone = layout->most == 1 && layout->hosts > 1; /* then the elements themselves travel */
    struct place own = result;
    for (int owner = 0; owner < layout->size; owner++) {
        struct extent window = window_of(block_of(problem, owner), each, round);
        int leader = layout_leader(layout, host, owner);
        if (leader != self)
            plan_send(plan, leader, TAG_TO_LEADER, IN_AT(window.offset), window.bytes);
    }
    for (int owner = 0; owner < layout->size; owner++) {
        if (layout_leader(layout, host, owner) != self)
            continue;
        struct extent window = window_of(block_of(problem, owner), each, round);
        struct place value = {AREA_IN, window.offset};
        size_t bytes = window.bytes;
        if (!alone) {
            bytes = bytes / problem->element_bytes * problem->partial_bytes;
            value = layout->hosts == 1 ? result : plan_scratch(plan, bytes);
            reduce_host(plan, problem, window, value);
        }
        if (owner == self)
            own = value;
        else
            plan_send(plan, owner, TAG_PARTIAL, value, bytes);
    }
    return own;
}

static void act_as_owner(struct plan *plan, const struct problem *problem, size_t count,
                         struct place own, struct place result)
{
    const struct layout *layout = problem->layout;
    bool partials = layout->most > 1;
    uint32_t first = plan->operand_count;
    for (int host = 0; host < layout->hosts; host++) {
        int leader = layout_leader(layout, host, problem->rank);
        if (leader == problem->rank)
            plan_operand(plan, own, leader);
        else
            plan_receive_operand(plan, leader, TAG_PARTIAL,
                                 count *
                                     (partials ? problem->partial_bytes : problem->element_bytes));
    }
    plan_reduce_tree(plan, problem, result, first, count, partials);
}

static void make_large(struct plan *plan, const struct problem *problem, uint64_t round)
{
    int self = problem->rank, root = op_desc_root(&problem->call->desc);
    size_t each = window_bytes(problem);
    struct extent block = block_of(problem, self), window = window_of(block, each, round);
    struct place result = {AREA_OUT, window.offset - (is_rooted(problem) ? 0 : block.offset)};
    if (is_rooted(problem) && self != root)
        result = plan_scratch(plan, window.bytes);

    struct place own = act_as_leader(plan, problem, round, result);
    if (problem->layout->hosts > 1)
        act_as_owner(plan, problem, window.bytes / problem->element_bytes, own, result);
    if (!is_rooted(problem) || root_owns_all(problem))
        return;
    if (self != root)
        plan_send(plan, root, TAG_RESULT, result, window.bytes);
    for (int owner = 0; self == root && owner < problem->layout->size; owner++) {
        window = window_of(block_of(problem, owner), each, round);
        if (owner != root)
            plan_receive(plan, owner, TAG_RESULT, OUT_AT(window.offset), window.bytes);
    }
}

const struct algorithm reduce_two_shot = {count_rounds, make_large};
