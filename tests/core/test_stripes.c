/* Frames over TCP links that open data sockets, on each real loop. */
#include "ends.h"

#include "net/tcp/link.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

enum {
    /* Both ends are in this process, so each pair counts twice. */
    MOST_STRIPED = MAX_STRIPED_LINKS / 2,
    PAIRS = MOST_STRIPED + 1,
    QUEUED_FRAMES = 5
};

/* Each body is a part of the pattern, whose place is in the head. */
struct end {
    struct wire *wire;
    struct frame frames[QUEUED_FRAMES];
    size_t frames_sent, frames_received;
    uint8_t *inbox;
    size_t place, bytes; /* of the body that is coming */
    bool is_lost, is_closed;
    int trouble;
};

static struct net net;
static struct endpoint endpoint;
static struct pair {
    struct dial dial;
    struct end caller, answerer;
} pairs[PAIRS];
static struct dice dice = {7};

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct end *end = owner;
    if (kind != FRAME_PIECE)
        return true;
    end->place = read_u64(head);
    end->bytes = body_bytes;
    wire_expect_body(end->wire, end->inbox, body_bytes);
    return true;
}

static void on_body(void *owner)
{
    struct end *end = owner;
    cr_assert(memcmp(end->inbox, pattern + end->place, end->bytes) == 0);
    end->frames_received++;
}

static void on_lost(void *owner, const char *reason)
{
    (void)reason;
    ((struct end *)owner)->is_lost = true;
}

static void on_trouble(void *owner, int code)
{
    ((struct end *)owner)->trouble = code;
}

static void on_closed(void *owner)
{
    ((struct end *)owner)->is_closed = true;
}

