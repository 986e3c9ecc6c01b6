/* The transport suite on RDMA links, and what only they promise. */
#include "core/ends.h"
#include "core/stream.h"
#include "net/rdma/state.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

/* By rank. */
static struct side *const sides[2] = {&answerer, &caller};
static struct rdma_nic *nics[2];

/* Before they connect, a test may put functions of its own in `verbs`. */
static void open_rdma_nics(const struct loop_backend *backend)
{
    static struct port_list ports;
    struct error error;
    ends_open(backend);
    cr_assert_eq(port_list_read(&ports, "", CONFIG_UNSET, &error), GYRE_OK, "%s", error.text);
    cr_assert_eq(port_list_rank(&ports, &(struct port_wish){.devices = ""}, &error), GYRE_OK);
    for (int rank = 0; rank < 2; rank++) {
        struct rdma_nic_spec spec = {rank, 2, ports.items, CONFIG_UNSET, 5, 10 * SECOND, 1};
        cr_assert_eq(rdma_nic_open(&spec, &nics[rank], &error), GYRE_OK, "%s", error.text);
        cr_assert_eq(rdma_nic_attach(nics[rank], &sides[rank]->loop, &error), GYRE_OK);
    }
}

static void on_accepted(void *owner, struct link *link, const struct error *trouble)
{
    cr_assert_null(trouble);
    *(struct link **)owner = link;
}

static void connect_by_tcp(void)
{
    static const struct wire_handler none;
    struct link *links[2] = {0};
    struct listener *listener = NULL;
    struct address address = address_loopback(0);
    struct error error;
    cr_assert_eq(tcp_transport.listen(&answerer.loop, &address, &listener, &error), GYRE_OK);
    listener->accepted = on_accepted;
    listener->owner = &links[0];
    cr_assert_eq(tcp_transport.connect(&caller.loop, &listener->address, &links[1], &error),
                 GYRE_OK);
    rdma_nic_watch(nics[1], 0, wire_open(&caller.loop, links[1], &none, NULL));
    TURN_UNTIL(links[0]);
    rdma_nic_watch(nics[0], 1, wire_open(&answerer.loop, links[0], &none, NULL));
    tcp_transport.unlisten(listener);
}

static void connect_sides(void)
{
    for (int rank = 0; rank < 2; rank++) {
        const struct port_address *address = nics[rank]->port.addresses;
        rdma_nic_prepare(nics[rank], !rank, address, address);
        rdma_nic_resolve(nics[rank]);
    }
    for (int rank = 0; rank < 2; rank++) {
        rdma_nic_connect(nics[rank], !rank, rdma_nic_endpoint(nics[!rank], rank));
        const struct error *outcome = rdma_nic_outcome(nics[rank], !rank);
        cr_assert_eq(outcome->status, GYRE_OK, "%s", outcome->text);
        rdma_nic_open_link(nics[rank], !rank);
        take(sides[rank], rdma_nic_link(nics[rank], !rank));
    }
    connect_by_tcp();
}

static void on_stopped(void *owner)
{
    struct rdma_nic **nic = owner;
    rdma_nic_retire(*nic);
    *nic = NULL;
}

static void tear_down(void)
{
    for (int rank = 0; rank < 2; rank++) {
        hang_up(sides[rank]);
        rdma_nic_stop(nics[rank], on_stopped, &nics[rank]);
    }
    TURN_UNTIL(!nics[0] && !nics[1]);
    rdma_nic_sweep();
    ends_close();
}

static void register_buffer(int rank, void *base, size_t bytes)
{
    struct error error;
    cr_assert_eq(rdma_nic_register(nics[rank], base, base, bytes, &error), GYRE_OK, "%s",
                 error.text);
}

static void register_all(void)
{
    for (int rank = 0; rank < 2; rank++) {
        register_buffer(rank, pattern, sizeof pattern);
        register_buffer(rank, sides[rank]->inbox, sizeof sides[rank]->inbox);
    }
}

