/* One stage of a hierarchical collective: a block takes slots from some ranks and empty ones for
 * others, works on them, and passes them on. */
#pragma once

#include "gpu/kernels/hierarchical/reduce_slots.cuh"
#include "gpu/kernels/prims/copy.cuh"
#include "gpu/kernels/prims/fifo.cuh"
#include "gpu/kernels/prims/proxy_fifo.cuh"
#include "gpu/kernels/prims/slice.cuh"

/* The bytes of a stage's slots, by whether they are outgoing; then by local rank, or by host. */
struct Slots {
    char *local[2][GPU_MAX_RANKS], *host[2][GPU_MAX_COMM_RANKS];
};

DEVICE Slots &shared_slots()
{
    __shared__ Slots slots;
    return slots;
}

/* The spans of local ranks may include this one, which needs no slot. */
struct Stage {
    gpu_span from_ranks, to_ranks, from_hosts, to_hosts;
    uint32_t local_pieces; /* in a slot to a local rank */
    uint32_t width;        /* of a slot to a host, over that of its piece */
    bool scatters;         /* that is the host's piece, and not our own host's */
};

/* A block's state. All its threads hold the same. */
struct Hierarchical {
    const Round &round;
    const gpu_hierarchical_launch &plan;
    /* The chunk at hand. */
    uint64_t start;
    int layer;
    uint32_t kept[2];   /* slots that have left and entered our own host's ring */
    unsigned next_warp; /* see copy */

    DEVICE uint32_t piece_bytes() const
    {
        return plan.launch.piece_vectors * VECTOR_BYTES;
    }

    DEVICE int local_size(int host) const
    {
        return plan.first[host + 1] - plan.first[host];
    }

    DEVICE int rank_at(int host, int local_rank) const
    {
        return plan.ranks[plan.first[host] + local_rank];
    }

    /* Returns false if this block has no such chunk. */
    DEVICE bool go_to(uint64_t step)
    {
        const uint64_t chunk = step * data_blocks() + data_block();
        layer = plan.layers > 1 ? int(chunk % plan.layers) : 0;
        start = (plan.layers > 1 ? chunk / plan.layers : chunk) * piece_bytes();
        return chunk < plan.chunks;
    }

    /* The chunk's piece of a block. */
    DEVICE Slice piece_of(int block) const
    {
        Slice whole = slice_of(plan.launch, block);
        if (plan.task_count > 0) {
            const gpu_task &task = plan.tasks[block];
            whole = {plan.scatters ? task.buffer : whole.in,
                     plan.scatters ? whole.out : task.buffer, task.bytes};
        }
        if (start >= whole.bytes)
            return {};
        return {whole.in + start, whole.out + start, smaller(whole.bytes - start, piece_bytes())};
    }

    /* Of the block that this rail has for that host. */
    DEVICE Slice piece_of(int rail, int host) const
    {
        if (!plan.is_by_rank)
            return piece_of(plan.scatters ? rail * plan.hosts + host : rail);
        const int owner = layer * plan.rails + rail;
        return owner < local_size(host) ? piece_of(rank_at(host, owner)) : Slice{};
    }

    DEVICE char *next_kept_slot(bool outgoing) const
    {
        const gpu_geometry &geometry = round.geometry();
        if (!geometry.proxied) /* nothing lags, so one will do */
            return Fifo{round.route(), TRAFFIC_COLLECTIVES, round.rank(), round.rank(),
                        data_block()}
                .data(0, 0, false);
        return reinterpret_cast<char *>(&round.header(round.rank())) + geometry.staging_offset +
               size_t(data_block() * RING_SLOTS + kept[outgoing] % RING_SLOTS) *
                   rail_slot_bytes(&geometry);
    }
};

DEVICE uint32_t padded(uint64_t bytes)
{
    return uint32_t(bytes + VECTOR_BYTES - 1) / VECTOR_BYTES * VECTOR_BYTES;
}

/* One of a stage's FIFOs. */
struct StageFifo {
    bool outgoing, is_host;
    int member;

    static DEVICE int count(const Stage &stage)
    {
        return stage.from_ranks.count + stage.to_ranks.count + stage.from_hosts.count +
               stage.to_hosts.count;
    }

    static DEVICE StageFifo of(const Hierarchical &p, const Stage &stage, int index)
    {
        if (index < stage.from_ranks.count)
            return {false, false, stage.from_ranks.first + index};
        if ((index -= stage.from_ranks.count) < stage.to_ranks.count)
            return {true, false, stage.to_ranks.first + index};
        if ((index -= stage.to_ranks.count) < stage.from_hosts.count)
            return {false, true, member_of(stage.from_hosts, index, p.plan.hosts)};
        return {true, true,
                member_of(stage.to_hosts, index - stage.from_hosts.count, p.plan.hosts)};
    }

    DEVICE int peer(const Hierarchical &p) const
    {
        return is_host ? p.rank_at(member, p.plan.local_rank) : p.rank_at(p.plan.host, member);
    }

    DEVICE bool is_proxied(const Hierarchical &p) const
    {
        return is_host || p.round.geometry().is_alone;
    }

