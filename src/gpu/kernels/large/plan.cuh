/* Where a block of a large collective finds its data and leaves it. The control warp works that out
 * once, in shared memory, as each instruction before the first load adds to the collective's time.
 */
#pragma once

#include "gpu/kernels/large/reduce_ranks.cuh"
#include "gpu/kernels/large/zero_copy.cuh"
#include "gpu/kernels/prims/slice.cuh"

struct Plan {
    uint64_t steps_before; /* this collective */
    uint64_t slice_bytes;
    uint32_t piece_bytes, first_cells; /* the latter is the offset of the first step's set */
    BufferAccess access;
    bool has_two_hops, writes_for_peers;
    Copies pushes;     /* a sender's, to the owners' cells */
    Operands operands; /* an owner's */
    Copies pulls; /* a receiver's, of the owners' results; or an owner's, if it only moves data */
    uint64_t output_places[GPU_MAX_RANKS];

    template <typename Format>
    static DEVICE bool only_moves(const gpu_launch &launch)
    {
        return IS_COPY<Format> && !launch.roles.receivers;
    }

    /* An all-gather's sender fills one cell of its own, which all read. */
    static DEVICE bool shares_one_cell(const gpu_launch &launch)
    {
        return kind_of(launch) == KIND_ALLGATHER;
    }

    /* A root that is no owner leaves no gap among the slices. */
    static DEVICE int slice_owned_by(const gpu_launch &launch, int owner)
    {
        return owner - ((~launch.roles.owners & (bit_of(owner) - 1)) != 0);
    }

    /* Of the first set. */
    static DEVICE char *cell(const Round &round, int holder, int sender)
    {
        const gpu_geometry &geometry = round.geometry();
        const uint32_t index = data_block() * round.size() + sender;
        return reinterpret_cast<char *>(&round.header(holder)) +
               (geometry.staging_offset + index * geometry.cell_vectors * VECTOR_BYTES);
    }

    static DEVICE uint32_t set_bytes(const gpu_geometry &geometry)
    {
        return geometry.blocks * geometry.size * geometry.cell_vectors * VECTOR_BYTES;
    }

    DEVICE void describe_pushes(const Round &round)
    {
        const gpu_launch &launch = round.launch;
        const uint64_t self = bit_of(round.rank());
        const uint64_t owners = shares_one_cell(launch) ? self : launch.roles.owners & ~self;
        pushes.describe(round, is_among(launch, launch.roles.senders) ? owners : 0, [&](int owner) {
            const Slice slice = slice_of(launch, slice_owned_by(launch, owner));
            return Copy{cell(round, owner, round.rank()), slice.in, slice.bytes, false};
        });
    }

    /* With nothing pushed, an owner's result may fill all of its block's cells. */
    DEVICE char *result_cell(const Round &round, int owner) const
    {
        return cell(round, owner, access == STAGED ? owner : 0);
    }

    /* A broadcast's root has it all in its input. */
    template <typename Format>
    DEVICE void describe_results(const Round &round)
    {
        const gpu_launch &launch = round.launch;
        const bool has_all = IS_COPY<Format> && is_among(launch, launch.roles.senders);
        const bool receives =
            is_among(launch, launch.roles.receivers) && !(has_all && launch.in == launch.out);
        const uint64_t owners = launch.roles.owners & ~bit_of(round.rank());
        pulls.describe(round, receives ? owners : 0, [&](int owner) {
            const Slice slice = slice_of(launch, slice_owned_by(launch, owner));
            return Copy{slice.out, has_all ? slice.in : result_cell(round, owner), slice.bytes,
                        !has_all};
        });
    }

    /* As if each sender's input were ours. */
    DEVICE void describe_moves(const Round &round, uint64_t senders)
    {
        const gpu_launch &launch = round.launch;
        const char *own = slice_of(launch, round.rank()).in;
        pulls.describe(round, senders, [&](int sender) {
            char *to = slice_of(launch, sender).out;
            return Copy{to, own, sender == round.rank() && to == own ? 0 : launch.slice_bytes,
                        false};
        });
    }

    DEVICE void plan_moves(const Round &round)
    {
        const gpu_launch &launch = round.launch;
        const uint64_t senders = is_among(launch, launch.roles.owners) ? launch.roles.senders : 0;
        const uint64_t peers = senders & ~bit_of(round.rank());
        describe_moves(round, senders);
        const BufferAccess found =
            !launch.offers ? STAGED
                           : find_buffers(round, [&](int rank, const char *input, uint64_t) {
                                 if (has_bit(peers, rank))
                                     pulls.of(round, senders, rank).from =
                                         input + round.rank() * launch.in_stride;
                             });
        settle(round, found);
        if (found != STAGED)
            return;
        for_lanes_ranks(round, [&](int rank) {
            if (!has_bit(peers, rank))
                return;
            Copy &copy = pulls.of(round, senders, rank);
            copy.from = cell(round, shares_one_cell(launch) ? rank : round.rank(), rank);
            copy.is_from_cell = true;
        });
    }

