/* What kernels leave for the recorder; base/kernel_abi.h says why there are two rings. */
#pragma once

#include "gpu/kernels/patience.cuh"

struct Notebook {
    static constexpr uint64_t LONGEST_UNSPILLED = 10000000; /* nanoseconds */

    const gpu_route &route;
    gpu_lane lane;

    DEVICE gpu_notebook &book() const
    {
        return header_of(route, route.geometry.rank).notebooks[lane];
    }

    DEVICE packet *word(uint64_t number, unsigned which) const
    {
        return &book().notes[number % GPU_NOTES].words[which];
    }

    DEVICE void write(uint64_t number, note_word which, uint64_t data) const
    {
        store_packet(word(number, which),
                     {number << 32 | uint32_t(data), number << 32 | data >> 32});
    }

    /* All but its end. */
    DEVICE void begin(uint64_t number, uint64_t call, uint64_t in, uint64_t out, uint64_t tag,
                      const gpu_label &label, uint64_t started) const
    {
        write(number, NOTE_CALL, call);
        write(number, NOTE_IN, in);
        write(number, NOTE_OUT, out);
        write(number, NOTE_TAG, tag);
        write(number, NOTE_GROUP, label.group);
        write(number, NOTE_SUBMITTED, label.submitted);
        write(number, NOTE_STARTED, started);
    }

    /* Whether to spill the notes up to `last`. The ranks' batches end together, so that they all
     * lose the time in the same collective. */
    DEVICE static bool is_due(packet spilled, uint64_t last, uint64_t now)
    {
        return last > spilled.low && (last / SPILL_BATCH != spilled.low / SPILL_BATCH ||
                                      now - spilled.high >= LONGEST_UNSPILLED);
    }

    DEVICE void announce(uint64_t last, bool whole) const
    {
        packet spill{last, nanoseconds()};
        store_packet(&route.signals->spills[lane], spill);
        if (whole)
            store_packet(&book().spilled, spill);
    }
};

/* One thread's share of copying the notes after `spilled`, up to `last`, to the host. Returns false
 * if one of them is not written yet. Copying a note twice does no harm. */
RARELY bool copy_notes(Notebook notebook, uint64_t spilled, uint64_t last, unsigned thread,
                       unsigned threads)
{
    constexpr unsigned AT_ONCE = 4; /* so that the loads overlap */
    const gpu_signals &signals = *notebook.route.signals;
    uint64_t size = signals.logbook_notes;
    gpu_note *logbook = signals.logbook + notebook.lane * size;
    uint64_t first = (spilled + GPU_NOTES < last ? last - GPU_NOTES : spilled) + 1;
    unsigned count = last >= first ? unsigned(last + 1 - first) * NOTE_WORDS : 0;
    bool whole = true;
#pragma unroll 1
    for (unsigned start = thread; start < count; start += AT_ONCE * threads) {
        packet words[AT_ONCE];
#pragma unroll
        for (unsigned i = 0, at = start; i < AT_ONCE; i++, at += threads)
            words[i] = load_packet(notebook.word(first + at / NOTE_WORDS, at % NOTE_WORDS));
#pragma unroll
        for (unsigned i = 0, at = start; i < AT_ONCE; i++, at += threads) {
            uint64_t number = first + at / NOTE_WORDS;
            bool written =
                words[i].low >> 32 == uint32_t(number) && words[i].high >> 32 == uint32_t(number);
            if (at < count && written)
                store_packet(&logbook[number & (size - 1)].words[at % NOTE_WORDS], words[i]);
            whole &= at >= count || written;
        }
    }
    return whole;
}

/* For a whole block. */
RARELY void spill_notes(Notebook notebook, uint64_t last)
{
    __shared__ uint64_t spilled;
    if (threadIdx.x == 0)
        spilled = load_packet(&notebook.book().spilled).low;
    __syncthreads();
    bool whole = !__syncthreads_or(!copy_notes(notebook, spilled, last, threadIdx.x, blockDim.x));
    if (threadIdx.x == 0)
        notebook.announce(last, whole);
}

/* For a thread that has waited long, and may never end: what came before must not be lost. */
RARELY void spill_notes_alone(const gpu_route &route, gpu_lane lane, uint64_t last)
{
    Notebook notebook{route, lane};
    uint64_t spilled = load_packet(&notebook.book().spilled).low;
    if (spilled < last)
        notebook.announce(last, copy_notes(notebook, spilled, last, 0, 1));
}

/* For one block, when its messages are over. `length_of(index)` is a task's length plus one, or 0
 * if it did not end, as some have if the block `failed`. Only thread 0's `started` counts. */
template <typename LengthOf>
DEVICE void note_messages(const gpu_message_launch &launch, uint64_t started, bool failed,
                          LengthOf length_of)
{
    __shared__ uint64_t before, from, until;
    for (uint32_t first = 0, end = 0; first < launch.task_count; first = end) {
        while (end < launch.task_count && launch.tasks[end].route == launch.tasks[first].route)
            end++;
        Notebook notebook{launch.routes[launch.tasks[first].route], LANE_MESSAGES};
        if (failed && __syncthreads_or(load_acquire(&notebook.route.signals->detached)))
            continue;
        bool due = false;
        if (threadIdx.x == 0) {
            packet spilled = load_packet(&notebook.book().spilled);
            uint64_t written = fetch_add(&notebook.book().written, uint64_t(end - first)),
                     now = nanoseconds();
            due = Notebook::is_due(spilled, written + end - first, now);
            before = written;
            from = started;
            until = now;
        }
        __syncthreads();
        uint64_t number = before + 1 - first;
        for (uint32_t index = first + threadIdx.x; index < end; index += blockDim.x) {
            const gpu_task &task = launch.tasks[index];
            uint64_t length = length_of(index) - 1, room = task.bytes;
            uint64_t outcome = length + 1 == 0 ? OUTCOME_GIVEN_UP
                               : length > room ? OUTCOME_TRUNCATED
                                               : OUTCOME_DONE;
            uint64_t call = uint64_t(task.sending ? KIND_SEND : KIND_RECEIVE) |
                            uint64_t(task.dtype) << 8 | uint64_t(task.peer) << 32;
            notebook.begin(number + index, call, task.sending ? room : 0,
                           task.sending    ? 0
                           : length > room ? room
                                           : length,
                           outcome << 32 | task.tag, launch.label, from);
            notebook.write(number + index, NOTE_ENDED, until);
            due |= outcome == OUTCOME_GIVEN_UP;
        }
        if (__syncthreads_or(due))
            spill_notes(notebook, number + end - 1);
    }
}
