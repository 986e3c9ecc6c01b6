/* One rank cannot have RDMA. Its pairs stay on TCP and keep the reason; the other pair moves. */
#include "host/paths.h"
#include "host/trial.h"
#include "rdma/guest.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    UNLUCKY_RANK = 1
};

enum lack {
    LACKS_LIBRARIES,
    LACKS_DEVICE,
    LACKS_PINNED_MEMORY,
    LACKS_NAMED_PORT,
    LACKS_LARGE_PACKETS,
    LACKS_ARP,
    LACKS_ALL_BUT_EFA
};

static const char *const reasons[] = {[LACKS_LIBRARIES] = "the RDMA libraries do not load",
                                      [LACKS_DEVICE] = "there is no RDMA device",
                                      [LACKS_PINNED_MEMORY] = "raise `ulimit -l` from 512 KiB",
                                      [LACKS_NAMED_PORT] = "GYRE_RDMA_DEVICE is \"mlx5_9\"",
                                      [LACKS_LARGE_PACKETS] = "a trial of traffic fails",
                                      [LACKS_ARP] = "at rank 1, cannot reach 198.51.100.81",
                                      [LACKS_ALL_BUT_EFA] =
                                          "rdmap0s6 is neither InfiniBand nor RoCE"};

static void hide_library(const char *name)
{
    struct link_map *map = NULL;
    char path[PATH_MAX];
    void *library = dlopen(name, RTLD_LAZY);
    CHECK(library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 && realpath(map->l_name, path));
    CHECK_EQUAL(dlclose(library), 0);
    CHECK_EQUAL(mount("/dev/null", path, NULL, MS_BIND, NULL), 0);
}

static void limit_pinned_memory(rlim_t bytes)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    CHECK_EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}), 0);
    CHECK_EQUAL(syscall(SYS_capset, &header, none), 0); /* the limit does not bind root */
}

static void start(const struct rank *self)
{
    CHECK(guest_is_here());
    if (self->rank == UNLUCKY_RANK) {
        CHECK_EQUAL(unshare(CLONE_NEWNS), 0);
        if (self->variant == LACKS_LIBRARIES)
            hide_library("librdmacm.so.1");
        if (self->variant == LACKS_DEVICE)
            CHECK_EQUAL(mount("none", "/dev/infiniband", "tmpfs", 0, NULL), 0);
        if (self->variant == LACKS_ALL_BUT_EFA)
            guest_run(
                "set -e; mount -t tmpfs none /sys/class/infiniband; cd /sys/class/infiniband\n"
                "mkdir -p rdmap0s6/ports/1; echo '4: ACTIVE' >rdmap0s6/ports/1/state\n"
                "echo '7: unspecified' >rdmap0s6/node_type");
        if (self->variant == LACKS_PINNED_MEMORY)
            limit_pinned_memory(512 << 10);
    }
    CHECK_OK(gyre_init(self->settings));
}

static void fall_back(const struct rank *self)
{
    start(self);
    gyre_comm *comm = rank_create_comm(self);
    for (int peer = 0; peer < self->size; peer++) {
        const char *path = NULL;
        CHECK_OK(gyre_comm_path(comm, peer, GYRE_HOST, &path));
        if (peer != self->rank)
            CHECK_TEXT(path, peer == UNLUCKY_RANK || self->rank == UNLUCKY_RANK ? "tcp" : "rdma");
    }
    trial_run(TRIAL(20011, GYRE_F32, GYRE_SUM), self, comm);
    if (self->variant == LACKS_DEVICE) /* with no second warning */
        CHECK_OK(gyre_comm_destroy(rank_create_comm(self)));
    char *log = rank_output();
    const char *warning = strstr(log, "warning: ");
    CHECK(warning && !strstr(warning + 1, "warning: "));
    CHECK_CONTAINS(warning, "this host has an active RDMA port, but");
    CHECK_CONTAINS(warning, reasons[self->variant]);
    free(log);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
}

static void insist(const struct rank *self)
{
    start(self);
    gyre_comm_spec spec = rank_spec(self);
    gyre_comm *comm = NULL;
    CHECK_STATUS(gyre_comm_create(&spec, &comm, NULL), GYRE_ERR_UNSUPPORTED);
    CHECK_CONTAINS(gyre_last_error(), "GYRE_TRANSPORT is rdma");
    CHECK_CONTAINS(gyre_last_error(), "at rank 1");
    CHECK_CONTAINS(gyre_last_error(), reasons[self->variant]);
    CHECK_OK(gyre_finalize());
}