#define TEST_ON(loop, title, ...)                                                                  \
    Test(rdma_link, title##_on_##loop)                                                             \
    {                                                                                              \
        open_rdma_nics(&loop##_backend);                                                           \
        connect_sides();                                                                           \
        __VA_ARGS__;                                                                               \
        tear_down();                                                                               \
    }

#define TEST_EACH_LOOP(name) TEST_ON(uring, name, name()) TEST_ON(epoll, name, name())
#define TEST_REGISTERED(name) TEST_ON(epoll, registered_##name, register_all(), name())

STREAM_CASES(TEST_EACH_LOOP)
TEST_REGISTERED(bytes_arrive_in_order_both_ways_at_once)
TEST_REGISTERED(closing_ends_pending_transfers_and_fails_the_other_side)

/* ---- Windows ---- */

#define WINDOW_BYTES (2 * DIRECT_BYTES)
#define MARGIN ((size_t)100)

static long received;

static void note_received(void *owner, long result)
{
    (void)owner;
    received = result;
}

static void ignore_sent(void *owner, long result)
{
    (void)owner;
    (void)result;
}

static void note_closed(void *owner)
{
    ((struct side *)owner)->closed = true;
}

/* Leaves the answerer's window open, and its grant unread at the caller. */
static struct rdma_link *begin_direct_transfer(void)
{
    static const struct link_handler handler = {ignore_sent, note_received, note_closed};
    static struct iovec part = {pattern, WINDOW_BYTES};
    if (!nics[0]->has_windows)
        cr_skip_test("this device has no memory windows");
    register_all();
    caller.link->handler = answerer.link->handler = &handler;
    rdma_transport.receive(answerer.link, answerer.inbox + MARGIN, WINDOW_BYTES);
    rdma_transport.send(caller.link, &part, 1);
    for (uint64_t deadline = clock_now() + TIMEOUT; !nics[0]->links[1].in.granted;) {
        loop_turn(&answerer.loop);
        cr_assert_lt(clock_now(), deadline);
    }
    return &nics[1]->links[0];
}

static bool is_untouched(const uint8_t *bytes, size_t count)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static void registered_bytes_pass_through_no_pool(void)
{
    const struct rdma_link *sender = begin_direct_transfer();
    TURN_UNTIL(received != 0);
    cr_assert_eq(received, WINDOW_BYTES, "%ld", received);
    cr_assert(memcmp(answerer.inbox + MARGIN, pattern, WINDOW_BYTES) == 0);
    cr_assert(is_untouched((uint8_t *)sender->staging, nics[1]->ring_bytes));
    cr_assert(is_untouched((uint8_t *)nics[0]->links[1].ring, nics[0]->ring_bytes));
}

/* The caller plays a peer with a bug, and writes one byte where the window was. */
static void expect_write_to_fail(struct rdma_link *sender, uint8_t *to, uint32_t key)
{
    struct ibv_sge part = {(uintptr_t)sender->staging, 1, sender->own_region->lkey};
    sender->staging[0] = (char)~*to;
    uint8_t before = *to;
    work_post_control(sender, &(struct control){.kind = CONTROL_CREDIT},
                      &(struct ibv_send_wr){.sg_list = &part,
                                            .num_sge = 1,
                                            .opcode = IBV_WR_RDMA_WRITE,
                                            .wr.rdma = {(uintptr_t)to, key}});
    TURN_UNTIL(sender->ended);
    cr_assert_eq(*to, before);
}

static void a_window_shuts_with_its_transfer(void)
{
    struct rdma_link *sender = begin_direct_transfer();
    TURN_UNTIL(received != 0);
    cr_assert_eq(received, WINDOW_BYTES);
    expect_write_to_fail(sender, answerer.inbox + MARGIN, nics[0]->links[1].window->rkey);
}

static void a_window_shuts_before_its_link_has_closed(void)
{
    struct rdma_link *sender = begin_direct_transfer();
    answerer.closing = true;
    rdma_transport.close(answerer.link);
    while (!answerer.closed)
        loop_turn(&answerer.loop);
    expect_write_to_fail(sender, answerer.inbox + MARGIN, nics[0]->links[1].window->rkey);
    cr_assert(is_untouched(answerer.inbox, sizeof answerer.inbox));
}

TEST_ON(epoll, registered_bytes_pass_through_no_pool, registered_bytes_pass_through_no_pool())
TEST_ON(epoll, a_window_shuts_with_its_transfer, a_window_shuts_with_its_transfer())
TEST_ON(epoll, a_window_shuts_before_its_link_has_closed,
        a_window_shuts_before_its_link_has_closed())

/* ---- Transfers beside the stream ---- */

static size_t filled, unfilled;

static void count_transfer(struct window_transfer *transfer, bool is_filled)
{
    (void)transfer;
    ++*(is_filled ? &filled : &unfilled);
}

static void writes_of_several_transfers_are_in_flight_at_once(void)
{
    static uint8_t sink[STREAM_BYTES];
    const size_t bytes = STREAM_BYTES / 3;
    struct window_transfer in[3], out[3];
    if (!nics[0]->has_windows)
        cr_skip_test("this device has no memory windows");
    register_buffer(0, sink, sizeof sink);
    register_buffer(1, pattern, 2 * bytes); /* not the third source */
    for (size_t i = 0; i < 3; i++) {
        in[i] = (struct window_transfer){(char *)sink + i * bytes, bytes, .done = count_transfer};
        cr_assert(rdma_transport.open_window(answerer.link, &in[i]));
        out[i] = (struct window_transfer){(char *)pattern + i * bytes, bytes, in[i].window,
                                          .done = count_transfer};
    }
    TURN_UNTIL(nics[0]->links[1].windows.bindings_posted == 0);
    for (size_t i = 0; i < 3; i++)
        rdma_transport.fill_window(caller.link, &out[i]);
    cr_assert(out[0].posted == bytes && out[1].posted == bytes, "before either loop has turned");
    cr_assert_gt(nics[1]->links[0].windows.writes_posted, 4);

    TURN_UNTIL(filled == 4 && unfilled == 2);
    cr_assert(memcmp(sink, pattern, 2 * bytes) == 0 && is_untouched(sink + 2 * bytes, bytes));
    expect_write_to_fail(&nics[1]->links[0], sink + 2 * bytes, in[2].window.key);
}

TEST_ON(epoll, writes_of_several_transfers_are_in_flight_at_once,
        writes_of_several_transfers_are_in_flight_at_once())

/* ---- Puts ---- */

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static struct {
    struct ibv_qp *pair;
    struct ibv_send_wr work;
    struct ibv_sge part;
} held;

static int hold_reads(struct ibv_qp *pair, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
    if (work->opcode != IBV_WR_RDMA_READ)
        return real_post_send(pair, work, refused);
    cr_assert_null(held.pair);
    held.pair = pair;
    held.part = *work->sg_list;
    held.work = *work;
    held.work.sg_list = &held.part;
    return 0;
}

static void what_follows_a_put_waits_for_its_flush(void)
{
    static char memory[2][4 * KIB];
    struct remote_memory shares[2];
    struct ibv_send_wr *refused;
    struct error error;
    for (int rank = 0; rank < 2; rank++) {
        struct rdma_memory buffer = {NULL, memory[rank], sizeof memory[rank], memory, -1, 0};
        cr_assert_eq(rdma_nic_staging_open(nics[rank], &buffer, &shares[rank], &error), GYRE_OK,
                     "%s", error.text);
        cr_assert_eq(rdma_nic_gpudirect_flush_for(nics[rank], !rank, &error), GYRE_OK, "%s",
                     error.text);
    }
    real_post_send = nics[0]->context->ops.post_send;
    nics[0]->context->ops.post_send = hold_reads;
    memory[1][0] = 'x';
    cr_assert(rdma_transport.put(caller.link, memory[1], shares[0], 1));
    receive_more(&answerer);
    start_sending(&caller, 1);
    TURN_UNTIL(held.pair && caller.sent == 1);
    while (loop_turn(&answerer.loop))
        continue;
    cr_assert_eq(answerer.received, 0);

    cr_assert_eq(real_post_send(held.pair, &held.work, &refused), 0);
    TURN_UNTIL(answerer.received == 1);
    cr_assert(memory[0][0] == 'x' && *nics[0]->links[1].flushed_byte == 'x');
    start_sending(&caller, 2); /* with no put, and so no second READ */
    TURN_UNTIL(answerer.received == 2);
}

TEST_ON(epoll, what_follows_a_put_waits_for_its_flush, what_follows_a_put_waits_for_its_flush())

/* ---- What Soft-RoCE accepts and ignores, or lacks ---- */

static struct verbs real;
static size_t relaxed_bytes, service_levels;
static uint32_t ece_options[2] = {0x6, 0x3}; /* by rank */

static struct ibv_mr *note_region(struct ibv_pd *domain, void *base, size_t bytes, uint64_t address,
                                  unsigned access)
{
    relaxed_bytes += access & IBV_ACCESS_RELAXED_ORDERING ? bytes : 0;
    return real.reg_mr_iova2(domain, base, bytes, address, access);
}

static int note_path(struct ibv_qp *pair, struct ibv_qp_attr *attributes, int mask)
{
    service_levels += mask & IBV_QP_AV && attributes->ah_attr.sl == 5;
    return real.modify_qp(pair, attributes, mask);
}

static uint32_t *options_of(const struct ibv_qp *pair)
{
    return &ece_options[((const struct rdma_link *)pair->qp_context)->nic->rank];
}

static int query_ece(struct ibv_qp *pair, struct ibv_ece *ece)
{
    *ece = (struct ibv_ece){.vendor_id = 0x15b3, .options = *options_of(pair)};
    return 0;
}

static int set_ece(struct ibv_qp *pair, struct ibv_ece *ece)
{
    cr_assert_neq(pair->state, IBV_QPS_RTS);
    *options_of(pair) &= ece->options;
    return 0;
}

Test(rdma_link, the_device_is_asked_for_relaxed_ordering_ece_and_the_service_level)
{
    open_rdma_nics(&epoll_backend);
    real = verbs;
    verbs.reg_mr_iova2 = note_region;
    verbs.modify_qp = note_path;
    verbs.query_ece = query_ece;
    verbs.set_ece = set_ece;
    connect_sides();
    register_buffer(0, pattern, sizeof pattern);
    cr_assert_eq(relaxed_bytes, 2 * nics[0]->ring_bytes + sizeof pattern, "not control messages");
    cr_assert_eq(service_levels, 2);
    cr_assert(ece_options[0] == 0x2 && ece_options[1] == 0x2);
    tear_down();
}
