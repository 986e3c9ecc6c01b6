/* A network that is cut, in two or at single links. The ranks are in network namespaces joined by
 * veth pairs, inside a user namespace of the job's own, and nftables drops what is to be lost. */
#include "host/tally.h"
#include "recovery/survivors.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    RANKS = 4,
    FIRST_FAR_RANK = 2
};

__attribute__((format(printf, 1, 2))) static bool shell(const char *format, ...)
{
    char command[512] = "PATH=$PATH:/usr/sbin:/sbin; ";
    size_t used = strlen(command);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(command + used, sizeof command - used, format, arguments);
    va_end(arguments);
    return system(command) == 0; /* NOLINT(cert-env33-c) */
}

static void enter(pid_t owner, const char *kind)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/ns/%s", owner, kind);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK_THAT(setns(fd, 0) == 0, "cannot enter %s", path);
    close(fd);
}

static bool become_root_of_a_namespace(void)
{
    char map[32];
    int length = snprintf(map, sizeof map, "0 %u 1", geteuid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
        return false;
    int fd = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
    bool mapped = write(fd, map, (size_t)length) == length;
    close(fd);
    return mapped;
}

/* Returns rank 0's process, which has a network namespace with a veth pair, `near` and `far`. */
static pid_t enter_the_jobs_namespace(const struct rank *self)
{
    pid_t near = getpid();
    if (self->rank == 0 && !(become_root_of_a_namespace() && shell("nft add table inet cut") &&
                             shell("ip link add name near type veth peer name far")))
        rank_skip("this machine lacks nftables, or namespaces with a veth pair");
    rank_broadcast(self, 0, &near, sizeof near);
    if (self->rank != 0)
        enter(near, "user");
    return near;
}

static gyre_comm *create(const struct rank *self)
{
    gyre_comm *comm = NULL;
    CHECK_OK(gyre_init(self->settings));
    CHECK_OK(
        gyre_comm_create(GYRE_COMM_SPEC(.rank = self->rank, .size = self->size,
                                        .address = "192.0.2.1:7000", .key = "the key of a test"),
                         &comm, NULL));
    trial_run_small(self, comm);
    rank_barrier(self);
    return comm;
}

/* ---- In two ---- */

static void take_places(const struct rank *self)
{
    pid_t near = enter_the_jobs_namespace(self), far = getpid();
    if (self->rank == FIRST_FAR_RANK)
        CHECK(unshare(CLONE_NEWNET) == 0);
    rank_broadcast(self, FIRST_FAR_RANK, &far, sizeof far);
    enter(self->rank < FIRST_FAR_RANK ? near : far, "net");
    if (self->rank == 0)
        CHECK(shell("ip link set dev far netns %d", far));
    rank_barrier(self);
    const char *side = self->rank == 0 ? "near" : "far";
    if (self->rank == 0 || self->rank == FIRST_FAR_RANK)
        CHECK(shell("ip link set lo up && ip address add 192.0.2.%d/24 dev %s && "
                    "ip link set dev %s up",
                    self->rank + 1, side, side));
    rank_barrier(self);
}

static void cut(void)
{
    CHECK(shell("nft 'add chain inet cut inward { type filter hook input priority 0; }; "
                "add chain inet cut outward { type filter hook output priority 0; }; "
                "add rule inet cut inward iifname near drop; "
                "add rule inet cut outward oifname near drop'"));
}

static void be_cut_in_two(const struct rank *self)
{
    gyre_result result = GYRE_RESULT_INIT;
    gyre_comm *smaller = NULL;
    bool is_near = self->rank < FIRST_FAR_RANK;
    take_places(self);
    gyre_comm *comm = create(self);
    if (self->rank == 0)
        cut();
    rank_barrier(self);

    CHECK_STATUS(gyre_barrier(comm, GYRE_OPTS(.result = &result)), GYRE_ERR_PEER_LOST);
    tally_check_blame(&result, GYRE_ERR_PEER_LOST, result.peer);
    CHECK_CONTAINS(result.message, "fell silent");
    CHECK((result.peer < FIRST_FAR_RANK) != is_near);

    CHECK_STATUS(gyre_comm_shrink(comm, NULL, &smaller, NULL),
                 is_near ? GYRE_OK : GYRE_ERR_NO_QUORUM);
    if (is_near)
        survivors_check(self, smaller, all_ranks(FIRST_FAR_RANK));
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(smaller));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
}

TEST_ON(partition, both_sides_name_the_other_and_only_one_goes_on, "liveness=2s", be_cut_in_two,
        RANKS, .hosts = "aabb", .manual_init = true)

/* ---- Single links ---- */

