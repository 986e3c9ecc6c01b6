/* The all-reduce's plans. A round is cut into shards, and on each host one rank leads each shard:
 *
 *   1. The host's ranks send their parts to the leaders, who reduce them in rank order.
 *   2. A shard's leaders, one a host, all-reduce their partials as a pairwise tree.
 *   3. The leaders hand the result to their host's ranks. */
#include "core/plan/build.h"
#include "core/plan/tuning.h"

/* A leader's view of its shard. */
struct shard {
    struct plan *plan;
    const struct problem *problem;
    int host, local_rank;
    size_t count;
    struct place value; /* what this rank has reduced so far */
    bool is_partial;    /* else `value` is still its own elements */
    struct place out;
};

static int leader(const struct shard *shard, int host)
{
    return layout_rank(shard->problem->layout, host, shard->local_rank);
}

static size_t value_width(const struct shard *shard)
{
    return shard->is_partial ? shard->problem->partial_bytes : shard->problem->element_bytes;
}

static size_t result_bytes(const struct shard *shard)
{
    return shard->count * shard->problem->element_bytes;
}

static uint32_t own_operand(const struct shard *shard)
{
    return plan_operand(shard->plan, shard->value, shard->problem->rank);
}

/* Reduces the operands from `first` on into the shard's value, or, at the `last`, into its
 * result. */
static void reduce_value(struct shard *shard, uint32_t first, bool last)
{
    struct plan *plan = shard->plan;
    shard->value =
        last ? shard->out : plan_scratch(plan, shard->count * shard->problem->partial_bytes);
    plan_reduce_step(plan, shard->value, first, plan->operand_count - first, shard->count,
                     shard->is_partial, !last);
    shard->is_partial = true;
}

/* ---- Within a host ---- */

static void reduce_host(struct shard *shard)
{
    const struct layout *layout = shard->problem->layout;
    if (layout->most == 1 && layout->hosts > 1)
        return; /* no host has anything to add, so the narrow elements themselves can travel */
    uint32_t first = shard->plan->operand_count;
    for (int local_rank = 0; local_rank < layout_local_size(layout, shard->host); local_rank++) {
        if (local_rank == shard->local_rank)
            own_operand(shard);
        else
            plan_receive_operand(shard->plan, layout_rank(layout, shard->host, local_rank),
                                 TAG_TO_LEADER, result_bytes(shard));
    }
    reduce_value(shard, first, layout->hosts == 1);
}

static void send_to_host(const struct shard *shard, enum tag tag, struct place from)
{
    const struct layout *layout = shard->problem->layout;
    int local_size = layout_local_size(layout, shard->host);
    for (int hop = 1; hop < local_size; hop++)
        plan_send(shard->plan,
                  layout_rank(layout, shard->host, (shard->local_rank + hop) % local_size), tag,
                  from, result_bytes(shard));
}

/* ---- Across hosts ---- */

/* Takes one value from every host, and reduces them into `out` level by level. */
static void reduce_tree(const struct shard *shard, struct place own, size_t count, struct place out)
{
    struct plan *plan = shard->plan;
    uint32_t first = plan->operand_count;
    for (int host = 0; host < shard->problem->layout->hosts; host++) {
        if (host == shard->host)
            plan_operand(plan, own, shard->problem->rank);
        else
            plan_receive_operand(plan, leader(shard, host), TAG_PARTIAL,
                                 count * value_width(shard));
    }
    plan_reduce_tree(plan, shard->problem, out, first, count, shard->is_partial);
}

/* One step: every leader gets every value. */
static void exchange(const struct shard *shard)
{
    int hosts = shard->problem->layout->hosts;
    for (int hop = 1; hop < hosts; hop++)
        plan_send(shard->plan, leader(shard, (shard->host + hop) % hosts), TAG_PARTIAL,
                  shard->value, shard->count * value_width(shard));
    reduce_tree(shard, shard->value, shard->count, shard->out);
}

