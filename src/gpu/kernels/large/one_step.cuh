/* The commonest large all-reduce at its quickest: a sum of aligned buffers that the peers have
 * mapped, of one chunk. It does just what the pipeline would, so each block may choose for itself,
 * but it knows all except the peers' addresses before their descriptors come. */
#pragma once

#include "gpu/kernels/large/mapping_check.cuh"

/* A Reduction whose operands are those of the piece. */
struct OnlyPiece {
    static constexpr uint32_t kept_offset = 0;

    const Operands &operands;
    int sources;
    char *out;

    DEVICE int source_count() const
    {
        return sources;
    }

    static DEVICE int target_count()
    {
        return 1;
    }

    DEVICE const char *source(int rank) const
    {
        return operands.sources[rank];
    }

    DEVICE char *target(int /*index*/) const
    {
        return out;
    }

    DEVICE void keep(uint32_t at, Vector result) const
    {
        Reduction{operands, {}, 0}.keep(at, result);
    }
};

/* For the control warp: whether all inputs are as ours is. The piece begins `start` bytes in. */
DEVICE bool find_inputs(const Round &round, Operands &operands, uint32_t start, bool takes_whole)
{
    bool alike = true;
    for_lanes_ranks(round, [&](int rank) {
        uint64_t in = 0, out = 0;
        alike = alike && acquire_desc(round, rank, in, out);
        alike &= (in != 0) & !(in & (OPEN_ALLOCATED | (VECTOR_BYTES - 1))) &
                 (!takes_whole | !!(out & OUT_OF_PLACE));
        operands.sources[rank] = reinterpret_cast<const char *>(in + start);
    });
    return alike;
}

/* False says that it has done nothing. */
template <typename Format>
DEVICE bool sum_in_one_step(const Round &round, Plan &plan)
{
    const gpu_launch &launch = round.launch;
    const gpu_offer &offer = offer_of(launch);
    const bool takes_whole = round.size() == 2 && offer.is_out_of_place;
    const uint32_t piece =
        VECTOR_BYTES * (takes_whole ? 2 * offer.block_vectors : offer.piece_vectors);
    const uint32_t slice = uint32_t(takes_whole ? launch.bytes : launch.slice_bytes);
    const uint32_t offset = data_block() * piece;
    const uint32_t start = (takes_whole ? 0 : round.rank() * slice) + offset;
    const int rest = int(launch.bytes) - int(start), in_slice = int(slice - offset);
    const int bytes = rest < in_slice         ? rest < int(piece) ? rest : int(piece)
                              : in_slice < int(piece) ? in_slice
                                              : int(piece);
    const uint32_t body = bytes > 0 ? bytes & -VECTOR_BYTES : 0;
    Operands &operands = plan.operands;
    bool alike = true;
    if (is_control_warp()) {
        const uint64_t ended = steps_ended(round);
        const uint32_t cells = uint32_t(ended % CELL_SETS) * Plan::set_bytes(round.geometry());
        plan.steps_before = ended;
        plan.first_cells = cells;
        operands.kept = takes_whole ? nullptr : Plan::cell(round, round.rank(), 0) + cells;
        alike = find_inputs(round, operands, start, takes_whole);
    }
    if (workers().warp == workers().warps / 2 && !takes_whole) { /* which has time to spare */
        plan.access = READS_INPUTS;
        plan.describe_results<Format>(round);
    }
    if (__syncthreads_or(!alike))
        return false;
    if (in_slice <= 0)
        return true;

    const OnlyPiece only_piece{operands, round.size(), launch.out + start};
    if (!workers().is_idle())
        sum_aligned<Format>(only_piece, 0, body);
    if (is_control_warp())
        check_mappings(round, [&](int sender) { return operands.sources[sender] - start; });
    if (is_control_warp() && int(body) < bytes)
        sum_elements<Format>(only_piece, body, bytes);
    __syncthreads();

    if (is_control_warp())
        announce_steps(round, plan.steps_before + 1, !takes_whole);
    if (!await_twins(round, plan.steps_before + 1, takes_whole) || takes_whole)
        return true;
    if (!workers().is_idle())
        copy_pieces<OUTWARD>(plan.pulls, {offset, plan.first_cells}, piece);
    if (is_control_warp())
        all_stood_by(round);
    return true;
}