/* Each rank has a namespace of its own, and rank 0's holds the bridge. */
static void join_a_bridge(const struct rank *self)
{
    pid_t hub = enter_the_jobs_namespace(self);
    if (self->rank == 0 && !shell("ip link add name own type bridge"))
        rank_skip("this machine lacks bridges");
    rank_barrier(self);
    if (self->rank != 0)
        CHECK(unshare(CLONE_NEWNET) == 0 &&
              shell("ip link add name own type veth peer name port%d netns %d", self->rank, hub));
    CHECK(shell("ip link set lo up && ip address add 192.0.2.%d/24 dev own && "
                "ip link set dev own up && nft 'add table inet cut; "
                "add chain inet cut inward { type filter hook input priority 0; }'",
                self->rank + 1));
    rank_barrier(self);
    for (int rank = 1; self->rank == 0 && rank < self->size; rank++)
        CHECK(shell("ip link set dev port%d master own up", rank));
    rank_barrier(self);
}

struct links {
    unsigned deaf_to[5]; /* by rank: those whose packets it drops */
    bool is_in_shrink;   /* they are cut when all but the last rank have begun to shrink */
    unsigned left_out;
};

static void cut_links(const struct rank *self, const struct links *links)
{
    for (int rank = 0; rank < self->size; rank++) {
        if (links->deaf_to[self->rank] & BIT(rank))
            CHECK(shell("nft add rule inet cut inward ip saddr 192.0.2.%d drop", rank + 1));
    }
    rank_barrier(self);
}

static void lose_links(const struct rank *self)
{
    const struct links *links = self->argument;
    bool is_left_out = links->left_out & BIT(self->rank);
    bool is_early = links->is_in_shrink && self->rank < self->size - 1;
    gyre_comm *smaller = NULL;
    gyre_request *request = NULL;
    join_a_bridge(self);
    gyre_comm *comm = create(self);
    if (is_early) {
        CHECK_OK(gyre_comm_shrink(comm, NULL, &smaller, GYRE_OPTS(.request = &request)));
        for (int i = 0; i < 100; i++, usleep(1000))
            CHECK_STATUS(gyre_test(request), GYRE_PENDING);
    }
    rank_barrier(self);
    cut_links(self, links);
    if (!links->is_in_shrink)
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_PEER_LOST);

    CHECK_STATUS(is_early ? gyre_wait(request) : gyre_comm_shrink(comm, NULL, &smaller, NULL),
                 is_left_out ? GYRE_ERR_EXCLUDED : GYRE_OK);
    if (!is_left_out)
        survivors_check(self, smaller, all_ranks(self->size) & ~links->left_out);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(smaller));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
}

#define TEST_LINKS(name, size, ...)                                                                \
    static const struct links name = {__VA_ARGS__};                                                \
    TEST_ON(partition, name, "liveness=2s spin=0", lose_links, size,                               \
            .hosts = &"abcde"[5 - (size)], .manual_init = true, .argument = &(name),               \
            .argument_bytes = sizeof(name))

TEST_LINKS(a_cut_link_costs_one_of_its_ends, 5, {[1] = BIT(3), [3] = BIT(1)}, .left_out = BIT(3))
TEST_LINKS(a_rank_that_lost_two_links_goes_before_its_neighbours, 5, {[0] = BIT(1) | BIT(2)},
           .left_out = BIT(0))
TEST_LINKS(a_link_may_be_cut_one_way_during_the_shrink, 3, {[1] = BIT(0)}, .is_in_shrink = true,
           .left_out = BIT(1))

static void lack_a_route_for_a_moment(const struct rank *self)
{
    gyre_comm *smaller = NULL;
    gyre_request *request = NULL;
    join_a_bridge(self);
    gyre_comm *comm = create(self);
    if (self->rank == 1)
        CHECK(shell("ip route add unreachable 192.0.2.0/25"));
    rank_barrier(self);
    CHECK_OK(gyre_comm_shrink(comm, NULL, &smaller, GYRE_OPTS(.request = &request)));
    for (int i = 0; i < 100; i++, usleep(1000))
        CHECK_STATUS(gyre_test(request), GYRE_PENDING);
    rank_barrier(self);
    if (self->rank == 1)
        CHECK(shell("ip route del unreachable 192.0.2.0/25"));
    CHECK_OK(gyre_wait(request));
    survivors_check(self, smaller, all_ranks(self->size));
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(smaller));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
}

TEST_ON(partition, a_shrink_rides_out_a_moment_without_a_route, "spin=0", lack_a_route_for_a_moment,
        3, .hosts = "abc", .manual_init = true)
