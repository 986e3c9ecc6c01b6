/* All-reduce, reduce and reduce-scatter through FIFOs, for any layout of hosts and any mix of peer
 * memory and proxy. Each rank owns a block of the input, and has a leader on every host. A chunk is
 * one piece of every block; the channels take chunks in turn, so one reduces while another's
 * partials cross the network.
 *
 *   1. A host's ranks send each piece to its leader there,
 *   2. who reduces them in rank order, and sends the partial to the owner,
 *   3. who reduces the hosts' partials as a tree. The result is its own, or goes to the root, or
 *   4. goes back to the leaders, who hand it to their hosts' ranks. */
#pragma once

#include "gpu/kernels/prims/fifo.cuh"
#include "gpu/kernels/prims/op_sync.cuh"
#include "gpu/kernels/prims/pack.cuh"
#include "gpu/kernels/prims/reduce.cuh"

/* The bytes of one stage's slots, by peer. */
struct Slots {
    char *in[GPU_MAX_RANKS], *out[GPU_MAX_RANKS];
};

DEVICE Slots &shared_slots()
{
    __shared__ Slots slots;
    return slots;
}

struct Hierarchical {
    const Round &round;
    const gpu_hierarchical_launch &plan;
    Slots &slots;
    uint64_t chunk;
    SpinWait spin;

    DEVICE uint32_t piece() const
    {
        return round.launch.piece_vectors;
    }

    /* How many vectors of `owner`'s block this chunk has. */
    DEVICE uint32_t vectors_of(int owner) const
    {
        uint64_t all = (plan.blocks[owner].bytes + VECTOR_BYTES - 1) / VECTOR_BYTES;
        uint64_t left = all > chunk * piece() ? all - chunk * piece() : 0;
        return left < piece() ? uint32_t(left) : piece();
    }

    DEVICE Vector load(int owner, uint32_t index) const
    {
        return load_vector(round.launch.in + plan.blocks[owner].offset, plan.blocks[owner].bytes,
                           chunk * piece() + index);
    }

    DEVICE void store(int owner, uint32_t index, Vector vector) const
    {
        uint64_t offset = plan.root == TO_EACH_OWNER ? 0 : plan.blocks[owner].offset;
        store_vector(round.launch.out + offset, plan.blocks[owner].bytes, chunk * piece() + index,
                     vector);
    }

    template <typename Item = Vector>
    DEVICE Item *from(int peer) const
    {
        return reinterpret_cast<Item *>(slots.in[peer]);
    }

    template <typename Item = Vector>
    DEVICE Item *to(int peer) const
    {
        return reinterpret_cast<Item *>(slots.out[peer]);
    }

    /* Does visit(owner, index) for this chunk's vectors of `owners`, spread over the block. */
    template <typename Visit>
    DEVICE void for_each(uint64_t owners, Visit visit) const
    {
        unsigned skipped = 0; /* so that short pieces fall to different threads */
        for (int owner = 0; owner < round.size(); owner++) {
            uint32_t count = has_bit(owners, owner) ? vectors_of(owner) : 0;
            for (uint32_t i = (threadIdx.x + blockDim.x - skipped) % blockDim.x; i < count;
                 i += blockDim.x)
                visit(owner, i);
            skipped = (skipped + count) % blockDim.x;
        }
    }

    /* Takes a slot from each of `senders` and an empty one for each of `receivers`, lets the block
     * `work`, and passes them on, with `bytes(peer)` in those that go out. */
    template <typename Bytes, typename Work>
    DEVICE bool stage(uint64_t senders, uint64_t receivers, Bytes bytes, Work work)
    {
        bool gave_up = false;
        for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
            Fifo fifo{round.route(), TRAFFIC_COLLECTIVES, peer, data_block()};
            slot_head *in = nullptr, *out = nullptr;
            while (has_bit(receivers, peer) && !gave_up && !(out = fifo.room(0)))
                gave_up = !spin.lasts(round, peer);
            while (has_bit(senders, peer) && !gave_up && !(in = fifo.arrival()))
                gave_up = !spin.lasts(round, peer);
            if (in)
                slots.in[peer] = fifo.data(0, false);
            if (out) {
                *out = {0, uint32_t(bytes(peer)), 0};
                slots.out[peer] = fifo.data(0, true);
            }
        }
        if (__syncthreads_or(gave_up))
            return false;
        work();
        __syncthreads();
        for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
            Fifo fifo{round.route(), TRAFFIC_COLLECTIVES, peer, data_block()};
            if (has_bit(receivers, peer))
                fifo.push();
            if (has_bit(senders, peer))
                fifo.pop();
        }
        return true;
    }

    DEVICE uint64_t cells_bytes(int leader) const
    {
        return uint64_t(plan.cells[leader]) * piece() * VECTOR_BYTES;
    }

    DEVICE uint32_t cell_index(int owner, uint32_t index) const
    {
        return plan.cell[owner] * piece() + index;
    }

    /* Those to whom this rank's finished piece goes through a FIFO. */
    DEVICE uint64_t result_receivers() const
    {
        if (plan.root == TO_EACH_OWNER)
            return 0;
        return plan.root == TO_EVERYBODY ? plan.leaders : bit_of(plan.root);
    }

    DEVICE void send_to_receivers(uint32_t index, Vector result) const
    {
        if (plan.root == TO_EACH_OWNER)
            store(round.rank(), index, result);
        else if (plan.root != TO_EVERYBODY)
            to(plan.root)[index] = result;
        for (int host = 0; plan.root == TO_EVERYBODY && host < plan.hosts; host++)
            to(plan.leader_by_host[host])[index] = result;
    }
};