    DEVICE Fifo fifo(const Hierarchical &p) const
    {
        return {p.round.route(), TRAFFIC_COLLECTIVES, peer(p), member, data_block()};
    }

    DEVICE ProxyFifo proxy_fifo(const Hierarchical &p) const
    {
        const gpu_hierarchical_launch &plan = p.plan;
        const unsigned rail_peer =
            is_host ? rail_peer_of_host(member, plan.host)
                    : rail_peer_of_local_rank(member, plan.local_rank, plan.hosts);
        return {p.round.route(), rail_fifo_number(&p.round.geometry(), rail_peer, data_block())};
    }

    /* The slot's bytes, or null if it is not ready. */
    DEVICE char *look(const Hierarchical &p) const
    {
        if (!is_proxied(p)) {
            const Fifo near = fifo(p);
            const uint64_t number = outgoing ? near.counts().sent : near.counts().received;
            const bool is_ready =
                outgoing ? number - near.freed() < FIFO_END_SLOTS : near.arrival(number) != nullptr;
            return is_ready ? near.data(number, 0, outgoing) : nullptr;
        }
        const ProxyFifo far = proxy_fifo(p);
        if (!outgoing) {
            const proxy_head *head = far.arrival(far.counts().received);
            return head ? head->data : nullptr;
        }
        const uint64_t sent = far.counts().sent, ring = far.slots(SLOT_RING);
        return sent - far.freed() < RING_SLOTS
                   ? ProxyFifo::slot(ring, SLOT_RING, rail_slot_bytes(&p.round.geometry()), sent)
                   : nullptr;
    }

    DEVICE uint32_t bytes(const Hierarchical &p, const Stage &stage) const
    {
        if (!is_host)
            return stage.local_pieces * p.piece_bytes();
        return stage.width *
               padded(p.piece_of(p.plan.local_rank, stage.scatters ? member : p.plan.host).bytes);
    }

    DEVICE void pass_on(const Hierarchical &p, const Stage &stage) const
    {
        if (!is_proxied(p)) {
            const Fifo near = fifo(p);
            return outgoing ? near.push(near.counts().sent, {}) : near.pop(near.counts().received);
        }
        const ProxyFifo far = proxy_fifo(p);
        if (outgoing)
            far.push(far.counts().sent, {0, bytes(p, stage), uint32_t(p.round.sequence)}, SLOT_RING,
                     false);
        else
            far.pop(far.counts().received);
    }
};

/* A rank that is waited for may be waiting itself. So a stage times out a little late, and the
 * descriptors get the first chance to blame one that is absent. */
struct StageWaiter : Round {
    DEVICE uint64_t timeout() const
    {
        return launch.timeout < UINT64_MAX / 2 ? launch.timeout + launch.timeout / 16 : UINT64_MAX;
    }
};

/* Returns false if the block has given up. */
RARELY bool begin_stage(Hierarchical &p, const Stage &stage)
{
    const StageWaiter waiter{p.round};
    bool gave_up = false;
    for (int index = int(first_fifo()); index < StageFifo::count(stage) && !gave_up;
         index += int(blockDim.x)) {
        const StageFifo fifo = StageFifo::of(p, stage, index);
        const int peer = fifo.peer(p);
        char *slot = nullptr;
        if (peer == p.round.rank())
            slot = fifo.is_host ? p.next_kept_slot(fifo.outgoing) : nullptr;
        for (SpinWait spin{}; peer != p.round.rank() && !gave_up && !(slot = fifo.look(p));)
            gave_up = !spin.lasts(waiter, peer);
        (fifo.is_host ? shared_slots().host[fifo.outgoing]
                      : shared_slots().local[fifo.outgoing])[fifo.member] = slot;
    }
    return !__syncthreads_or(gave_up);
}

/* The barrier that begins the next stage comes too late for a FIFO that changes threads. */
RARELY void end_stage(Hierarchical &p, const Stage &stage)
{
    const int hosts = p.plan.hosts, host = p.plan.host;
    __syncthreads();
    for (int index = int(first_fifo()); index < StageFifo::count(stage); index += int(blockDim.x)) {
        const StageFifo fifo = StageFifo::of(p, stage, index);
        if (fifo.peer(p) != p.round.rank())
            fifo.pass_on(p, stage);
    }
    p.kept[false] += (host + hosts - stage.from_hosts.first) % hosts < stage.from_hosts.count;
    p.kept[true] += (host + hosts - stage.to_hosts.first) % hosts < stage.to_hosts.count;
    __syncthreads();
}

/* For a whole block. Each copy starts at the warp where the last one ended, so that the latencies
 * of short ones overlap. */
RARELY void copy_piece(Hierarchical &p, char *to, const char *from, uint64_t bytes)
{
    WarpGroup warp_group = WarpGroup::of_block();
    warp_group.warp = (warp_group.warp + warp_group.warps - p.next_warp) % warp_group.warps;
    p.next_warp = (p.next_warp + uint32_t(bytes) / SEGMENT_BYTES + 1) % warp_group.warps;
    copy_bytes<INWARD>(to, from, bytes, warp_group);
}
