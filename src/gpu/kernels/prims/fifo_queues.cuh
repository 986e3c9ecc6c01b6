/* Queues of sends and receives through FIFOs. A message is spread over the channels a chunk at a
 * time. Each block serves all queues by turns and waits for none in particular, so no order of
 * tasks can deadlock. */
#pragma once

#include "gpu/kernels/prims/fifo_ll.cuh"
#include "gpu/kernels/prims/fingerprint.cuh"

/* A queue's state, kept at the index of its first task. */
struct Queue {
    bool live, sending;
    bool counted; /* among the control's receivers */
    bool underway;
    uint32_t slots;   /* that it has moved */
    uint32_t current; /* the task under way, or the first that is not done */
    LlFifo ll_fifo;
    fifo_counts *counts;
    uint64_t number, ll_uses; /* as those have them */
    uint64_t length, offset;  /* of its message, and of this channel's next chunk */
    SpinWait spin;
    /* This turn's copy, if the FIFO was ready. */
    bool is_ready, has_failed;
    Protocol protocol;
    const char *from;
    char *to;
    uint64_t bytes;
    uint64_t moved; /* at any task's index: its message's length plus one, once it is done */
};

DEVICE uint32_t chunk_bytes(const gpu_geometry &geometry, uint64_t length)
{
    const uint32_t grains = uint32_t(smaller(length, UINT32_MAX / 2)) / CHUNK_GRAIN;
    const uint32_t bytes = (grains / geometry.channels + 1) * CHUNK_GRAIN;
    return bytes < geometry.slot_bytes ? bytes : geometry.slot_bytes;
}

