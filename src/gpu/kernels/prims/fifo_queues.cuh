/* Queues of sends and receives through FIFOs. A message is spread over the channels a chunk at a
 * time. Each block serves all queues by turns and waits for none in particular, so no order of
 * tasks can deadlock. */
#pragma once

#include "gpu/kernels/prims/fifo_ll.cuh"
#include "gpu/kernels/prims/fingerprint.cuh"
#include "gpu/kernels/prims/proxy_fifo.cuh"

/* A queue's state, kept at the index of its first task. */
struct Queue {
    bool live, sending;
    bool counted; /* among the control's receivers */
    bool underway;
    uint16_t place;   /* the peer's; see place_of */
    uint32_t current; /* the task under way, or the first that is not done */
    LlFifo ll_fifo;
    fifo_counts *counts;
    uint64_t number, ll_uses; /* as those have them */
    uint64_t length, offset;  /* of its message, and of this channel's next chunk */
    uint64_t carried;         /* in a collective: the bytes of the slots that it has passed on */
    /* Through the proxy a chunk may take several slots. */
    uint64_t first_slot, ring; /* of the message; the second is 0 until it is lent one */
    uint32_t chunk_done;
    uint8_t kind; /* of this turn's slot */
    SpinWait spin;
    /* This turn's copy, if the FIFO was ready. */
    bool is_ready, has_failed;
    Protocol protocol;
    const char *from;
    char *to;
    uint64_t bytes;
    uint64_t moved; /* at any task's index: its message's length plus one, once it is done; or 1 if
                       the pair lacks this channel */
};

DEVICE uint32_t chunk_bytes(const gpu_geometry &geometry, uint64_t length)
{
    const uint32_t grains = uint32_t(smaller(length, UINT32_MAX / 2)) / CHUNK_GRAIN;
    const uint32_t bytes = (grains / geometry.channels + 1) * CHUNK_GRAIN;
    return bytes < geometry.slot_bytes ? bytes : geometry.slot_bytes;
}

/* Each of these slots is a frame, so they are as few as keep a short message to one a channel. */
DEVICE uint32_t proxy_chunk_bytes(const gpu_geometry &geometry, uint64_t length)
{
    constexpr uint32_t USEFUL_FRAME = 64 * 1024;
    const uint32_t grains =
        uint32_t(smaller(length, UINT32_MAX / 2) + CHUNK_GRAIN - 1) / CHUNK_GRAIN;
    const uint32_t bytes =
        (grains + geometry.proxy_channels - 1) / geometry.proxy_channels * CHUNK_GRAIN;
    const uint32_t least = uint32_t(smaller(USEFUL_FRAME, geometry.proxy_slot_bytes));
    return uint32_t(smaller(bytes > least ? bytes : least, geometry.ring_slot_bytes));
}

