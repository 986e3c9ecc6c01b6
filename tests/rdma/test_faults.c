/* Faults in the middle of traffic. Rank 0 is at one end of a cable, and the others at the other. */
#include "base/util.h"
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "messages/payload.h"
#include "rdma/guest.h"
#include "support/getenv_spy.h"
#include "support/process.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <stdio.h>
#include <unistd.h>

#define BUFFER_BYTES (256 * KIB)

/* In the guest's time. The first is the tests' liveness period, with room to spare. */
enum {
    ERROR_WITHIN_MS = 8000,
    DESTROY_WITHIN_MS = 3000
};

/* Each is also the number of its test's cable. */
enum fault {
    SOME_LOSS = 1,
    PEER_KILLED,
    TOTAL_LOSS,
    LINK_DOWN,
    DEVICE_REMOVED,
    NO_FAULT,
    BRIEF_LOSS = 10, /* other tests have the cables up to here */
    BRIEF_LOSS_IN_A_GOODBYE
};

static void lose_packets(int cable, const char *share)
{
    guest_run(
        "for end in left right; do tc qdisc add dev ${end}%d root netem loss %s || exit; done",
        cable, share);
}

static void strike(const struct rank *self)
{
    if (self->variant == PEER_KILLED)
        rank_kill(self->rank);
    else if (self->variant == TOTAL_LOSS)
        lose_packets(self->variant, "100%");
    else if (self->variant == LINK_DOWN)
        guest_run("ip link set left%d down", self->variant);
    else /* this returns only when every process has closed the device */
        guest_run("rdma link delete rxe_left%d >/dev/null 2>&1 &", self->variant);
}

static void submit(gyre_comm *comm, void *buffer, gyre_request **request)
{
    CHECK_OK(gyre_broadcast(comm, buffer, buffer, BUFFER_BYTES, GYRE_U8, 1,
                            GYRE_OPTS(.request = request)));
}

static void suffer(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    void *buffer = NULL;
    gyre_request *request = NULL;
    CHECK_OK(gyre_alloc(comm, BUFFER_BYTES, &buffer, NULL));
    trial_run_small(self, comm);
    rank_barrier(self);

    uint64_t start = process_now_ms();
    submit(comm, buffer, &request);
    if (self->rank == 0)
        strike(self);
    gyre_status status = gyre_wait(request);
    while (status == GYRE_OK)
        status = gyre_broadcast(comm, buffer, buffer, BUFFER_BYTES, GYRE_U8, 1, NULL);
    CHECK_STATUS(status, GYRE_ERR_PEER_LOST);
    if (self->variant == PEER_KILLED || (self->variant == DEVICE_REMOVED && self->rank == 0))
        CHECK_CONTAINS(gyre_last_error(), "rank 0");
    CHECK(process_now_ms() - start < ERROR_WITHIN_MS);

    start = process_now_ms();
    CHECK_OK(gyre_free(buffer));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK(process_now_ms() - start < DESTROY_WITHIN_MS);
    getenv_spy_check();
}

static void run_on_cable(rank_function *function, int size, enum fault fault, const char *settings)
{
    char left[32], right[32];
    (void)snprintf(left, sizeof left, "rdma_device=rxe_left%d", fault);
    (void)snprintf(right, sizeof right, "rdma_device=rxe_right%d", fault);
    guest_lay_cable(fault);
    paths_run(JOB(function, size, .variant = fault, .settings = settings,
                  .rank_settings = {left, right, right}),
              OVER_RDMA " log=debug");
}

/* With no heartbeats, only RDMA itself can tell. */
Test(rdma_faults, a_killed_peer_fails_every_rank)
{
    run_on_cable(suffer, 3, PEER_KILLED, "liveness=none");
}

Test(rdma_faults, a_removed_device_fails_every_rank)
{
    run_on_cable(suffer, 3, DEVICE_REMOVED, "liveness=3s");
}

Test(rdma_faults, a_link_set_down_fails_every_rank)
{
    run_on_cable(suffer, 3, LINK_DOWN, "liveness=3s loop=epoll");
}

Test(rdma_faults, total_loss_fails_every_rank)
{
    run_on_cable(suffer, 3, TOTAL_LOSS, "liveness=3s");
}