/* Each of the first tasks has a warp to itself, as a send and a receive take different branches. */
DEVICE uint32_t first_task()
{
    return threadIdx.x % WARP * (blockDim.x / WARP) + threadIdx.x / WARP;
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

    static DEVICE bool has_ll_heads(const Queue &queue)
    {
        return !IN_ROUND && queue.ll_fifo.near;
    }

    DEVICE void open(uint32_t index) const
    {
        const gpu_task &task = work.tasks[index];
        const gpu_route &route = work.context(task).route();
        /* Channel 0 carries even an empty block, so that the lengths are compared. */
        bool idle = EXACT && channel() > 0 &&
                    channel() * chunk_bytes(route.geometry, task.bytes) >= task.bytes;
        done[index] = false;
        const bool live = (index == 0 || !same_queue(index - 1, index)) && !idle &&
                          channel() < route.geometry.channels;
        const bool counted = !IN_ROUND && live && !task.sending;
        const uint32_t before = counted ? fetch_add(receivers(index), ONE_RECEIVER) : 0;
        const bool has_failed = !IN_ROUND && live && has_given_up(route);
        Queue &queue = queues[index] = {};
        queue.current = index;
        queue.sending = task.sending;
        queue.counted = counted;
        queue.counts = &fifo(task).counts();
        if (!IN_ROUND && !route.geometry.proxied)
            queue.ll_fifo = LlFifo::of(fifo(task));
        if (!live || has_failed || before & RECEIVES_CLOSED)
            return;
        queue.live = true;
        queue.number = task.sending ? queue.counts->sent : queue.counts->received;
        queue.ll_uses = task.sending ? queue.counts->ll_uses : 0;
    }

    DEVICE uint32_t *receivers(uint32_t index) const
    {
        return &work.context(work.tasks[index]).route().control->receivers[work.tasks[index].peer];
    }

    /* See fail_message. */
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
    DEVICE bool match(Queue &queue, uint32_t first, const LlHead &head) const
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

    /* Of this channel's share. */
    static DEVICE uint32_t fingerprint_of(const char *message, uint64_t length)
    {
        const uint64_t share = length / GPU_MAX_CHANNELS;
        return fingerprint(message + channel() * share, share);
    }

    /* Says whether the sender's buffer is mapped here as it is there, or else gives up. */
    DEVICE bool check_mapping(const gpu_task &task, const LlHead &head) const
    {
        const char *message = reinterpret_cast<const char *>(head.place);
        if (fingerprint_of(message, head.length) == head.fingerprint ||
            has_withdrawn(fifo(task).route, task.peer))
            return true;
        give_up(work.context(task), ABORT_REASON_FREED_INPUT, task.peer);
        return false;
    }

    /* A send with zero copy takes a slot at once, and is ready when that is free again. */
    DEVICE bool await_reader(Queue &queue, const gpu_task &task, uint64_t used) const
    {
        if (!queue.underway && used < FIFO_END_SLOTS) {
            queue.ll_fifo.announce(queue.number,
                                   {task.bytes, task.tag, PROTOCOL_ZERO_COPY,
                                    reinterpret_cast<uintptr_t>(work.tasks[task.mapping].buffer),
                                    fingerprint_of(task.buffer, task.bytes)},
                                   false);
            queue.counts->sent = ++queue.number;
            queue.underway = true;
            queue.length = task.bytes;
            return false;
        }
        return queue.underway && used == 0;
    }

    /* These two say whether the FIFO is ready, and with what. */

    DEVICE bool find_room(Queue &queue, LlHead &head) const
    {
        const gpu_task &task = work.tasks[queue.current];
        const gpu_geometry &geometry = fifo(task).route.geometry;
        const uint64_t used =
            queue.number - (has_ll_heads(queue) ? queue.ll_fifo.freed() : fifo(task).freed());
        head = {task.bytes, task.tag, PROTOCOL_SIMPLE, 0, 0};
        if (!IN_ROUND && task.zero_copy) {
            head.protocol = PROTOCOL_ZERO_COPY;
            return await_reader(queue, task, used);
        }
        if (has_ll_heads(queue) && used < FIFO_END_SLOTS &&
            chunk_bytes(geometry, task.bytes) <= geometry.ll_slot_bytes)
            head.protocol = PROTOCOL_LL;
        return used < fifo_depth(&geometry, Work::TRAFFIC, task.bytes);
    }

    DEVICE bool find_arrival(const Queue &queue, uint32_t first, LlHead &head) const
    {
        const Fifo from = fifo(work.tasks[first]);
        if (has_ll_heads(queue))
            return queue.ll_fifo.find_head(queue.number, head) &&
                   (head.protocol != PROTOCOL_ZERO_COPY || !has_withdrawn(from.route, from.peer));
        const slot_head *slot = would_overwrite(first) ? nullptr : from.arrival();
        if (slot)
            head = {slot->length, slot->tag, PROTOCOL_SIMPLE, 0, 0};
        return slot;
    }

    DEVICE void wait_once(Queue &queue, const gpu_task &any) const
    {
        const gpu_task &task = work.tasks[queue.current];
        queue.live = queue.spin.lasts(work.context(task), any.peer);
        if (queue.spin.turns == SpinWait::TURNS_BETWEEN_CHECKS)
            report_stalled(any, task.tag + 1);
        if (!IN_ROUND && !queue.live && task.zero_copy)
            withdraw_send_buffers(fifo(any).route);
    }

    /* Sets up the queue's next copy, if its FIFO is ready. */
    DEVICE void look(uint32_t first) const
    {
        Queue &queue = queues[first];
        const gpu_task &any = work.tasks[first];
        LlHead head{};
        queue.is_ready = any.sending ? find_room(queue, head) : find_arrival(queue, first, head);
        if (!queue.is_ready)
            return wait_once(queue, any);
        if (!queue.underway && !any.sending && !(queue.live = match(queue, first, head)))
            return;
        const gpu_task &task = work.tasks[queue.current];
        const gpu_geometry &geometry = fifo(any).route.geometry;
        const uint64_t chunk = chunk_bytes(geometry, head.length);
        const uint64_t end = smaller(head.length, task.bytes);
        const uint64_t start = queue.underway ? queue.offset : channel() * chunk;
        queue.underway = true;
        queue.length = head.length;
        queue.protocol = head.protocol;
        if (!IN_ROUND && head.protocol == PROTOCOL_ZERO_COPY) {
            queue.from = reinterpret_cast<const char *>(head.place);
            queue.to = task.buffer;
            queue.bytes = any.sending ? 0 : end;
            queue.offset = head.length;
            queue.live = any.sending || check_mapping(task, head);
            return;
        }
        queue.bytes = smaller(chunk, end - smaller(start, end));
        queue.offset = start + geometry.channels * chunk;
        char *slot =
            head.protocol == PROTOCOL_LL ? nullptr : fifo(any).data(head.length, any.sending);
        char *place = queue.bytes > 0 ? task.buffer + start : slot;
        queue.from = any.sending ? place : slot;
        queue.to = any.sending ? slot : place;
        if (head.protocol == PROTOCOL_LL)
            queue.ll_uses = any.sending ? queue.ll_uses + (queue.bytes > 0) : head.place;
    }

    /* Each copy starts at another warp, so that the latencies of short ones overlap. */
    DEVICE void copy(uint32_t index) const
    {
        Queue &queue = queues[index];
        const gpu_task &task = work.tasks[index];
        WarpGroup warp_group = WarpGroup::of_block();
        if (IN_ROUND || queue.protocol == PROTOCOL_SIMPLE) {
            warp_group.warp = (warp_group.warp + index) % warp_group.warps;
            if (queue.sending)
                copy_bytes<INWARD>(queue.to, queue.from, queue.bytes, warp_group);
            else
                copy_bytes<OUTWARD>(queue.to, queue.from, queue.bytes, warp_group);
        } else if (queue.protocol == PROTOCOL_ZERO_COPY) {
            copy_bytes<THROUGH>(queue.to, queue.from, queue.bytes,
                                warp_group.across(channel(), fifo(task).route.geometry.channels));
        } else if (queue.sending) {
            queue.ll_fifo.send_packets(queue.ll_uses, queue.from, uint32_t(queue.bytes));
        } else if (!queue.ll_fifo.receive_packets(work.context(work.tasks[queue.current]),
                                                  task.peer, queue.ll_uses, queue.to,
                                                  uint32_t(queue.bytes))) {
            store_relaxed(&queue.has_failed, true);
        }
    }

    DEVICE void push(Queue &queue, const gpu_task &task) const
    {
        if (has_ll_heads(queue)) {
            queue.ll_fifo.announce(queue.number,
                                   {queue.length, task.tag, queue.protocol, queue.ll_uses, 0},
                                   queue.protocol == PROTOCOL_SIMPLE && queue.bytes > 0);
            queue.counts->sent = queue.number + 1;
            queue.counts->ll_uses = queue.ll_uses;
        } else {
            *fifo_end_head(fifo(task).end(true), queue.number) = {queue.length,
                                                                  uint32_t(queue.bytes), task.tag};
            fifo(task).push();
        }
        queue.number++;
    }

    DEVICE void pop(Queue &queue, const gpu_task &task) const
    {
        if (has_ll_heads(queue)) {
            queue.ll_fifo.free_slot(queue.number);
            queue.counts->received = queue.number + 1;
        } else {
            fifo(task).pop();
        }
        queue.number++;
    }

    DEVICE void pass_on(uint32_t first) const
    {
        Queue &queue = queues[first];
        const gpu_task &any = work.tasks[first];
        const bool is_zero_copy = !IN_ROUND && queue.protocol == PROTOCOL_ZERO_COPY;
        if (queue.has_failed) {
            queue.live = false;
            return;
        }
        if (is_zero_copy && !any.sending && has_withdrawn(fifo(any).route, any.peer))
            return; /* and so waits from now on */
        if (!any.sending)
            pop(queue, any);
        else if (!is_zero_copy)
            push(queue, work.tasks[queue.current]);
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
    for (uint32_t index = first_task(); index < work.count; index += blockDim.x)
        sendrecv.open(index);
    __syncthreads();

    for (bool live = true; live; live = __syncthreads_or(live)) {
        bool ready = false;
        for (uint32_t index = first_task(); index < work.count; index += blockDim.x) {
            if (queues[index].live)
                sendrecv.look(index);
            ready |= queues[index].live && queues[index].is_ready;
        }
        if (__syncthreads_or(ready)) {
            for (uint32_t index = 0; index < work.count; index++) {
                if (queues[index].live && queues[index].is_ready && queues[index].bytes > 0)
                    sendrecv.copy(index);
            }
            __syncthreads();
        }
        live = false;
        for (uint32_t index = first_task(); index < work.count; index += blockDim.x) {
            if (queues[index].live && queues[index].is_ready)
                sendrecv.pass_on(index);
            sendrecv.close_if_over(index);
            live |= queues[index].live;
        }
    }
}