static void reduce_with(struct shard *shard, int host, bool last)
{
    uint32_t first = shard->plan->operand_count;
    if (host > shard->host)
        own_operand(shard);
    plan_receive_operand(shard->plan, leader(shard, host), TAG_PARTIAL,
                         shard->count * value_width(shard));
    if (host < shard->host)
        own_operand(shard);
    reduce_value(shard, first, last);
}

/* log2(hosts) steps, where that is whole: each level of the tree is one swap. */
static void double_up(struct shard *shard)
{
    int hosts = shard->problem->layout->hosts;
    for (int distance = 1; distance < hosts; distance *= 2) {
        plan_send(shard->plan, leader(shard, shard->host ^ distance), TAG_PARTIAL, shard->value,
                  shard->count * value_width(shard));
        reduce_with(shard, shard->host ^ distance, 2 * distance == hosts);
    }
}

/* Twice as many steps, for any number of hosts: up the tree to host 0, and down again. */
static void climb_and_descend(struct shard *shard)
{
    int hosts = shard->problem->layout->hosts, distance = 1;
    if (!shard->is_partial) /* the odd host out will meet partials */
        reduce_value(shard, own_operand(shard), false);
    for (; distance < hosts && !(shard->host & distance); distance *= 2) {
        if (shard->host + distance < hosts)
            reduce_with(shard, shard->host + distance, 2 * distance >= hosts);
    }
    if (shard->host != 0) {
        int parent = leader(shard, shard->host - distance);
        plan_send(shard->plan, parent, TAG_PARTIAL, shard->value,
                  shard->count * value_width(shard));
        plan_receive(shard->plan, parent, TAG_RESULT, shard->out, result_bytes(shard));
        plan_barrier(shard->plan);
    }
    while ((distance /= 2) > 0) {
        if (shard->host + distance < hosts)
            plan_send(shard->plan, leader(shard, shard->host + distance), TAG_RESULT, shard->out,
                      result_bytes(shard));
    }
}

/* The fewest bytes: each leader finishes one slice, and shares it. */
static void scatter_and_gather(const struct shard *shard)
{
    int hosts = shard->problem->layout->hosts;
    size_t width = value_width(shard), element = shard->problem->element_bytes;
    for (int hop = 1; hop < hosts; hop++) {
        int host = (shard->host + hop) % hosts;
        struct part slice = part_of(shard->count, hosts, host);
        plan_send(shard->plan, leader(shard, host), TAG_PARTIAL,
                  place_plus(shard->value, slice.start * width), slice.count * width);
    }
    struct part own = part_of(shard->count, hosts, shard->host);
    struct place finished = place_plus(shard->out, own.start * element);
    reduce_tree(shard, place_plus(shard->value, own.start * width), own.count, finished);
    for (int hop = 1; hop < hosts; hop++) {
        int host = (shard->host + hop) % hosts;
        struct part slice = part_of(shard->count, hosts, host);
        plan_send(shard->plan, leader(shard, host), TAG_RESULT, finished, own.count * element);
        plan_receive(shard->plan, leader(shard, host), TAG_RESULT,
                     place_plus(shard->out, slice.start * element), slice.count * element);
    }
    plan_barrier(shard->plan);
}

static int tree_levels(int hosts)
{
    int levels = 0;
    while (1 << levels < hosts)
        levels++;
    return levels;
}

static void reduce_hosts(struct shard *shard)
{
    const struct problem *problem = shard->problem;
    int hosts = problem->layout->hosts;
    /* The small algorithms keep two whole values for each level, where the large keeps slices. */
    size_t levels = (size_t)tree_levels(hosts), bytes = shard->count * problem->partial_bytes;
    bool small =
        bytes <= SMALL_SHARD_BYTES &&
        2 * (levels + 2) * round_up(bytes, SCRATCH_ALIGNMENT) <= problem->scratch_bytes / 2;
    bool slices_save_nothing = hosts == 2 && value_width(shard) == problem->element_bytes;
    if (!small && !slices_save_nothing)
        scatter_and_gather(shard);
    else if (hosts <= EXCHANGE_PEERS)
        exchange(shard);
    else if (hosts == 1 << levels)
        double_up(shard);
    else
        climb_and_descend(shard);
}