    /* The vectors are those of our output, unless a cell takes the result too. */
    template <typename Format>
    DEVICE void plan_reduction(const Round &round)
    {
        const gpu_launch &launch = round.launch;
        const int self = round.rank();
        Slice own = slice_of(launch, slice_owned_by(launch, self));
        const BufferAccess found =
            !launch.offers ? STAGED
                           : find_buffers(round, [&](int rank, const char *input, uint64_t output) {
                                 if (has_bit(launch.roles.senders, rank))
                                     operands.sources[IS_COPY<Format> ? 0 : rank] = input;
                                 output_places[rank] = output;
                             });
        const bool two_hops = settle(round, found), to_all = found == WRITES_OUTPUTS;
        if (found == READS_WHOLE_INPUTS)
            own = {launch.in, launch.out, launch.bytes};
        const uint32_t head = two_hops ? 0 : -reinterpret_cast<uintptr_t>(own.out) % VECTOR_BYTES;
        const bool keeps = keeps_result(launch);
        auto skew = [&](const char *start) {
            return uint32_t(reinterpret_cast<uintptr_t>(start) + head) % VECTOR_BYTES;
        };
        uint32_t skews = 0; /* the sources', and above them the targets' */
        for_lanes_ranks(round, [&](int rank) {
            const char *&source = operands.sources[IS_COPY<Format> ? 0 : rank];
            if (has_bit(launch.roles.senders, rank)) {
                source = found != STAGED ? source + (own.in - launch.in)
                         : rank == self  ? own.in
                                         : cell(round, self, rank);
                skews |= skew(source);
            }
            char *target = own.out;
            if (to_all)
                target = locate(offer_of(launch).out, rank, output_places[rank]) +
                         (own.out - launch.out);
            operands.targets[rank] = target;
            skews |= keeps ? skew(target) * VECTOR_BYTES : 0;
        });
        skews = or_over_warp(skews);
        const bool has_vectors =
            launch.op == GYRE_SUM && skews < (Format::IS_COMMON ? VECTOR_BYTES : 1);
        operands.bytes = is_among(launch, launch.roles.owners) ? own.bytes : 0;
        operands.head = has_vectors ? head : 0;
        operands.has_vectors = has_vectors;
        operands.is_misaligned = skews != 0;
        operands.source_count = IS_COPY<Format> ? 1 : round.size();
        operands.target_count = to_all ? round.size() : keeps;
        operands.uncelled = found != STAGED ? -1 : IS_COPY<Format> ? GPU_MAX_RANKS : self;
        operands.kept = two_hops ? cell(round, self, found == STAGED ? self : 0) : nullptr;
    }

    /* Says whether there are two hops. */
    DEVICE bool settle(const Round &round, BufferAccess found)
    {
        const gpu_launch &launch = round.launch;
        const bool two_hops = launch.roles.receivers && (found == STAGED || found == READS_INPUTS);
        const uint32_t wholes = found == READS_WHOLE_INPUTS ? 2 : 1;
        access = found;
        has_two_hops = two_hops;
        writes_for_peers = found == WRITES_OUTPUTS ||
                           (two_hops && is_among(launch, launch.roles.owners)) ||
                           (found == STAGED && is_among(launch, launch.roles.senders));
        slice_bytes = found == NO_ACCESS            ? 0
                      : found == READS_WHOLE_INPUTS ? launch.bytes
                                                    : launch.slice_bytes;
        piece_bytes = VECTOR_BYTES * (found == STAGED ? launch.piece_vectors
                                      : two_hops      ? offer_of(launch).piece_vectors
                                                      : wholes * offer_of(launch).block_vectors);
        return two_hops;
    }

    /* All that the first step needs. */
    template <typename Format>
    DEVICE void open(const Round &round)
    {
        const uint64_t ended = steps_ended(round);
        if (only_moves<Format>(round.launch))
            plan_moves(round);
        else
            plan_reduction<Format>(round);
        steps_before = ended;
        first_cells = uint32_t(ended % CELL_SETS) * set_bytes(round.geometry());
        __syncwarp();
        if (access == STAGED)
            describe_pushes(round);
    }
};
