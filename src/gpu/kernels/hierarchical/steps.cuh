/* Hierarchical collectives. Each block of the message belongs to a rail, and crosses the network
 * only between that rail's ranks, one on each host. A chunk is one piece of every block, and the
 * channels take chunks in turn. For each chunk:
 *
 *   1. A host's contributors send each piece to its rail's rank there,
 *   2. who reduces them in rank order, or just passes them on, to its counterparts.
 *   3. If the message crosses twice, each finishes its own host's block, and sends that too.
 *   4. Each reduces what has come as a tree, or just passes it on, to its host's recipients,
 *   5. who copy it out.
 *
 * A channel does each phase that follows a crossing `lag` chunks behind the one before, so that so
 * many are on the network. All ranks keep to that order, and so each FIFO has one. */
#pragma once

#include "gpu/kernels/hierarchical/stage.cuh"

DEVICE gpu_span span_of(int first, int count)
{
    return {uint16_t(first), uint16_t(count)};
}

/* The local ranks of that party, for this rank's rail. */
DEVICE gpu_span ranks_of(const Hierarchical &p, int party)
{
    const int owner = p.layer * p.plan.rails + p.plan.local_rank, all = p.local_size(p.plan.host);
    if (party == PARTY_OWNER)
        return span_of(owner, owner < all);
    return party == PARTY_ROOT ? p.plan.root : span_of(0, all);
}

/* The rails for which this rank is of that party; none if that is only its own. */
DEVICE gpu_span rails_of(const Hierarchical &p, int party)
{
    const gpu_hierarchical_launch &plan = p.plan;
    gpu_span rails = span_of(0, plan.rails);
    if (party == PARTY_OWNER)
        rails = span_of(plan.local_rank % plan.rails, plan.local_rank / plan.rails == p.layer);
    else if (party == PARTY_ROOT && (plan.root.count == 0 || plan.root.first != plan.local_rank))
        rails.count = 0;
    return rails.count == 1 && rails.first == plan.local_rank ? gpu_span{} : rails;
}

/* Piece `index` of the local ranks' slots; and the hosts' whole slots. */

DEVICE Places local_places(const Hierarchical &p, gpu_span ranks, bool outgoing, int index,
                           const char *own)
{
    return {shared_slots().local[outgoing],
            ranks,
            GPU_MAX_RANKS,
            index * p.piece_bytes(),
            p.plan.local_rank,
            own};
}

DEVICE Places host_places(const Hierarchical &p, gpu_span hosts, bool outgoing)
{
    return {shared_slots().host[outgoing], hosts, p.plan.hosts, 0, -1, nullptr};
}

DEVICE void reduce_to(const Hierarchical &p, Places targets, Places sources, uint64_t bytes,
                      bool of_hosts)
{
    const gpu_hierarchical_launch &plan = p.plan;
    reduce_slots(uint8_t(plan.launch.call >> 8),
                 {sources, targets, plan.ranks + (of_hosts ? 0 : plan.first[plan.host]),
                  uint32_t(bytes), plan.launch.op, p.round.size(), of_hosts,
                  of_hosts && plan.sends_partials, !of_hosts && plan.sends_partials});
}

/* Phase 1 if `outgoing`, and else phase 5, for the blocks of these hosts. */
DEVICE bool meet_rails(Hierarchical &p, gpu_span blocks, bool outgoing)
{
    const gpu_span rails = rails_of(p, outgoing ? p.plan.contributors : p.plan.recipients);
    Stage stage{};
    (outgoing ? stage.to_ranks : stage.from_ranks) = rails;
    stage.local_pieces = blocks.count;
    if (rails.count == 0)
        return true;
    if (!begin_stage(p, stage))
        return false;
    for (int rail = rails.first; rail < rails.first + rails.count; rail++) {
        for (int i = 0; i < blocks.count && rail != p.plan.local_rank; i++) {
            const Slice piece = p.piece_of(rail, blocks.first + i);
            char *slot = shared_slots().local[outgoing][rail] + i * p.piece_bytes();
            copy_piece(p, outgoing ? slot : piece.out, outgoing ? piece.in : slot, piece.bytes);
        }
    }
    end_stage(p, stage);
    return true;
}

/* Phase 2. Hosts of one rank send elements, and an all-to-all sends its pieces side by side. */
DEVICE bool send_to_hosts(Hierarchical &p, gpu_span blocks)
{
    const gpu_hierarchical_launch &plan = p.plan;
    Stage stage{};
    stage.from_ranks = ranks_of(p, plan.contributors);
    stage.to_hosts = plan.scatters ? blocks : plan.receivers;
    stage.width = plan.width;
    stage.scatters = plan.scatters;
    if (!begin_stage(p, stage))
        return false;
    for (int i = 0; i < blocks.count; i++) {
        const Slice piece = p.piece_of(plan.local_rank, blocks.first + i);
        const Places sources = local_places(p, stage.from_ranks, false, i, piece.in);
        const Places targets =
            host_places(p, plan.scatters ? span_of(blocks.first + i, 1) : plan.receivers, true);
        if (plan.sends_partials || plan.hosts == 1) {
            reduce_to(p, targets, sources, piece.bytes, false);
            continue;
        }
        for (int target = 0; target < targets.span.count; target++) {
            for (int source = 0; source < sources.span.count; source++)
                copy_piece(p, targets.at(target) + source * padded(piece.bytes), sources.at(source),
                           piece.bytes);
        }
    }
    end_stage(p, stage);
    return true;
}