DEVICE bool send_to_leaders(Hierarchical &p)
{
    return p.stage(
        0, p.plan.local_peers, [&](int leader) { return p.cells_bytes(leader); },
        [&] {
            p.for_each(~uint64_t(0), [&](int owner, uint32_t i) {
                p.to(p.plan.leader_here[owner])[p.cell_index(owner, i)] = p.load(owner, i);
            });
        });
}

template <typename Reducer>
DEVICE Reducer reduce_local_peers(const Hierarchical &p, int owner, uint32_t index)
{
    Reducer accumulator{};
    bool first = true;
    for (int local_peer = 0; local_peer < p.round.size(); local_peer++) {
        if (has_bit(p.plan.local_peers, local_peer)) {
            accumulator.take(p.round.launch.op, first, scales() + local_peer,
                             p.from(local_peer)[p.cell_index(owner, index)]);
            first = false;
        }
    }
    return accumulator;
}

/* Keeps a stack of finished subtrees, which merge as the digits of a binary counter carry. */
template <typename Reducer>
DEVICE Reducer reduce_hosts(const Hierarchical &p, uint32_t index)
{
    constexpr int LEVELS = 7;
    static_assert(1 << (LEVELS - 1) >= GPU_MAX_RANKS, "a level for each binary digit");
    Reducer stack[LEVELS];
    int depth = 0;
    for (int host = 0; host < p.plan.hosts; host++) {
        stack[depth++] = p.from<Reducer>(p.plan.leader_by_host[host])[index];
        bool last = host == p.plan.hosts - 1;
        for (int count = host + 1; depth > 1 && (last || count % 2 == 0); count /= 2, depth--)
            stack[depth - 2].merge(p.round.launch.op, stack[depth - 1]);
    }
    return stack[0];
}

template <typename Reducer>
DEVICE bool reduce_chunk(Hierarchical &p)
{
    static_assert(sizeof(Reducer) <= GPU_WIDEST_PARTIAL * VECTOR_BYTES, "slots are cut for that");
    int op = p.round.launch.op, self = p.round.rank(), size = p.round.size();
    auto result_bytes = [&](int) { return uint64_t(p.vectors_of(self)) * VECTOR_BYTES; };
    if (p.plan.hosts == 1)
        return p.stage(p.plan.local_peers, p.result_receivers(), result_bytes, [&] {
            p.for_each(bit_of(self), [&](int, uint32_t i) {
                p.send_to_receivers(i, reduce_local_peers<Reducer>(p, self, i).finish(op, size));
            });
        });
    return p.stage(
               p.plan.local_peers, p.plan.led_owners,
               [&](int owner) { return uint64_t(p.vectors_of(owner)) * sizeof(Reducer); },
               [&] {
                   p.for_each(p.plan.led_owners, [&](int owner, uint32_t i) {
                       p.to<Reducer>(owner)[i] = reduce_local_peers<Reducer>(p, owner, i);
                   });
               }) &&
           p.stage(p.plan.leaders, p.result_receivers(), result_bytes, [&] {
               p.for_each(bit_of(self), [&](int, uint32_t i) {
                   p.send_to_receivers(i, reduce_hosts<Reducer>(p, i).finish(op, size));
               });
           });
}

DEVICE bool deliver_results(Hierarchical &p)
{
    const uint64_t everybody = ~uint64_t(0), local_peers = p.plan.local_peers;
    auto nothing = [](int) { return uint64_t(0); };
    if (p.plan.root == p.round.rank())
        return p.stage(everybody, 0, nothing, [&] {
            p.for_each(everybody,
                       [&](int owner, uint32_t i) { p.store(owner, i, p.from(owner)[i]); });
        });
    if (p.plan.root != TO_EVERYBODY)
        return true;
    return p.stage(
               p.plan.led_owners, local_peers, [&](int) { return p.cells_bytes(p.round.rank()); },
               [&] {
                   p.for_each(p.plan.led_owners, [&](int owner, uint32_t i) {
                       Vector result = p.from(owner)[i];
                       for (int local_peer = 0; local_peer < p.round.size(); local_peer++) {
                           if (has_bit(local_peers, local_peer))
                               p.to(local_peer)[p.cell_index(owner, i)] = result;
                       }
                   });
               }) &&
           p.stage(local_peers, 0, nothing, [&] {
               p.for_each(everybody, [&](int owner, uint32_t i) {
                   p.store(owner, i, p.from(p.plan.leader_here[owner])[p.cell_index(owner, i)]);
               });
           });
}

template <typename Format>
DEVICE void hierarchical(const gpu_hierarchical_launch &plan)
{
    run_round(plan.launch, 0, [&](const Round &round) {
        Slots &slots = shared_slots();
        for (Hierarchical p{round, plan, slots, data_block(), {}}; p.chunk < plan.chunks;
             p.chunk += data_blocks()) {
            if (!send_to_leaders(p) || !reduce_chunk<Accumulator<Format, Vector, false>>(p) ||
                !deliver_results(p))
                break;
        }
    });
}
