/* The plans of the collectives that only move data. */
#include "core/plan/build.h"
#include "core/plan/tuning.h"

/* ---- Directly: one step, and each byte travels once ---- */

static void make_direct(struct plan *plan, const struct problem *problem, uint64_t round)
{
    (void)round;
    const struct call *call = problem->call;
    enum op_kind kind = op_desc_pattern(&call->desc);
    int self = problem->rank, size = problem->layout->size;
    /* An empty block is sent too where that is the cheapest way to hear from everybody. */
    bool every_pair = size <= EXCHANGE_PEERS || kind == KIND_ALLGATHER || kind == KIND_ALLTOALL;
    if (!every_pair)
        plan_hear_from_all(plan, problem);
    for (int hop = 1; hop < size; hop++) {
        int to = (self + hop) % size, from = (self + size - hop) % size;
        struct extent sent = call_source(call, self, to), received = call_target(call, from, self);
        if (every_pair || sent.bytes > 0)
            plan_send(plan, to, TAG_BLOCK, IN_AT(sent.offset), sent.bytes);
        if (every_pair || received.bytes > 0)
            plan_receive(plan, from, TAG_BLOCK, OUT_AT(received.offset), received.bytes);
    }
    struct extent own = call_target(call, self, self);
    plan_copy(plan, OUT_AT(own.offset), IN_AT(call_source(call, self, self).offset), own.bytes);
}

const struct algorithm move_directly = {.make = make_direct};

/* ---- A small broadcast or scatter: the root's whole input goes down a binomial tree ---- */

static void make_tree(struct plan *plan, const struct problem *problem, uint64_t round)
{
    (void)round;
    const struct call *call = problem->call;
    int self = problem->rank, size = problem->layout->size, root = op_desc_root(&call->desc);
    int place = (self + size - root) % size, distance = 1;
    size_t bytes = call_input(call, root, size).bytes;
    struct place whole = self == root ? IN_AT(0) : plan_scratch(plan, bytes);

    plan_hear_from_all(plan, problem);
    while (distance < size && !(place & distance))
        distance *= 2;
    if (self != root) {
        plan_receive(plan, (self + size - distance) % size, TAG_BLOCK, whole, bytes);
        plan_barrier(plan);
    }
    while ((distance /= 2) > 0) {
        if (place + distance < size)
            plan_send(plan, (self + distance) % size, TAG_BLOCK, whole, bytes);
    }
    struct extent share = call_source(call, root, self);
    plan_copy(plan, OUT_AT(0), place_plus(whole, share.offset), share.bytes);
}

const struct algorithm move_by_tree = {.make = make_tree};

/* ---- A small gather, all-gather or all-to-all: every rank collects every input, doubling what it
 * holds at each step, and keeps its share ---- */

/* The inputs of `ranks` ranks from `first` on, round the ring. */
static size_t inputs_of(const struct problem *problem, int first, int ranks)
{
    int size = problem->layout->size;
    size_t bytes = 0;
    for (int i = 0; i < ranks; i++) {
        int rank = (first + i) % size;
        bytes += call_input(problem->call, rank, size).bytes;
    }
    return bytes;
}

static void make_doubling(struct plan *plan, const struct problem *problem, uint64_t round)
{
    (void)round;
    int self = problem->rank, size = problem->layout->size;
    struct place held = plan_scratch(plan, inputs_of(problem, self, size));
    plan_copy(plan, held, IN_AT(0), inputs_of(problem, self, 1));
    for (int distance = 1; distance < size; distance *= 2) {
        int ranks = distance < size - distance ? distance : size - distance;
        plan_barrier(plan);
        plan_send(plan, (self + size - distance) % size, TAG_BLOCK, held,
                  inputs_of(problem, self, ranks));
        plan_receive(plan, (self + distance) % size, TAG_BLOCK,
                     place_plus(held, inputs_of(problem, self, distance)),
                     inputs_of(problem, self + distance, ranks));
    }
    plan_barrier(plan);
    for (int hop = 0; hop < size; hop++) {
        int from = (self + hop) % size;
        struct extent share = call_source(problem->call, from, self);
        plan_copy(plan, OUT_AT(call_target(problem->call, from, self).offset),
                  place_plus(held, share.offset), share.bytes);
        held = place_plus(held, inputs_of(problem, from, 1));
    }
}