/* ---- A round ---- */

size_t allreduce_round_count(const struct problem *problem)
{
    /* Half of the scratch is for the host's parts, and half for the values that cross hosts. */
    const struct layout *layout = problem->layout;
    size_t room = problem->scratch_bytes / 2 - plan_slack(layout->size);
    size_t for_each = (size_t)layout->most * problem->element_bytes;
    if (layout->hosts > 1)
        for_each = greatest(for_each, 3 * problem->partial_bytes);
    size_t shard = room / for_each;
    /* A round has a shard for each local rank only if they can all be long enough. */
    size_t shards = shard * problem->element_bytes >= 2 * SHARD_BYTES ? (size_t)layout->fewest : 1;
    return least(shard * shards, ROUND_BYTES / problem->element_bytes);
}

static void plan_shards(struct shard *shard)
{
    const struct layout *layout = shard->problem->layout;
    size_t element = shard->problem->element_bytes, count = shard->count;
    int shards = (int)least(greatest(count * element / SHARD_BYTES, 1), (size_t)layout->fewest);
    struct place in = shard->value, out = shard->out;

    for (int hop = 1; hop <= shards; hop++) {
        int local_rank = (shard->local_rank + hop) % shards;
        struct part part = part_of(count, shards, local_rank);
        if (local_rank != shard->local_rank)
            plan_send(shard->plan, layout_rank(layout, shard->host, local_rank), TAG_TO_LEADER,
                      place_plus(in, part.start * element), part.count * element);
    }
    if (shard->local_rank < shards) {
        struct part own = part_of(count, shards, shard->local_rank);
        shard->count = own.count;
        shard->value = place_plus(in, own.start * element);
        shard->out = place_plus(out, own.start * element);
        reduce_host(shard);
        if (layout->hosts > 1)
            reduce_hosts(shard);
        send_to_host(shard, TAG_FROM_LEADER, shard->out);
    }
    for (int local_rank = 0; local_rank < shards; local_rank++) {
        struct part part = part_of(count, shards, local_rank);
        if (local_rank != shard->local_rank)
            plan_receive(shard->plan, layout_rank(layout, shard->host, local_rank), TAG_FROM_LEADER,
                         place_plus(out, part.start * element), part.count * element);
    }
}

void allreduce_round(struct plan *plan, const struct problem *problem, struct place in,
                     struct place out, size_t count)
{
    const struct layout *layout = problem->layout;
    struct shard shard = {.plan = plan,
                          .problem = problem,
                          .host = layout->host_of[problem->rank],
                          .local_rank = layout->local_rank_of[problem->rank],
                          .count = count,
                          .value = in,
                          .out = out};
    bool small = result_bytes(&shard) <= (layout->size <= 2 ? PAIR_BYTES : SMALL_SHARD_BYTES);
    if (layout->hosts == 1 && layout->size <= EXCHANGE_PEERS && small) {
        /* A few ranks on one host each reduce everything, in one step. */
        send_to_host(&shard, TAG_TO_LEADER, shard.value);
        reduce_host(&shard);
    } else {
        plan_shards(&shard);
    }
}

static uint64_t count_rounds(const struct problem *problem)
{
    return greatest(divide_up(problem->call->desc.count, allreduce_round_count(problem)), 1);
}

static void make(struct plan *plan, const struct problem *problem, uint64_t round)
{
    size_t element = problem->element_bytes;
    struct extent window = window_of(call_source(problem->call, 0, 0),
                                     allreduce_round_count(problem) * element, round);
    allreduce_round(plan, problem, IN_AT(window.offset), OUT_AT(window.offset),
                    window.bytes / element);
}

const struct algorithm allreduce_by_shards = {count_rounds, make};