/* What a FIFO is ready with. `data` is null where the slot has yet to be found. */
struct Turn {
    LlHead head;
    char *data;
    uint32_t bytes; /* that an incoming slot has, or that an outgoing one of the proxy's can take */
};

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

    DEVICE const gpu_route &route_of(const gpu_task &task) const
    {
        return work.context(task).route();
    }

    DEVICE Fifo fifo(const Queue &queue, const gpu_task &task) const
    {
        return {route_of(task), Work::TRAFFIC, task.peer, queue.place, channel()};
    }

    DEVICE ProxyFifo proxy_fifo(const Queue &queue, const gpu_task &task) const
    {
        const gpu_route &route = route_of(task);
        return {route, pair_fifo_number(&route.geometry, queue.place - PLACE_PROXIED, Work::TRAFFIC,
                                        channel())};
    }

    static DEVICE bool is_proxied(const Queue &queue)
    {
        return queue.place & PLACE_PROXIED;
    }

    static DEVICE uint32_t channels_of(const Queue &queue, const gpu_geometry &geometry)
    {
        return is_proxied(queue) ? geometry.proxy_channels : geometry.channels;
    }

    static DEVICE uint32_t chunk_of(const Queue &queue, const gpu_geometry &geometry,
                                    uint64_t length)
    {
        return is_proxied(queue) ? proxy_chunk_bytes(geometry, length)
                                 : chunk_bytes(geometry, length);
    }

    static DEVICE bool has_ll_heads(const Queue &queue)
    {
        return !IN_ROUND && queue.ll_fifo.near;
    }

    DEVICE void open(uint32_t index) const
    {
        const gpu_task &task = work.tasks[index];
        const gpu_route &route = work.context(task).route();
        Queue &queue = queues[index] = {};
        /* After a failure the header may be gone. */
        const bool is_over = !IN_ROUND && route.geometry.proxied && has_given_up(route);
        queue.place = uint16_t(is_over ? 0 : place_of(route, task.peer));
        queue.moved = channel() >= channels_of(queue, route.geometry);
        /* Channel 0 carries even an empty block, so that the lengths are compared. */
        bool idle = EXACT && channel() > 0 &&
                    channel() * chunk_of(queue, route.geometry, task.bytes) >= task.bytes;
        done[index] = false;
        const bool live = (index == 0 || !same_queue(index - 1, index)) && !idle && !queue.moved;
        const bool counted = !IN_ROUND && live && !task.sending;
        const uint32_t before = counted ? fetch_add(receivers(index), ONE_RECEIVER) : 0;
        const bool has_failed = !IN_ROUND && live && has_given_up(route);
        queue.current = index;
        queue.sending = task.sending;
        queue.counted = counted;
        if (!IN_ROUND && !route.geometry.proxied)
            queue.ll_fifo = LlFifo::of(fifo(queue, task));
        if (!live || has_failed || before & RECEIVES_CLOSED)
            return;
        queue.live = true;
        if (is_proxied(queue)) {
            const proxy_counts &counts = proxy_fifo(queue, task).counts();
            queue.number = task.sending ? counts.sent : counts.received;
            return;
        }
        queue.counts = &fifo(queue, task).counts();
        queue.number = task.sending ? queue.counts->sent : queue.counts->received;
        queue.ll_uses = task.sending ? queue.counts->ll_uses : 0;
    }

    DEVICE uint32_t *receivers(uint32_t index) const
    {
        return &route_of(work.tasks[index])
                    .control->receivers[work.tasks[index].peer % GPU_MAX_RANKS];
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
    DEVICE bool would_overwrite(uint32_t index, uint32_t bytes) const
    {
        return EXACT && index + 1 < work.count && work.tasks[index].buffer &&
               work.tasks[index + 1].buffer == work.tasks[index].buffer &&
               queues[index].carried + bytes > queues[index + 1].carried;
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

    DEVICE void report_stalled(const gpu_task &task, uint32_t word) const
    {
        if (Work::TRAFFIC == TRAFFIC_MESSAGES && channel() == 0)
            store_release(&route_of(task).signals->stalled[task.peer][task.sending], word);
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
            has_withdrawn(route_of(task), task.peer))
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

    /* These three say whether the FIFO is ready, and with what. */

    DEVICE bool find_proxy_room(Queue &queue, const gpu_task &task, Turn &turn) const
    {
        const gpu_geometry &geometry = route_of(task).geometry;
        const ProxyFifo to = proxy_fifo(queue, task);
        slot_kind kind = is_eager(&geometry, Work::TRAFFIC, task.bytes) ? SLOT_EAGER : SLOT_SHORT;
        turn.bytes = kind == SLOT_EAGER ? geometry.eager_bytes : geometry.proxy_slot_bytes;
        uint64_t slots = to.slots(kind);
        const uint64_t freed = to.freed();
        if (!queue.underway) {
            queue.first_slot = queue.number;
            queue.ring = 0;
        } else if (!queue.ring && freed > queue.first_slot) {
            queue.ring = to.slots(SLOT_RING);
        }
        if (queue.ring) {
            kind = SLOT_RING;
            slots = queue.ring;
            turn.bytes = geometry.ring_slot_bytes;
        }
        queue.kind = kind;
        turn.data = ProxyFifo::slot(slots, kind, turn.bytes, queue.number);
        return queue.number - freed < slot_count(kind);
    }

    DEVICE bool find_room(Queue &queue, Turn &turn) const
    {
        const gpu_task &task = work.tasks[queue.current];
        LlHead &head = turn.head = {task.bytes, task.tag, PROTOCOL_SIMPLE, 0, 0};
        if (is_proxied(queue))
            return find_proxy_room(queue, task, turn);
        const gpu_geometry &geometry = route_of(task).geometry;
        const uint64_t used = queue.number - (has_ll_heads(queue) ? queue.ll_fifo.freed()
                                                                  : fifo(queue, task).freed());
        if (!IN_ROUND && task.zero_copy) {
            head.protocol = PROTOCOL_ZERO_COPY;
            return await_reader(queue, task, used);
        }
        if (has_ll_heads(queue) && used < FIFO_END_SLOTS &&
            chunk_bytes(geometry, task.bytes) <= geometry.ll_slot_bytes)
            head.protocol = PROTOCOL_LL;
        return used < fifo_depth(&geometry, Work::TRAFFIC, task.bytes);
    }

    DEVICE bool find_arrival(const Queue &queue, uint32_t first, Turn &turn) const
    {
        const gpu_task &task = work.tasks[first];
        if (has_ll_heads(queue))
            return queue.ll_fifo.find_head(queue.number, turn.head) &&
                   (turn.head.protocol != PROTOCOL_ZERO_COPY ||
                    !has_withdrawn(route_of(task), task.peer));
        const slot_head *slot = nullptr;
        if (!is_proxied(queue)) {
            slot = fifo(queue, task).arrival(queue.number);
        } else if (const proxy_head *proxied = proxy_fifo(queue, task).arrival(queue.number)) {
            slot = &proxied->head;
            turn.data = proxied->data;
        }
        if (!slot)
            return false;
        turn.head = {slot->length, slot->tag, PROTOCOL_SIMPLE, 0, 0};
        turn.bytes = slot->bytes;
        return !would_overwrite(first, turn.bytes);
    }

    DEVICE void wait_once(Queue &queue, const gpu_task &any) const
    {
        const gpu_task &task = work.tasks[queue.current];
        queue.live = queue.spin.lasts(work.context(task), any.peer);
        if (queue.spin.turns == SpinWait::TURNS_BETWEEN_CHECKS)
            report_stalled(any, task.tag + 1);
        if (!IN_ROUND && !queue.live && task.zero_copy)
            withdraw_send_buffers(route_of(any));
    }

    /* Sets up the queue's next copy, if its FIFO is ready. */
    DEVICE void look(uint32_t first) const
    {
        Queue &queue = queues[first];
        const gpu_task &any = work.tasks[first];
        Turn turn{};
        const LlHead &head = turn.head;
        queue.is_ready = any.sending ? find_room(queue, turn) : find_arrival(queue, first, turn);
        if (!queue.is_ready)
            return wait_once(queue, any);
        if (!queue.underway && !any.sending && !(queue.live = match(queue, first, head)))
            return;
        const gpu_task &task = work.tasks[queue.current];
        const gpu_geometry &geometry = route_of(any).geometry;
        const uint64_t chunk = chunk_of(queue, geometry, head.length);
        const uint64_t end = smaller(head.length, task.bytes);
        const uint64_t start = queue.underway ? queue.offset : channel() * chunk;
        const uint32_t before = queue.underway ? queue.chunk_done : 0;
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
        const uint64_t step = is_proxied(queue) ? smaller(chunk - before, turn.bytes) : chunk;
        queue.bytes = smaller(step, end - smaller(start, end));
        queue.chunk_done = uint32_t(before + step < chunk ? before + step : 0);
        queue.offset =
            start + step + (queue.chunk_done ? 0 : (channels_of(queue, geometry) - 1) * chunk);
        char *slot = turn.data;
        if (!is_proxied(queue) && head.protocol != PROTOCOL_LL)
            slot = fifo(queue, any).data(queue.number, head.length, any.sending);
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
                                warp_group.across(channel(), route_of(task).geometry.channels));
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
        } else if (is_proxied(queue)) {
            proxy_fifo(queue, task)
                .push(queue.number, {queue.length, uint32_t(queue.bytes), task.tag},
                      slot_kind(queue.kind), queue.offset >= queue.length);
        } else {
            fifo(queue, task).push(queue.number, {queue.length, uint32_t(queue.bytes), task.tag});
        }
        queue.number++;
    }

    DEVICE void pop(Queue &queue, const gpu_task &task) const
    {
        if (has_ll_heads(queue)) {
            queue.ll_fifo.free_slot(queue.number);
            queue.counts->received = queue.number + 1;
        } else if (is_proxied(queue)) {
            proxy_fifo(queue, task).pop(queue.number);
        } else {
            fifo(queue, task).pop(queue.number);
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
        if (is_zero_copy && !any.sending && has_withdrawn(route_of(any), any.peer))
            return; /* and so waits from now on */
        if (!any.sending)
            pop(queue, any);
        else if (!is_zero_copy)
            push(queue, work.tasks[queue.current]);
        queue.carried += EXACT ? queue.bytes : 0;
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
    for (uint32_t index = first_fifo(); index < work.count; index += blockDim.x)
        sendrecv.open(index);
    __syncthreads();

    for (bool live = true; live; live = __syncthreads_or(live)) {
        bool ready = false;
        for (uint32_t index = first_fifo(); index < work.count; index += blockDim.x) {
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
        for (uint32_t index = first_fifo(); index < work.count; index += blockDim.x) {
            if (queues[index].live && queues[index].is_ready)
                sendrecv.pass_on(index);
            sendrecv.close_if_over(index);
            live |= queues[index].live;
        }
    }
}
