/* The suite on host buffers, for each transport and layout. */
#include "base/util.h"
#include "conformance/host_memory.h"
#include "conformance/rma.h"
#include "conformance/rma_host.h"
#include "conformance/suite.h"
#include "host/paths.h"
#include "host/sandbox.h"
#include "support/process.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* A job's variant. Under a sanitizer, every job takes a smaller share. */
enum extent {
    A_SHARE,
    EVERY_CASE
};

static void check_results(const struct rank *self)
{
    size_t effort = self->variant == EVERY_CASE ? 0 : 256 * KIB;
    struct memory memory = host_memory_open(self, UNDER_SANITIZER ? 24 * KIB : effort);
    suite_check_refusals(&memory);
    suite_check_results(&memory);
    suite_check_broadcast_bytes(&memory);
    host_memory_close(&memory);
}

#define CONFORMS(name, path, ...) TEST_ON(results, name, path, check_results, __VA_ARGS__)

CONFORMS(one_rank_conforms, "", 1)
CONFORMS(two_ranks_conform_over_shm, "transport=shm", 2, .variant = EVERY_CASE)
CONFORMS(three_ranks_conform_over_shm, "transport=shm", 3, .variant = EVERY_CASE)
CONFORMS(four_threads_conform_over_shm, "transport=shm", 4, .threads = 4)
CONFORMS(five_ranks_conform_over_shm_with_the_least_scratch, "transport=shm scratch=256K", 5)
CONFORMS(eight_ranks_conform_over_shm_on_epoll, "transport=shm loop=epoll", 8)
CONFORMS(two_ranks_conform_over_tcp_on_epoll, "transport=tcp loop=epoll", 2)
CONFORMS(three_ranks_conform_over_tcp, "transport=tcp", 3)
CONFORMS(eight_ranks_conform_over_tcp_with_the_least_scratch, "transport=tcp scratch=256K", 8)
CONFORMS(hosts_of_one_and_three_conform, "", 4, .hosts = "abbb", .variant = EVERY_CASE)
CONFORMS(hosts_of_three_and_four_conform, "", 7, .hosts = "aaabbbb")
CONFORMS(interleaved_hosts_conform, "", 4, .hosts = "abab")
CONFORMS(three_uneven_hosts_conform_with_the_least_scratch, "scratch=256K", 6, .hosts = "cabacc")
CONFORMS(four_ranks_apart_conform, "", 4, .hosts = "abcd")
CONFORMS(five_ranks_apart_conform_on_epoll, "loop=epoll", 5, .hosts = "edcba")
CONFORMS(eight_ranks_apart_conform, "", 8, .hosts = "abcdefgh")

static void check_results_with_reads_refused(const struct rank *self)
{
    if (self->rank == 1)
        sandbox_refuse(SYS_process_vm_readv, ANY_ARGUMENT, EPERM);
    CHECK_OK(gyre_init(self->settings));
    check_results(self);
    CHECK_OK(gyre_finalize());
}

TEST_ON(results, two_ranks_conform_over_shm_if_one_cannot_read_the_other, "transport=shm",
        check_results_with_reads_refused, 2, .manual_init = true)
TEST_ON(results, three_ranks_conform_over_shm_if_one_cannot_read_the_others, "transport=shm",
        check_results_with_reads_refused, 3, .manual_init = true)

static void check_disagreements(const struct rank *self)
{
    struct memory memory = host_memory_open(self, 0);
    suite_check_disagreements(&memory);
    host_memory_close(&memory);
}

TEST_EACH_TRANSPORT(disagreements, every_rank_hears_of_a_mismatch, check_disagreements, 3)
TEST_ON(disagreements, every_rank_hears_of_a_mismatch_across_hosts, "", check_disagreements, 6,
        .hosts = "abacbd")

static void check_layers(const struct rank *self)
{
    struct memory memory = host_memory_open(
        self, self->variant == EVERY_CASE && !UNDER_SANITIZER ? 640 * KIB : 72 * KIB);
    suite_check_rmsnorm(&memory);
    suite_check_dispatch(&memory);
    host_memory_close(&memory);
}

TEST_ON(fused, one_rank_conforms, "", check_layers, 1)
TEST_ON(fused, two_ranks_conform_over_shm, "transport=shm", check_layers, 2, .variant = EVERY_CASE)
TEST_ON(fused, three_ranks_conform_over_tcp_on_epoll, "transport=tcp loop=epoll", check_layers, 3)
TEST_ON(fused, uneven_hosts_conform, "", check_layers, 5, .hosts = "abacb")