#define FALLS_BACK(name, ...)                                                                      \
    TEST_ON(rdma_fallback, name, "rdma=on rdma_device=rxe0", fall_back, 3, .hosts = "abc",         \
            .manual_init = true, .variant = __VA_ARGS__)

FALLS_BACK(a_rank_without_the_libraries_stays_on_tcp, LACKS_LIBRARIES)
FALLS_BACK(a_rank_without_a_device_stays_on_tcp, LACKS_DEVICE)
FALLS_BACK(a_rank_with_only_efa_stays_on_tcp, LACKS_ALL_BUT_EFA)
FALLS_BACK(a_rank_with_a_low_ulimit_stays_on_tcp, LACKS_PINNED_MEMORY)

TEST_ON(rdma_fallback, the_reason_is_the_error_when_rdma_is_forced, OVER_RDMA, insist, 3,
        .manual_init = true, .variant = LACKS_NAMED_PORT,
        .rank_settings = {[UNLUCKY_RANK] = "rdma_device=mlx5_9"})

static void stay_on_tcp_in_silence(const struct rank *self)
{
    const char *path = NULL;
    gyre_comm *comm = rank_create_comm(self);
    CHECK_OK(gyre_comm_path(comm, !self->rank, GYRE_HOST, &path));
    CHECK_TEXT(path, "tcp");
    char *log = rank_output();
    CHECK_TEXT(log, "");
    free(log);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(rdma_fallback, turning_rdma_off_causes_no_warning, "log=warn", stay_on_tcp_in_silence, 2,
        .hosts = "ab", .rank_settings = {"rdma=on", "rdma=off"})

Test(rdma_fallback, a_path_that_drops_large_packets_fails_its_probe)
{
    guest_lay_cable(9);
    guest_drop_large_packets(9);
    paths_run(JOB(fall_back, 2, .hosts = "ab", .manual_init = true, .variant = LACKS_LARGE_PACKETS,
                  .rank_settings = {"rdma_device=rxe_left9", "rdma_device=rxe_right9"}),
              "rdma=on liveness=3s");
}

Test(rdma_fallback, a_port_that_cannot_be_found_is_given_up)
{
    guest_lay_cable(8);
    guest_run("tc qdisc add dev right8 root netem loss 100%%");
    paths_run(JOB(fall_back, 2, .hosts = "ab", .manual_init = true, .variant = LACKS_ARP,
                  .rank_settings = {"rdma_device=rxe_left8", "rdma_device=rxe_right8"}),
              "rdma=on liveness=none");
}

/* With no descriptor to spare libibverbs cannot ask the kernel, and takes it for an old one. */
static void register_on_an_old_kernel(const struct rank *self)
{
    static char buffer[64 << 10];
    gyre_comm *comm = paths_create_comm(self);
    gyre_region *region = NULL;
    struct rlimit files;
    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &files), 0);
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, files.rlim_max}), 0);
    CHECK_OK(gyre_register(comm, buffer, sizeof buffer, &region, NULL));
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &files), 0);
    char *log = rank_output();
    CHECK_CONTAINS(log, "with a copy: on this system a fork");
    free(log);

    buffer[sizeof buffer - 1] = self->rank == 0 ? 'x' : '\0';
    CHECK_OK(gyre_broadcast(comm, buffer, buffer, sizeof buffer, GYRE_U8, 0, NULL));
    CHECK_EQUAL(buffer[sizeof buffer - 1], 'x');
    CHECK_OK(gyre_deregister(region, NULL));
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(rdma_fallback, memory_that_a_fork_could_move_goes_with_a_copy, OVER_RDMA,
        register_on_an_old_kernel, 2)

static void create_without_a_key(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    gyre_comm *comm = NULL;
    spec.key = NULL;
    CHECK_STATUS(gyre_comm_create(&spec, &comm, NULL), GYRE_ERR_UNSUPPORTED);
    CHECK_CONTAINS(gyre_last_error(), "there is no GYRE_KEY");
}

TEST_ON(rdma_fallback, a_job_without_a_key_opens_no_port, OVER_RDMA, create_without_a_key, 2)
