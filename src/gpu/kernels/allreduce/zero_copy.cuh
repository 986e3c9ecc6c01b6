/* The all-reduce between buffers from gyre_alloc: each rank reduces one slice straight from all the
 * inputs into all the outputs. Ranks use this algorithm only if every one of them can. */
#pragma once

#include "gpu/kernels/allreduce/staged.cuh"

/* Where our slice of `owner`'s buffer is, or null if that is not in the same allocation as ours. */
DEVICE char *locate(const Round &round, const gpu_open_buffer &ours, int owner, uint64_t place)
{
    bool same_allocation = place >> OPEN_SERIAL_SHIFT == ours.place >> OPEN_SERIAL_SHIFT;
    uint64_t offset =
        place % (uint64_t(1) << OPEN_SERIAL_SHIFT) + round.rank() * round.launch.slice_bytes;
    return same_allocation ? ours.window + owner * ours.stride + offset : nullptr;
}

enum Way {
    STAGED,
    DIRECT,
    DIRECT_BUT_RAGGED,
    /* A descriptor is late or differs, so the round fails; no flag may pass for our part in it. */
    NO_WAY
};

/* A rank's descriptor also says that its stream has reached the call, and so that its input is
 * ready. */
DEVICE Way find_buffers(const Round &round, Operands &operands)
{
    const gpu_launch &launch = round.launch;
    SpinWait spin{};
    bool failed = false, closed = false, ragged = false;
    for (int rank = threadIdx.x; rank < round.size() && !failed; rank += blockDim.x) {
        uint64_t words[OP_DESC_WORDS] = {};
        failed = !await_desc(round, spin, rank, WORD_COUNT, words) ||
                 words[WORD_COUNT] != launch.count || words[WORD_CALL] != launch.call;
        operands.sources[rank] = locate(round, launch.open_in, rank, words[WORD_IN]);
        operands.targets[rank] = locate(round, launch.open_out, rank, words[WORD_OUT]);
        closed |= !operands.sources[rank] || !operands.targets[rank];
        ragged |= (words[WORD_IN] | words[WORD_OUT]) % VECTOR_BYTES != 0;
        (void)load_acquire(&round.desc_from(rank).words[WORD_COUNT].low); /* before its data */
    }
    if (__syncthreads_or(failed))
        return NO_WAY;
    if (__syncthreads_or(closed))
        return STAGED;
    return __syncthreads_or(ragged) ? DIRECT_BUT_RAGGED : DIRECT;
}

/* An owner that gave up has its buffers back: we must not write to them, and what we read may not
 * have been its input. Its host is about to tell ours. */
DEVICE bool owners_stood_by(const Round &round, SpinWait &spin)
{
    __syncthreads();
    bool spoilt = false;
    for (int rank = threadIdx.x; rank < round.size() && !spoilt; rank += blockDim.x) {
        spoilt = load_acquire(&round.header(rank).gave_up.value);
        while (spoilt && spin.lasts(round, rank))
            continue;
    }
    return !__syncthreads_or(spoilt);
}

template <typename Format>
DEVICE void reduce_directly(const Round &round, const Operands &operands, Way way)
{
    Steps steps = Steps::resume(round);
    if (way == NO_WAY || !owners_stood_by(round, steps.spin))
        return;
    reduce_stretch<Format>({&operands, round.size(), round.size(), nullptr,
                            slice_of(round.launch, round.rank()).bytes,
                            WarpGroup::of_block().across(data_block(), data_blocks()), false},
                           round.launch.op, way == DIRECT);
    if (!owners_stood_by(round, steps.spin))
        return;
    steps.end_one();
    steps.await_peers();
}

template <typename Format>
DEVICE void reduce_large(const gpu_launch &launch)
{
    run_round(launch, 0, [&](const Round &round) {
        Operands &operands = shared_operands();
        Way way = launch.open_in.place ? find_buffers(round, operands) : STAGED;
        if (way == STAGED)
            reduce_chunks<Format>(round, operands);
        else
            reduce_directly<Format>(round, operands, way);
    });
}