static void check_moe(const struct rank *self)
{
    struct memory memory = host_memory_open(
        self, self->variant == EVERY_CASE && !UNDER_SANITIZER ? 900 * KIB : 32 * KIB);
    suite_check_moe(&memory);
    suite_check_moe_mistakes(&memory);
    host_memory_close(&memory);
}

TEST_ON(moe, one_rank_conforms, "", check_moe, 1)
TEST_ON(moe, two_ranks_conform_over_shm, "transport=shm", check_moe, 2, .variant = EVERY_CASE)
TEST_ON(moe, uneven_hosts_conform, "", check_moe, 5, .hosts = "abacb")

static void lose_an_expert_rank(const struct rank *self)
{
    struct memory memory = host_memory_open(self, 0);
    suite_check_moe_survives_a_kill(&memory, self->variant);
    host_memory_close(&memory);
}

TEST_ON(moe, survivors_go_on_after_a_kill_in_a_dispatch, "", lose_an_expert_rank, 4)
TEST_ON(moe, survivors_go_on_after_a_kill_in_a_combine, "", lose_an_expert_rank, 3, .hosts = "aab",
        .variant = 1)

enum transfer_part {
    RESULTS,
    DEREGISTRATION,
    CANCELLATION,
    LATE_DECODER
};

static void check_transfers(const struct rank *self)
{
    struct transfer_site site = {.self = self, .bytes = (UNDER_SANITIZER ? 1 : 3) * MIB};
    gyre_comm_spec spec = rank_spec(self);
    spec.size = self->variant == LATE_DECODER ? 2 : self->size;
    site.comm = self->rank < spec.size ? rank_create_comm_from(self, spec) : NULL;
    if (self->variant == RESULTS)
        rma_check_results(&site);
    else if (self->variant == DEREGISTRATION)
        rma_check_deregistration(&site);
    else if (self->variant == CANCELLATION)
        rma_check_cancellation(&site);
    else
        rma_check_late_decoder(&site);
    CHECK_OK(gyre_comm_destroy(site.comm));
}

TEST_EACH_TRANSPORT(rma, scattered_blocks_arrive, check_transfers, 3)
TEST_ON(rma, scattered_blocks_arrive_on_epoll, "transport=tcp loop=epoll", check_transfers, 2,
        .threads = 2)
TEST_EACH_TRANSPORT(rma, nothing_lands_after_deregistration, check_transfers, 2,
                    .variant = DEREGISTRATION)
TEST_EACH_TRANSPORT(rma, a_late_decoder_is_served_and_killed, check_transfers, 3,
                    .variant = LATE_DECODER)

TEST_EACH_TRANSPORT(rma, nothing_lands_after_a_cancellation, check_transfers, 2,
                    .variant = CANCELLATION)

#define ON_EACH_TRANSPORT(name) TEST_EACH_TRANSPORT(rma, name, name, 2)
RMA_HOST_CASES(ON_EACH_TRANSPORT)

static void check_transfers_without_tracing(const struct rank *self)
{
    sandbox_refuse(SYS_process_vm_readv, ANY_ARGUMENT, EPERM);
    check_transfers(self);
}

TEST_ON(rma, blocks_arrive_where_no_process_may_read_another, "transport=shm",
        check_transfers_without_tracing, 2)

static void get_from_a_stopped_neighbour(const struct rank *self)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for Yama */
    a_stopped_target_serves_a_region_after_its_first_use(self);
}

TEST_ON(rma, a_get_within_a_host_needs_nothing_of_the_target, "transport=shm",
        get_from_a_stopped_neighbour, 2)

#if !UNDER_SANITIZER /* it waits for 10 s */
TEST_ON(rma, a_cancellation_is_bounded_without_heartbeats, "liveness=none",
        a_cancellation_that_is_never_confirmed_fails_the_communicator, 2)
#endif

static void check_huge_messages(const struct rank *self)
{
    if (UNDER_SANITIZER)
        rank_skip("a sanitizer's shadow of 8 GiB is too large");
    unsigned char *buffer =
        mmap(NULL, SUITE_HUGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    (void)madvise(buffer, SUITE_HUGE_BYTES, MADV_HUGEPAGE); /* only for speed */
    struct memory memory = host_memory_open(self, 0);
    suite_check_huge_messages(&memory, buffer);
    host_memory_close(&memory);
    CHECK_EQUAL(munmap(buffer, SUITE_HUGE_BYTES), 0);
}

TEST_ON(huge, counts_and_offsets_above_4_gib_work, "", check_huge_messages, 2, .timeout_ms = 240000)
