/* Hosts with several ports and addresses, of which only some reach the peer. */
#include "base/util.h"
#include "host/paths.h"
#include "host/trial.h"
#include "rdma/guest.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>

#define BUFFER_BYTES (64 * KIB)

enum {
    WITHOUT_RDMACM = 1
};

/* What the log of each rank must say. */
struct expected {
    char routes[4][96];
};

static void connect_and_send(const struct rank *self)
{
    const struct expected *expected = self->argument;
    if (self->variant == WITHOUT_RDMACM) {
        CHECK_EQUAL(unshare(CLONE_NEWNS), 0);
        CHECK_EQUAL(mount("/dev/null", "/dev/infiniband/rdma_cm", NULL, MS_BIND, NULL), 0);
    }
    CHECK_OK(gyre_init(self->settings));
    gyre_comm *comm = paths_create_comm(self);
    char *log = rank_output(), *buffer = NULL;
    CHECK_CONTAINS(log, expected->routes[self->rank]);
    free(log);

    trial_run(TRIAL(10007, GYRE_F32, GYRE_SUM), self, comm);
    CHECK_OK(gyre_alloc(comm, BUFFER_BYTES, (void **)&buffer, NULL));
    buffer[BUFFER_BYTES - 1] = (char)(self->rank + 1);
    CHECK_OK(gyre_broadcast(comm, buffer, buffer, BUFFER_BYTES, GYRE_U8, 0, NULL));
    CHECK_EQUAL(buffer[BUFFER_BYTES - 1], 1);
    CHECK_OK(gyre_free(buffer));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
}

#define RUN(expected, ...)                                                                         \
    paths_run(JOB(connect_and_send, __VA_ARGS__, .manual_init = true, .argument = &(expected),     \
                  .argument_bytes = sizeof(expected)),                                             \
              "rdma=on log=info liveness=2s scratch=256K")

/* Each rank is on the rail of its place on its host, and so half of the pairs must change rails. */
Test(rdma_routes, ranks_spread_over_rails_and_each_pair_finds_one_that_both_have)
{
    struct expected expected = {{"rank 2 by rdma, through rxe_left13:1 to 198.51.100.132",
                                 "rank 3 by rdma, through rxe_left14:1 to 198.51.100.142",
                                 "rank 1 by rdma, through rxe_right13:1 to 198.51.100.131",
                                 "rank 0 by rdma, through rxe_right14:1 to 198.51.100.141"}};
    const char *left = "rdma_device='rxe_left13,rxe_left14'",
               *right = "rdma_device='=rxe_right13:1,rxe_right14:1'";
    guest_lay_cable(13);
    guest_lay_cable(14);
    RUN(expected, 4, .hosts = "aabb", .rank_settings = {left, left, right, right});
}

/* The first cable lets ARP through, so only the trial of traffic can tell. */
Test(rdma_routes, a_route_that_fails_its_trial_gives_way_to_the_next)
{
    struct expected expected = {{"through rxe_left16:1", "through rxe_right16:1"}};
    guest_lay_cable(15);
    guest_lay_cable(16);
    guest_drop_large_packets(15);
    RUN(expected, 2, .hosts = "ab",
        .rank_settings = {"rdma_device='rxe_left15,rxe_left16'",
                          "rdma_device='rxe_right15,rxe_right16'"});
}

Test(rdma_routes, ports_with_different_mtus_agree_on_the_smaller)
{
    struct expected expected = {{"through rxe_left17:1", "through rxe_right17:1"}};
    guest_lay_cable(17);
    guest_run("ip link set left17 mtu 1500");
    RUN(expected, 2, .hosts = "ab",
        .rank_settings = {"rdma_device=rxe_left17", "rdma_device=rxe_right17"});
}

Test(rdma_routes, a_container_with_only_the_device_connects_through_verbs)
{
    struct expected expected = {{"to 198.51.100.182", "to 198.51.100.181"}};
    guest_lay_cable(18);
    RUN(expected, 2, .hosts = "ab", .variant = WITHOUT_RDMACM,
        .rank_settings = {"rdma_device=rxe_left18", "rdma_device=rxe_right18"});
}

/* The GID at index 0 is made from the port's MAC address, and the one at 1 is its IPv4 address. */
Test(rdma_routes, the_gid_index_is_obeyed)
{
    struct expected expected = {{"through rxe0:1 to fe80:", "through rxe0:1 to fe80:"}};
    RUN(expected, 2, .hosts = "ab", .settings = "rdma_device=rxe0 rdma_gid_index=0");
}
