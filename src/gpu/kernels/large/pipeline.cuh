/* The kernel of all large collectives within one P2P domain. A block works with the same block of
 * every peer, on a chunk at a time: one piece of every slice. A step has an early half, a wait for
 * the peers to have ended their last step, and a late half. In step k of an all-reduce:
 *
 *          staged                                    zero copy
 *   early  push chunk k to its owners' cells         reduce our piece of chunk k, from the inputs
 *   late   reduce our piece of chunk k-1, and        pull the others' pieces of chunk k-1
 *          pull the others' pieces of chunk k-2
 *
 * An owner leaves its result in a cell of its own. The other collectives leave parts of that out; a
 * broadcast is an all-reduce with one sender. A step writes one set of cells and reads the set
 * before. It writes before it waits, so there are three sets. */
#pragma once

#include "gpu/kernels/large/one_step.cuh"

/* A block's place in the pipeline. */
struct Step {
    uint32_t number;
    uint32_t cells; /* the offset of the set that it writes */
    uint64_t
        offset; /* of its chunk; those before the first wrap round, and so lie beyond the end */

    /* Of the chunk so many steps ago, and of the cells that the last step wrote. */
    DEVICE Offsets back(const Round &round, const Plan &plan, uint32_t steps) const
    {
        const uint32_t set = Plan::set_bytes(round.geometry());
        return {offset - uint64_t(steps * data_blocks()) * plan.piece_bytes,
                (cells > 0 ? cells : CELL_SETS * set) - set};
    }

    DEVICE Step next(const Round &round, const Plan &plan) const
    {
        const uint32_t set = Plan::set_bytes(round.geometry());
        return {number + 1, cells + set < CELL_SETS * set ? cells + set : 0,
                offset + uint64_t(data_blocks()) * plan.piece_bytes};
    }
};

template <typename Format>
DEVICE void work_half(const Round &round, const Plan &plan, const Step &step, bool is_late)
{
    const bool staged = plan.access == STAGED;
    const bool only_moves = Plan::only_moves<Format>(round.launch);
    const Offsets taken = step.back(round, plan, is_late);
    const bool takes = is_late == staged && taken.in_slice < plan.slice_bytes;
    if (takes && !only_moves)
        reduce_piece<Format>({plan.operands, taken, step.cells}, plan.piece_bytes, round.launch.op);
    if (workers().is_idle())
        return;
    if (!is_late && staged && step.offset < plan.slice_bytes)
        copy_pieces<INWARD>(plan.pushes, {step.offset, step.cells}, plan.piece_bytes);
    if (only_moves && takes && !staged)
        return copy_pieces<THROUGH>(plan.pulls, taken, plan.piece_bytes);
    const Offsets pulled = only_moves || !staged ? taken : step.back(round, plan, 2);
    if (is_late && (only_moves ? staged : plan.has_two_hops) && pulled.in_slice < plan.slice_bytes)
        copy_pieces<OUTWARD>(plan.pulls, pulled, plan.piece_bytes);
}

/* What we have read of a peer's input counts only if it has not given up since. That also goes for
 * what an owner has read for us, so then we ask once the owners have ended. */
DEVICE bool checks_after_owners(const Plan &plan)
{
    return plan.access == WRITES_OUTPUTS || (plan.access == READS_INPUTS && plan.has_two_hops);
}

template <typename Format>
DEVICE void run_pipeline(const Round &round, Plan &plan)
{
    if (round.launch.offers && threadIdx.x < WARP)
        send_fingerprints(round);
    if constexpr (Format::IS_COMMON) {
        if (round.launch.offers && offer_of(round.launch).has_one_step &&
            sum_in_one_step<Format>(round, plan))
            return;
    }
    if (is_control_warp())
        plan.open<Format>(round);
    __syncthreads();
    Step step{0, plan.first_cells, uint64_t(data_block()) * plan.piece_bytes};
    if (step.offset >= plan.slice_bytes)
        return;
    if (is_control_warp() && (plan.access == READS_INPUTS || plan.access == READS_WHOLE_INPUTS))
        check_mappings(round);
    if (is_control_warp() && plan.has_two_hops)
        plan.describe_results<Format>(round);
#pragma unroll 1
    for (bool is_late = false;;) {
        const uint32_t lag = plan.access == STAGED && plan.has_two_hops;
        const bool is_last =
            step.number > lag && step.back(round, plan, lag).in_slice >= plan.slice_bytes;
        work_half<Format>(round, plan, step, is_late);
        if (is_late && is_last) {
            if (is_control_warp() && checks_after_owners(plan))
                all_stood_by(round);
            return;
        }
        if (!is_late && step.number > 0) {
            const bool checks = is_last && plan.access != STAGED && !checks_after_owners(plan);
            if (!await_twins(round, plan.steps_before + step.number, checks))
                return;
            is_late = true;
            continue;
        }
        __syncthreads();
        step = step.next(round, plan);
        if (is_control_warp())
            announce_steps(round, plan.steps_before + step.number, plan.writes_for_peers);
        is_late = false;
    }
}

DEVICE Plan &shared_plan()
{
    __shared__ Plan plan;
    return plan;
}

template <typename Format>
DEVICE void run_large(const gpu_large_launch &arguments)
{
    run_round(arguments.launch, 0,
              [&](const Round &round) { run_pipeline<Format>(round, shared_plan()); });
}