static void take_wire(struct end *end, struct wire *wire)
{
    static const struct wire_handler handler = {.frame = on_frame,
                                                .body = on_body,
                                                .lost = on_lost,
                                                .troubled = on_trouble,
                                                .closed = on_closed};
    *end = (struct end){.wire = wire};
    end->inbox =
        mmap(NULL, STREAM_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    wire_hand_over(wire, &handler, end);
}

static void on_admitted(struct endpoint *at, struct wire *wire, int rank, const char *note,
                        enum refusal refusal)
{
    (void)at, (void)note, (void)refusal;
    take_wire(&pairs[rank].answerer, wire);
}

static void on_answer(struct dial *dial, struct wire *wire, const struct error *error)
{
    cr_assert_not_null(wire, "%s", error->text);
    take_wire(&container_of(dial, struct pair, dial)->caller, wire);
}

static void call(struct dial *dial)
{
    struct error error;
    cr_assert_eq(dial_start(dial, &caller.loop, &tcp_transport, &endpoint.address, NEVER, &error),
                 GYRE_OK);
}

static void connect_pair(struct pair *pair)
{
    *pair = (struct pair){.dial = {.credentials = endpoint.credentials,
                                   .rank = (int)(pair - pairs),
                                   .may_stripe = true,
                                   .done = on_answer}};
    call(&pair->dial);
    TURN_UNTIL(pair->caller.wire && pair->answerer.wire);
}

static void close_end(struct end *end)
{
    if (!end->wire)
        return;
    if (!end->is_closed)
        wire_close(end->wire);
    TURN_UNTIL(end->is_closed);
    munmap(end->inbox, STREAM_BYTES);
    end->wire = NULL;
}

static void set_up(const struct loop_backend *backend)
{
    struct address address = address_loopback(0);
    struct error error;
    ends_open(backend);
    net.loop = &answerer.loop;
    list_init(&net.servers);
    endpoint = (struct endpoint){.credentials.key = {1}, .admit = on_admitted, .may_stripe = true};
    cr_assert_eq(endpoint_open(&endpoint, &net, &tcp_transport, &address, &error), GYRE_OK);
    connect_pair(pairs);
}

static void tear_down(void)
{
    for (struct pair *pair = pairs; pair < pairs + PAIRS; pair++) {
        close_end(&pair->caller);
        close_end(&pair->answerer);
    }
    endpoint_close(&endpoint);
    ends_close();
}

static void send_from(struct end *end, const uint8_t *source, size_t bytes)
{
    struct frame *frame = &end->frames[end->frames_sent++ % QUEUED_FRAMES];
    size_t place = dice_roll(&dice) % (STREAM_BYTES - bytes + 1);
    *frame = (struct frame){0};
    struct writer head = frame_head(frame);
    write_u64(&head, place);
    wire_send(end->wire, frame, FRAME_PIECE, &head, source + place, bytes);
}

static bool has_sent_all(const struct end *end)
{
    for (size_t i = 0; i < QUEUED_FRAMES; i++) {
        if (list_linked(&end->frames[i].node))
            return false;
    }
    return true;
}

static void await_frames(struct pair *pair)
{
    TURN_UNTIL(pair->caller.frames_received == pair->answerer.frames_sent &&
               pair->answerer.frames_received == pair->caller.frames_sent &&
               has_sent_all(&pair->caller) && has_sent_all(&pair->answerer));
}

static bool is_striped(const struct end *end)
{
    return wire_link(end->wire)->piece_bytes > 0;
}

static void send_enough_to_stripe(struct pair *pair, struct end *from)
{
    for (size_t i = 0; i < QUEUED_FRAMES; i++)
        send_from(from, pattern, STREAM_BYTES);
    await_frames(pair);
}

static void stripe(struct pair *pair, struct end *from)
{
    send_enough_to_stripe(pair, from);
    TURN_UNTIL(is_striped(&pair->caller) && is_striped(&pair->answerer));
}

static void exchange(struct pair *pair, size_t rounds, size_t longest)
{
    for (size_t round = 0; round < rounds; round++) {
        for (size_t i = 0; i < QUEUED_FRAMES; i++) {
            send_from(&pair->caller, pattern, i == 0 ? longest : dice_scale(&dice, longest));
            send_from(&pair->answerer, pattern, i == 1 ? longest : dice_scale(&dice, longest));
        }
        await_frames(pair);
    }
}

#define TEST_ON(loop, name)                                                                        \
    Test(stripes_on_##loop, name)                                                                  \
    {                                                                                              \
        set_up(&loop##_backend);                                                                   \
        name();                                                                                    \
        tear_down();                                                                               \
    }

#define CASE(name)                                                                                 \
    static void name(void);                                                                        \
    TEST_ON(uring, name)                                                                           \
    TEST_ON(epoll, name)                                                                           \
    static void name(void)

CASE(small_bodies_open_no_more_sockets)
{
    exchange(pairs, 500, 16 * KIB);
    cr_assert_eq(caller.loop.sockets, 1);
}

CASE(bodies_of_all_sizes_arrive_in_order_while_and_after_the_link_is_striped)
{
    exchange(pairs, 20, STREAM_BYTES);
    cr_assert(is_striped(&pairs->caller) && is_striped(&pairs->answerer));
    cr_assert_eq(caller.loop.sockets, 1 + DATA_SOCKETS);
    exchange(pairs, 100, 16 * KIB);
}

CASE(a_link_on_which_only_the_answerer_sends_is_striped_too)
{
    stripe(pairs, &pairs->answerer);
    exchange(pairs, 1, STREAM_BYTES);
}

CASE(links_beyond_the_limit_keep_one_socket_and_work)
{
    for (struct pair *pair = pairs + 1; pair < pairs + PAIRS; pair++)
        connect_pair(pair);
    for (struct pair *pair = pairs; pair < pairs + MOST_STRIPED; pair++)
        stripe(pair, &pair->caller);
    send_enough_to_stripe(&pairs[MOST_STRIPED], &pairs[MOST_STRIPED].caller);
    cr_assert_eq(caller.loop.sockets, PAIRS + MOST_STRIPED * DATA_SOCKETS);

    /* The answerer has withdrawn its offer, which the caller learns when it has room again. */
    close_end(&pairs->caller);
    close_end(&pairs->answerer);
    send_enough_to_stripe(&pairs[MOST_STRIPED], &pairs[MOST_STRIPED].caller);
    TURN_UNTIL(caller.loop.sockets == PAIRS - 1 + (MOST_STRIPED - 1) * DATA_SOCKETS);
    exchange(&pairs[MOST_STRIPED], 1, STREAM_BYTES);
}

static gyre_status refusal_status;

static void on_refusal(struct dial *dial, struct wire *wire, const struct error *error)
{
    (void)dial;
    cr_assert_null(wire);
    refusal_status = error->status;
}

CASE(a_data_socket_needs_the_key)
{
    struct dial dial = {.credentials.key = {2}, .done = on_refusal};
    memcpy(dial.credentials.endpoint, pairs->dial.transcript.server_nonce, NONCE_BYTES);
    call(&dial);
    TURN_UNTIL(refusal_status != GYRE_OK);
    cr_assert_eq(refusal_status, GYRE_ERR_DENIED);
    stripe(pairs, &pairs->caller);
}

CASE(either_end_may_close_while_the_data_sockets_open)
{
    for (size_t step = 0; step < (size_t)2 * (DATA_SOCKETS + 1); step++) {
        struct end *first = step % 2 ? &pairs->caller : &pairs->answerer;
        struct end *second = step % 2 ? &pairs->answerer : &pairs->caller;
        for (size_t i = 0; i < QUEUED_FRAMES; i++)
            send_from(first, pattern, STREAM_BYTES);
        TURN_UNTIL(step / 2 < DATA_SOCKETS ? caller.loop.sockets > 1 + step / 2
                                           : is_striped(&pairs->caller));
        close_end(first);
        TURN_UNTIL(second->is_lost);
        close_end(second);
        TURN_UNTIL(caller.loop.sockets == 0 && answerer.loop.sockets == 1);
        connect_pair(pairs);
    }
}

CASE(a_reset_of_one_data_socket_ends_the_link_at_both_ends)
{
    stripe(pairs, &pairs->caller);
    const struct stripes *stripes = tcp_of(wire_link(pairs->caller.wire))->stripes;
    shutdown(stripes->sockets[DATA_SOCKETS - 1]->fd, SHUT_RDWR);
    send_from(&pairs->caller, pattern, STREAM_BYTES);
    TURN_UNTIL(pairs->caller.is_lost && pairs->answerer.is_lost);
}

CASE(a_body_that_comes_slowly_counts_as_heard)
{
    stripe(pairs, &pairs->caller);
    const struct stripes *from = tcp_of(wire_link(pairs->caller.wire))->stripes,
                         *to = tcp_of(wire_link(pairs->answerer.wire))->stripes;
    int fd = from->sockets[from->out.position / STRIPE_BYTES % DATA_SOCKETS]->fd;
    uint8_t bytes[FRAME_PREFIX_BYTES + sizeof(uint64_t)] = {0};
    struct writer prefix = writer_on(bytes, sizeof bytes);
    write_u16(&prefix, FRAME_PIECE);
    write_u16(&prefix, sizeof(uint64_t));
    write_u32(&prefix, STREAM_BYTES);
    cr_assert_eq(send(fd, bytes, sizeof bytes, 0), (long)sizeof bytes);
    TURN_UNTIL(to->in.busy_sockets > 0);
    for (int i = 0; i < 3; i++) {
        TURN_UNTIL(!wire_heard(pairs->answerer.wire));
        cr_assert_eq(send(fd, pattern, 1, 0), 1);
        TURN_UNTIL(wire_heard(pairs->answerer.wire));
    }
}

CASE(a_buffer_that_cannot_be_written_is_the_receivers_trouble_and_its_body_is_skipped)
{
    stripe(pairs, &pairs->caller);
    mprotect(pairs->answerer.inbox + MIB, 4 * KIB, PROT_READ);
    for (size_t i = 0; i < QUEUED_FRAMES; i++)
        send_from(&pairs->caller, pattern, STREAM_BYTES);
    const struct stripes *from = tcp_of(wire_link(pairs->caller.wire))->stripes,
                         *to = tcp_of(wire_link(pairs->answerer.wire))->stripes;
    TURN_UNTIL(has_sent_all(&pairs->caller) && to->in.position == from->out.position);
    cr_assert_eq(pairs->answerer.trouble, EFAULT);
    cr_assert(!pairs->answerer.is_lost && !pairs->caller.is_lost);
}

CASE(a_buffer_that_cannot_be_read_is_the_senders_trouble)
{
    stripe(pairs, &pairs->caller);
    mprotect(pairs->caller.inbox + MIB, 4 * KIB, PROT_NONE);
    send_from(&pairs->caller, pairs->caller.inbox, STREAM_BYTES);
    TURN_UNTIL(pairs->caller.trouble && pairs->answerer.is_lost);
    cr_assert(pairs->caller.trouble == EFAULT && !pairs->answerer.trouble);
}

/* ---- Interrupting, on the bare link ---- */

static struct bare_end {
    struct link *link;
    const struct link_handler *handler;
    void *owner;
    bool is_busy;
    size_t moved;
    struct iovec part;
} sender, receiver;

static void on_moved(void *owner, long result)
{
    struct bare_end *end = owner;
    cr_assert(end->is_busy && (result > 0 || result == -ECANCELED), "%ld", result);
    end->moved += result > 0 ? (size_t)result : 0;
    end->is_busy = false;
}

static void borrow_link(struct bare_end *bare, const struct end *end)
{
    static const struct link_handler handler = {.sent = on_moved, .received = on_moved};
    struct link *link = wire_link(end->wire);
    *bare = (struct bare_end){.link = link, .handler = link->handler, .owner = link->owner};
    link->handler = &handler;
    link->owner = bare;
}

static void give_link_back(const struct bare_end *bare)
{
    bare->link->handler = bare->handler;
    bare->link->owner = bare->owner;
}

/* The stream is the pattern, over and over. */
static void send_some(size_t bytes)
{
    size_t place = sender.moved % STREAM_BYTES;
    sender.part = (struct iovec){pattern + place, least(bytes, STREAM_BYTES - place)};
    sender.is_busy = true;
    tcp_transport.send(sender.link, &sender.part, 1);
}

static void receive_some(size_t bytes, bool is_due)
{
    receiver.link->is_due = is_due;
    receiver.is_busy = true;
    tcp_transport.receive(receiver.link, pairs->answerer.inbox, bytes);
}

static void interrupt(struct bare_end *end)
{
    for (size_t turns = dice_scale(&dice, 50); turns > 1; turns--)
        turn(NEVER);
    tcp_transport.interrupt(end->link, end == &sender);
    TURN_UNTIL(!end->is_busy);
}

/* Bytes before `wanted_from` may be garbage. */
static void move_up_to(size_t total, size_t wanted_from)
{
    while (receiver.moved < total) {
        size_t at = receiver.moved, place = at % STREAM_BYTES;
        size_t left = at < wanted_from ? least(wanted_from - at, 32 * KIB) : total - at;
        receive_some(least(left, STREAM_BYTES - place), at >= wanted_from);
        for (uint64_t deadline = clock_now() + TIMEOUT; receiver.is_busy; turn(deadline)) {
            if (!sender.is_busy && sender.moved < total)
                send_some(total - sender.moved);
        }
        cr_assert(at < wanted_from ||
                  memcmp(pairs->answerer.inbox, pattern + place, receiver.moved - at) == 0);
    }
    TURN_UNTIL(!sender.is_busy);
    cr_assert_eq(sender.moved, total);
}

static void interrupt_both_ends(void)
{
    borrow_link(&sender, &pairs->caller);
    borrow_link(&receiver, &pairs->answerer);
    receiver.is_busy = true; /* with the wire's own receive */
    interrupt(&receiver);
    for (int round = 0; round < 4; round++) {
        for (size_t before = SIZE_MAX; before != sender.moved;) { /* until the sockets are full */
            before = sender.moved;
            send_some(STREAM_BYTES);
            interrupt(&sender);
        }
        move_up_to(sender.moved + STREAM_BYTES, 0);

        size_t end = receiver.moved + STREAM_BYTES;
        receive_some(STREAM_BYTES, true);
        send_some(dice_scale(&dice, MIB));
        interrupt(&receiver);
        move_up_to(end + MIB, end);
    }
    give_link_back(&sender);
    give_link_back(&receiver);
}

CASE(transfers_that_wait_for_the_peer_can_be_interrupted_and_the_stream_stays_whole)
{
    stripe(pairs, &pairs->caller);
    interrupt_both_ends();
}

CASE(so_can_those_of_a_link_with_one_socket)
{
    data_sockets_close(tcp_of(wire_link(pairs->answerer.wire)));
    interrupt_both_ends();
    cr_assert_null(tcp_of(sender.link)->stripes);
}
