/* Queues of sends and receives through FIFOs. A message is spread over the channels a chunk at a
 * time. Each block serves all queues by turns and waits for none in particular, so no order of
 * tasks can deadlock. */
#pragma once

#include "gpu/kernels/prims/copy.cuh"
#include "gpu/kernels/prims/fifo.cuh"
#include "gpu/kernels/prims/op_sync.cuh"

/* A queue's state, kept at the index of its first task. */
struct Queue {
    bool live;
    bool counted;     /* among the control's receivers */
    uint32_t slots;   /* that it has moved */
    uint32_t current; /* the task under way, or the first that is not done */
    bool underway;
    uint64_t length, offset; /* of its message, and of this channel's next chunk */
    SpinWait spin;
    /* This turn's copy; `from` is null if the FIFO was not ready. */
    const char *from;
    char *to;
    uint32_t bytes;
    uint64_t moved; /* at any task's index: its message's length plus one, once it is done */
};

DEVICE uint64_t chunk_bytes(const gpu_geometry &geometry, uint64_t length)
{
    return smaller((length / geometry.channels / CHUNK_GRAIN + 1) * CHUNK_GRAIN,
                   geometry.slot_bytes);
}

/* Where the descriptors differ too, the block that compares them has the better explanation. */
RARELY void blame_length(Round round, const gpu_task &task, uint64_t length)
{
    SpinWait spin{};
    uint64_t words[2] = {};
    if (await_desc(round, spin, task.peer, WORD_COUNT, words) && words[0] == round.launch.count &&
        words[1] == round.launch.call)
        give_up(round, ABORT_REASON_LENGTH, task.peer, length, task.bytes);
}

/* `Work` has tasks, count, TRAFFIC and context(task); EXACT, if both ends know a message's length;
 * and otherwise report(task, length). */
template <typename Work>
struct SendRecv {
    static constexpr bool EXACT = Work::EXACT, IN_ROUND = Work::TRAFFIC == TRAFFIC_COLLECTIVES;

    const Work &work;
    Queue *queues;
    bool *done; /* by task */

    static DEVICE unsigned channel()
    {
        return IN_ROUND ? data_block() : blockIdx.x;
    }

    DEVICE bool same_queue(uint32_t a, uint32_t b) const
    {
        const gpu_task &x = work.tasks[a], &y = work.tasks[b];
        return b < work.count && x.route == y.route && x.peer == y.peer && x.sending == y.sending;
    }

    DEVICE Fifo fifo(const gpu_task &task) const
    {
        return {work.context(task).route(), Work::TRAFFIC, task.peer, channel()};
    }

    DEVICE void open(uint32_t index) const
    {
        const gpu_task &task = work.tasks[index];
        const gpu_route &route = work.context(task).route();
        /* Channel 0 carries even an empty block, so that the lengths are compared. */
        bool idle = EXACT && channel() > 0 &&
                    channel() * chunk_bytes(route.geometry, task.bytes) >= task.bytes;
        done[index] = false;
        Queue &queue = queues[index] = {};
        queue.current = index;
        queue.live = (index == 0 || !same_queue(index - 1, index)) && !idle &&
                     channel() < route.geometry.channels;
        if (IN_ROUND || !queue.live)
            return;
        queue.counted = !task.sending;
        const uint32_t before = queue.counted ? fetch_add(receivers(index), ONE_RECEIVER) : 0;
        queue.live = !has_given_up(route) && !(before & RECEIVES_CLOSED);
    }

    DEVICE uint32_t *receivers(uint32_t index) const
    {
        return &work.context(work.tasks[index]).route().control->receivers[work.tasks[index].peer];
    }

    /* The fence in the release of its last slot has put the queue's stores before this. */
    DEVICE void close_if_over(uint32_t index) const
    {
        if (!IN_ROUND && queues[index].counted && !queues[index].live) {
            queues[index].counted = false;
            add(receivers(index), -uint32_t(ONE_RECEIVER));
        }
    }

    /* In an all-to-all in place, a receive's buffer is that of the send that follows it. */
    DEVICE bool would_overwrite(uint32_t index) const
    {
        return EXACT && index + 1 < work.count && work.tasks[index].buffer &&
               work.tasks[index + 1].buffer == work.tasks[index].buffer &&
               queues[index].slots >= queues[index + 1].slots;
    }

    /* Finds the receive for a message that is beginning, or gives up. */
    DEVICE bool match(Queue &queue, uint32_t first, const slot_head &head) const
    {
        const gpu_task &oldest = work.tasks[queue.current];
        while (same_queue(first, queue.current) &&
               (done[queue.current] || work.tasks[queue.current].tag != head.tag))
            queue.current++;
        if (!same_queue(first, queue.current)) {
            give_up(work.context(oldest), ABORT_REASON_TAG, oldest.peer, head.tag, oldest.tag);
            return false;
        }
        const gpu_task &task = work.tasks[queue.current];
        if (EXACT || task.exact ? head.length == task.bytes
                                : head.length <= task.bytes || task.length_word) {
            if constexpr (!EXACT)
                work.report(task, head.length);
            return true;
        }
        if constexpr (IN_ROUND)
            blame_length(work.context(task), task, head.length);
        else
            give_up(work.context(task),
                    head.length > task.bytes ? ABORT_REASON_TRUNCATED : ABORT_REASON_LENGTH,
                    task.peer, head.length, task.bytes);
        return false;
    }