static void add_up_despite_loss(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    if (self->rank == 0)
        lose_packets(self->variant, "1%");
    rank_barrier(self);
    /* Until the device has had to mend several gaps, however the dice fall. */
    for (unsigned seed = 0, gaps = 0; gaps < 8; seed++) {
        trial_run(TRIAL(seed % 2 ? 100003 : 101, GYRE_F32, GYRE_SUM, .seed = seed), self, comm);
        gaps = (unsigned)(guest_counter("rxe_left1", "out_of_seq_request") +
                          guest_counter("rxe_right1", "out_of_seq_request"));
        rank_broadcast(self, 0, &gaps, sizeof gaps);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

Test(rdma_faults, a_loss_of_one_in_a_hundred_gives_right_results)
{
    run_on_cable(add_up_despite_loss, 2, SOME_LOSS, "liveness=5s");
}

/* For 70% of the liveness period. */
static void sit_out_an_outage(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    int cable = self->variant;
    trial_run_small(self, comm);
    rank_barrier(self);
    if (self->rank == 1)
        lose_packets(cable, "100%");
    rank_barrier(self);
    if (self->rank == 0) {
        message_send(comm, 1, 0, SHORT_BYTES, 0);
    } else {
        process_sleep_ms(5600);
        guest_run("tc qdisc del dev left%d root; tc qdisc del dev right%d root", cable, cable);
        message_expect(comm, 0, 0, SHORT_BYTES, 0);
    }
    if (self->variant == BRIEF_LOSS)
        trial_run_small(self, comm);
    else if (self->rank == 1)
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
    CHECK_OK(gyre_comm_destroy(comm));
}

Test(rdma_faults, an_outage_of_most_of_a_period_is_survived)
{
    run_on_cable(sit_out_an_outage, 2, BRIEF_LOSS, "liveness=8s");
}

Test(rdma_faults, a_goodbye_outlasts_an_outage)
{
    run_on_cable(sit_out_an_outage, 2, BRIEF_LOSS_IN_A_GOODBYE, "liveness=8s");
}

/* The messages use up the link's credits, so that the goodbye cannot leave until the peer runs
 * again. Rank 2 is outside the communicator. */
static void leave_a_stopped_peer(const struct rank *self)
{
    enum {
        STOPPED,
        SENT
    };
    atomic_uint *sent = self->shared;
    struct rank member = *self;
    member.size = 2;
    gyre_comm *comm = self->rank < 2 ? paths_create_comm(&member) : NULL;
    struct tally last;
    rank_barrier(self);
    if (self->rank == 0) {
        event_await(STOPPED, 1);
        for (bool went = true; went; *sent += went) {
            last = (struct tally){0};
            CHECK_OK(gyre_send(comm, NULL, 0, GYRE_U8, 1, (int)*sent, TALLY_OPTS(&last, )));
            for (int i = 0; i < 500 && last.calls == 0; i++)
                process_sleep_ms(1);
            went = last.calls > 0;
        }
        event_post(SENT);
    } else if (self->rank == 1) {
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
        CHECK(*sent > 0);
        for (unsigned tag = 0; tag < *sent; tag++)
            CHECK_OK(gyre_recv(comm, NULL, 0, GYRE_U8, 0, (int)tag, NULL));
    } else {
        rank_stop(1);
        event_post(STOPPED);
        event_await(SENT, 1);
        process_sleep_ms(1500);
        rank_resume(1);
    }
    CHECK_OK(gyre_comm_destroy(comm));
    if (self->rank == 0)
        tally_await(&last);
}

TEST_ON(rdma_faults, a_goodbye_waits_for_a_stopped_peer, OVER_RDMA " rdma_device=rxe0 liveness=30s",
        leave_a_stopped_peer, 3)

static void watch_the_cable(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    /* Each rank sees what comes in at its end. */
    struct sockaddr_ll end = {.sll_family = AF_PACKET,
                              .sll_protocol = htons(ETH_P_IP),
                              .sll_ifindex = (int)if_nametoindex(self->rank ? "right6" : "left6")};
    int tap = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, 0), packets = 0;
    CHECK_EQUAL(bind(tap, (struct sockaddr *)&end, sizeof end), 0);
    rank_barrier(self);
    trial_run_small(self, comm);
    for (struct iphdr header; read(tap, &header, sizeof header) > 0; packets++)
        CHECK_EQUAL(header.tos, 106);
    CHECK(packets > 0);
    CHECK_EQUAL(close(tap), 0);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

Test(rdma_cable, packets_carry_the_traffic_class_both_ways)
{
    run_on_cable(watch_the_cable, 2, NO_FAULT, "rdma_traffic_class=106");
}

static void create_and_add_up(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    trial_run(TRIAL(101, GYRE_F32, GYRE_SUM), self, comm);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

/* The delay is longer than one try at an address. */
Test(rdma_cable, a_late_answer_to_arp_is_waited_for)
{
    guest_lay_cable(7);
    guest_run("tc qdisc add dev right7 root netem delay 150ms");
    paths_run(JOB(create_and_add_up, 2,
                  .rank_settings = {"rdma_device=rxe_left7", "rdma_device=rxe_right7"}),
              OVER_RDMA);
}