const struct algorithm move_by_doubling = {.make = make_doubling};

/* ---- A large all-gather across hosts, or a large broadcast, whose root first scatters a block to
 * each rank. A block enters each host once, and its leader there passes it on. ---- */

static int scattering_root(const struct problem *problem)
{
    const struct op_desc *desc = &problem->call->desc;
    return op_desc_pattern(desc) == KIND_BROADCAST ? op_desc_root(desc) : NO_PEER;
}

static struct extent block_of(const struct problem *problem, int owner)
{
    if (scattering_root(problem) == NO_PEER)
        return call_target(problem->call, owner, problem->rank);
    size_t bytes = problem->call->desc.count * problem->element_bytes;
    struct part part = part_of(bytes, problem->layout->size, owner);
    return (struct extent){part.start, part.count};
}

static uint64_t count_spreads(const struct problem *problem)
{
    size_t longest = 1;
    for (int owner = 0; owner < problem->layout->size; owner++)
        longest = greatest(longest, block_of(problem, owner).bytes);
    return divide_up(longest, SPREAD_BYTES);
}

/* Puts this rank's own window in its output; the root's output gets all of them. */
static void take_own(struct plan *plan, const struct problem *problem, uint64_t round)
{
    int self = problem->rank, root = scattering_root(problem);
    struct extent block = block_of(problem, self), own = window_of(block, SPREAD_BYTES, round);
    if (root == NO_PEER)
        plan_copy(plan, OUT_AT(own.offset), (struct place){AREA_IN, own.offset - block.offset},
                  own.bytes);
    else if (self != root)
        plan_receive(plan, root, TAG_BLOCK, OUT_AT(own.offset), own.bytes);
    for (int owner = 0; self == root && owner < problem->layout->size; owner++) {
        struct extent window = window_of(block_of(problem, owner), SPREAD_BYTES, round);
        if (owner != self)
            plan_send(plan, owner, TAG_BLOCK, IN_AT(window.offset), window.bytes);
        plan_copy(plan, OUT_AT(window.offset), IN_AT(window.offset), window.bytes);
    }
    plan_barrier(plan);
}

static void make_spread(struct plan *plan, const struct problem *problem, uint64_t round)
{
    const struct layout *layout = problem->layout;
    int self = problem->rank, host = layout->host_of[self], root = scattering_root(problem);
    if (root != NO_PEER && round == 0)
        plan_hear_from_all(plan, problem); /* nobody sends to the root */
    take_own(plan, problem, round);

    struct extent own = window_of(block_of(problem, self), SPREAD_BYTES, round);
    for (int hop = 1; hop < layout->hosts; hop++) {
        int leader = layout_leader(layout, (host + hop) % layout->hosts, self);
        if (leader != root)
            plan_send(plan, leader, TAG_TO_LEADER, OUT_AT(own.offset), own.bytes);
    }
    for (int owner = 0; owner < layout->size && self != root; owner++) {
        struct extent window = window_of(block_of(problem, owner), SPREAD_BYTES, round);
        if (owner != self && layout_leader(layout, host, owner) == self)
            plan_receive(plan, owner, TAG_TO_LEADER, OUT_AT(window.offset), window.bytes);
    }
    plan_barrier(plan);

    for (int owner = 0; owner < layout->size; owner++) {
        struct extent window = window_of(block_of(problem, owner), SPREAD_BYTES, round);
        int leader = layout_leader(layout, host, owner);
        if (leader != self && self != root)
            plan_receive(plan, leader, TAG_FROM_LEADER, OUT_AT(window.offset), window.bytes);
        for (int local_rank = 0; leader == self && local_rank < layout_local_size(layout, host);
             local_rank++) {
            int local_peer = layout_rank(layout, host, local_rank);
            if (local_peer != self && local_peer != root)
                plan_send(plan, local_peer, TAG_FROM_LEADER, OUT_AT(window.offset), window.bytes);
        }
    }
}

const struct algorithm move_by_spreading = {count_spreads, make_spread};