    DEVICE void report_stalled(const gpu_task &task, uint64_t word) const
    {
        if (Work::TRAFFIC == TRAFFIC_MESSAGES && channel() == 0)
            store_release(&fifo(task).route.signals->stalled[task.peer][task.sending], word);
    }

    /* Sets up the queue's next copy, if its FIFO is ready. */
    DEVICE void look(uint32_t first) const
    {
        Queue &queue = queues[first];
        const gpu_task &any = work.tasks[first];
        slot_head *head = any.sending              ? fifo(any).room(work.tasks[queue.current].bytes)
                          : would_overwrite(first) ? nullptr
                                                   : fifo(any).arrival();
        queue.from = nullptr;
        if (!head) {
            queue.live = queue.spin.lasts(work.context(work.tasks[queue.current]), any.peer);
            if (queue.spin.turns == SpinWait::TURNS_BETWEEN_CHECKS)
                report_stalled(any, work.tasks[queue.current].tag + 1);
            return;
        }
        if (!queue.underway && !any.sending && !(queue.live = match(queue, first, *head)))
            return;
        const gpu_task &task = work.tasks[queue.current];
        if (!queue.underway)
            queue.length = any.sending ? task.bytes : head->length;
        uint64_t chunk = chunk_bytes(fifo(any).route.geometry, queue.length);
        if (!queue.underway)
            queue.offset = channel() * chunk;
        queue.underway = true;

        uint64_t end = smaller(queue.length, task.bytes), start = smaller(queue.offset, end);
        queue.bytes = uint32_t(smaller(chunk, end - start));
        queue.offset += fifo(any).route.geometry.channels * chunk;
        char *slot = fifo(any).data(queue.length, any.sending);
        char *place = queue.bytes > 0 ? task.buffer + start : slot;
        queue.from = any.sending ? place : slot;
        queue.to = any.sending ? slot : place;
        if (any.sending)
            *head = {queue.length, queue.bytes, task.tag};
    }

    /* Each copy starts at another warp, so that the latencies of short ones overlap. */
    DEVICE void copy() const
    {
        for (uint32_t index = 0; index < work.count; index++) {
            const Queue &queue = queues[index];
            if (!queue.live || !queue.from)
                continue;
            WarpGroup warp_group = WarpGroup::of_block();
            warp_group.warp = (warp_group.warp + index) % warp_group.warps;
            if (work.tasks[index].sending)
                copy_bytes<INWARD>(queue.to, queue.from, queue.bytes, warp_group);
            else
                copy_bytes<OUTWARD>(queue.to, queue.from, queue.bytes, warp_group);
        }
    }

    DEVICE void pass_on(uint32_t first) const
    {
        Queue &queue = queues[first];
        const gpu_task &any = work.tasks[first];
        if (any.sending)
            fifo(any).push();
        else
            fifo(any).pop();
        queue.slots++;
        if (queue.offset < queue.length)
            return;
        done[queue.current] = true;
        queues[queue.current].moved = queue.length + 1;
        if (queue.spin.turns >= SpinWait::TURNS_BETWEEN_CHECKS)
            report_stalled(any, 0);
        queue.underway = false;
        queue.spin = {};
        for (queue.current = first; same_queue(first, queue.current) && done[queue.current];)
            queue.current++;
        queue.live = same_queue(first, queue.current);
    }
};

DEVICE Queue *shared_queues()
{
    __shared__ Queue queues[GPU_MAX_TASKS];
    return queues;
}

template <typename Work>
DEVICE void serve_queues(const Work &work)
{
    __shared__ bool done[GPU_MAX_TASKS];
    Queue *queues = shared_queues();
    SendRecv<Work> sendrecv{work, queues, done};
    for (uint32_t index = threadIdx.x; index < work.count; index += blockDim.x)
        sendrecv.open(index);
    __syncthreads();

    for (bool live = true; live; live = __syncthreads_or(live)) {
        bool ready = false;
        for (uint32_t index = threadIdx.x; index < work.count; index += blockDim.x) {
            if (queues[index].live)
                sendrecv.look(index);
            ready |= queues[index].live && queues[index].from;
        }
        if (__syncthreads_or(ready)) {
            sendrecv.copy();
            __syncthreads();
        }
        live = false;
        for (uint32_t index = threadIdx.x; index < work.count; index += blockDim.x) {
            if (queues[index].live && queues[index].from)
                sendrecv.pass_on(index);
            sendrecv.close_if_over(index);
            live |= queues[index].live;
        }
    }
}