/* Phase 3. */
DEVICE bool finish_own_block(Hierarchical &p)
{
    Stage stage{};
    stage.from_hosts = span_of(0, p.plan.hosts);
    stage.to_hosts = p.plan.receivers;
    stage.width = 1;
    if (!begin_stage(p, stage))
        return false;
    reduce_to(p, host_places(p, stage.to_hosts, true), host_places(p, stage.from_hosts, false),
              p.piece_of(p.plan.local_rank, p.plan.host).bytes, true);
    end_stage(p, stage);
    return true;
}

/* The end of an all-to-all. */
DEVICE void unpack_hosts(Hierarchical &p)
{
    for (int host = 0; host < p.plan.hosts; host++) {
        for (int local_rank = 0; local_rank < p.plan.width; local_rank++) {
            const Slice piece = p.piece_of(p.rank_at(host, local_rank));
            copy_piece(p, piece.out,
                       shared_slots().host[false][host] + local_rank * padded(piece.bytes),
                       piece.bytes);
        }
    }
}

/* The hosts' slots are read once, as they may be across the PCIe bus. If there are several
 * recipients, this rank is one of them, and the others get a copy of its output. */
DEVICE void hand_out(Hierarchical &p, const Stage &stage, gpu_span blocks)
{
    const int own = p.plan.local_rank;
    const gpu_span ranks = stage.to_ranks, first = ranks.count > 1 ? span_of(own, 1) : ranks;
    for (int i = 0; i < blocks.count; i++) {
        const Slice piece = p.piece_of(own, blocks.first + i);
        copy_piece(p, local_places(p, first, true, i, piece.out).at(0),
                   host_places(p, stage.from_hosts, false).at(i), piece.bytes);
    }
    __syncthreads();
    for (int i = 0; i < blocks.count; i++) {
        const Slice piece = p.piece_of(own, blocks.first + i);
        for (int rank = 0; rank < ranks.count && ranks.count > 1; rank++) {
            if (rank != own)
                copy_piece(p, local_places(p, ranks, true, i, nullptr).at(rank), piece.out,
                           piece.bytes);
        }
        if (stage.to_hosts.count > 0)
            copy_piece(p, host_places(p, stage.to_hosts, true).at(0), piece.out, piece.bytes);
    }
}

/* Phase 4. */
DEVICE bool receive_from_hosts(Hierarchical &p, gpu_span blocks)
{
    const gpu_hierarchical_launch &plan = p.plan;
    Stage stage{};
    stage.from_hosts = plan.gathers ? blocks : plan.senders;
    stage.to_ranks = ranks_of(p, plan.recipients);
    stage.to_hosts = plan.next;
    stage.local_pieces = blocks.count;
    stage.width = 1;
    if (!begin_stage(p, stage))
        return false;
    if (plan.scatters && !plan.reduces) {
        unpack_hosts(p);
    } else if (plan.reduces && !plan.gathers && plan.hosts > 1) {
        const Slice piece = p.piece_of(plan.local_rank, plan.host);
        reduce_to(p, local_places(p, stage.to_ranks, true, 0, piece.out),
                  host_places(p, stage.from_hosts, false), piece.bytes, true);
    } else if (stage.to_ranks.count > 0) {
        hand_out(p, stage, blocks);
    }
    end_stage(p, stage);
    return true;
}

/* Phases 1 and 2 if `outgoing`, and else 4 and 5. A rail has a block for every host or only for
 * this one, and a local slot takes as many of them as it can. */
DEVICE bool cross_host(Hierarchical &p, bool outgoing)
{
    const gpu_hierarchical_launch &plan = p.plan;
    const bool has_all = outgoing ? plan.scatters : plan.gathers;
    const bool is_on_rail = plan.local_rank < plan.rails;
    if ((outgoing ? plan.receivers : plan.senders).count == 0)
        return true;
    const int end = has_all ? plan.hosts : plan.host + 1;
    for (int first = has_all ? 0 : plan.host; first < end; first += plan.slot_pieces) {
        const gpu_span blocks = span_of(first, int(smaller(plan.slot_pieces, end - first)));
        if ((!outgoing && is_on_rail && !receive_from_hosts(p, blocks)) ||
            !meet_rails(p, blocks, outgoing) ||
            (outgoing && is_on_rail && !send_to_hosts(p, blocks)))
            return false;
    }
    return true;
}

DEVICE void run_steps(Hierarchical p)
{
    const gpu_hierarchical_launch &plan = p.plan;
    const bool crosses_twice = plan.scatters && plan.gathers;
    const uint64_t last_lag = crosses_twice ? 2 * plan.lag : plan.lag;
    const uint64_t steps = (plan.chunks - data_block() + data_blocks() - 1) / data_blocks();
    for (uint64_t step = 0; step < steps + last_lag; step++) {
        if (p.go_to(step) && !cross_host(p, true))
            return;
        if (crosses_twice && plan.local_rank < plan.rails && step >= plan.lag &&
            p.go_to(step - plan.lag) && !finish_own_block(p))
            return;
        if (step >= last_lag && p.go_to(step - last_lag) && !cross_host(p, false))
            return;
    }
}

DEVICE void hierarchical(const gpu_hierarchical_launch &plan)
{
    const bool has_receives = plan.task_count > 0 && plan.gathers;
    run_round<ALL_HOSTS>(
        plan.launch, 0,
        [&](const Round &round) {
            run_steps({round, plan, 0, 0, {}, 0});
        },
        has_receives ? Receives{plan.tasks, plan.task_count} : Receives{});
}
