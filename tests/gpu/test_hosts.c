/* What is particular to the path between hosts: how much is in flight, what crosses the network,
 * and who is blamed. The hosts are pretended, and the kernel counts each process's TCP bytes. */
#include "gpu/rig_memory.h"

#include "base/util.h"
#include "conformance/sample.h"
#include "host/tally.h"
#include "messages/gpu_payload.h"
#include "support/process.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#define OVER_TCP "rdma=off "

static size_t count_bytes_received(void)
{
    size_t bytes = 0;
    for (int fd = 0; fd < 1024; fd++) {
        struct tcp_info info = {0};
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0)
            bytes += info.tcpi_bytes_received;
    }
    return bytes;
}

static size_t count_hosts(const struct rank *self)
{
    size_t hosts = 1;
    for (int rank = 0; rank < self->size; rank++)
        hosts = greatest(hosts, (size_t)self->host_of_rank[rank] + 1);
    return hosts;
}

/* ---- Long collectives ---- */

/* What each rank must get from other hosts, where all have as many ranks. The sums are of bf16,
 * whose partial sums are twice as long. */
static size_t least_received(const struct rank *self, enum kind kind, size_t bytes)
{
    const size_t ranks = (size_t)self->size, hosts = count_hosts(self);
    const size_t shard = bytes * hosts / ranks, foreign = shard / hosts * (hosts - 1);
    const size_t width = hosts == ranks ? 1 : 2;
    const bool has_root = self->host_of_rank[self->rank] == self->host_of_rank[1];
    switch (kind) {
    case ALLREDUCE:
        return (width + 1) * foreign;
    case REDUCE:
        return (width + has_root) * foreign;
    case REDUCESCATTER:
        return width * foreign;
    case BROADCAST:
        return has_root ? 0 : shard;
    case ALLTOALL:
        return bytes / hosts * (hosts - 1);
    default:
        return foreign;
    }
}

/* A reduction crosses twice, and a broadcast takes the chain. Without a sanitizer the rings wrap.
 */
static void run_long_collectives(const struct rank *self)
{
    static const enum kind kinds[] = {ALLREDUCE, REDUCE,   REDUCESCATTER,  BROADCAST,
                                      ALLGATHER, ALLTOALL, REDUCESCATTERV, ALLGATHERV};
    const bool is_even = self->variant;
    const size_t bytes = (UNDER_SANITIZER ? 576 : 2400) * KIB, ranks = (size_t)self->size;
    struct rig_memory gpu;
    rig_memory_open(&gpu, self, 0);
    for (unsigned i = 0; i < COUNT_OF(kinds); i++) {
        const struct traits *traits = &traits_of[kinds[i]];
        const size_t blocks = traits->in.blocked || traits->out.blocked ? ranks : 1;
        struct specimen specimen;
        specimen_prepare(&specimen,
                         SAMPLE(kinds[i], bytes / blocks / 2 - !is_even, GYRE_BF16,
                                .root = kind_has_root(kinds[i]), .aligned = is_even,
                                .in_place = kind_works_in_place(kinds[i]) && (i + ranks) % 2,
                                .data = i, .seed = i),
                         &gpu.memory);
        const size_t before = count_bytes_received();
        rank_barrier(self);
        specimen_enqueue(&specimen);
        specimen_check(&specimen);
        const size_t received = count_bytes_received() - before;
        const size_t wanted = least_received(self, traits->varies ? kinds[i] - 1 : kinds[i], bytes);
        CHECK_THAT(!is_even || (received >= wanted && received <= wanted + wanted / 50 + 16 * KIB),
                   "%s: %zu bytes came, and %zu would do", traits->name, received, wanted);
        specimen_release(&specimen);
    }
    rig_close(&gpu.rig);
}

#define LONG_COLLECTIVES(size, ...)                                                                \
    rig_run(JOB(run_long_collectives, size, .settings = OVER_TCP SMALL_SCRATCH, __VA_ARGS__))

Test(hosts, each_rank_gets_only_its_own_shard_from_the_other_hosts)
{
    LONG_COLLECTIVES(4, .hosts = "abab", .variant = true, .environment = rig_more_blocks);
    if (!UNDER_SANITIZER)
        LONG_COLLECTIVES(4, .hosts = "abcd", .variant = true);
}

Test(hosts, long_collectives_are_right_on_uneven_hosts)
{
    LONG_COLLECTIVES(7, .hosts = "abbcbca", .environment = rig_more_blocks);
}

/* The ranks of one host then reach each other through the proxy too. */
Test(hosts, long_collectives_are_right_beside_a_host_without_shared_memory)
{
    rig_run(JOB(run_long_collectives, 4, .hosts = "aabb", .settings = OVER_TCP SMALL_SCRATCH,
                .rank_settings = {"transport=tcp", "transport=tcp"}));
}

/* ---- Bytes in flight ---- */

/* The second host enters only when each of its ranks has got so much, so none of it was answered.
 */
static void fill_the_pipeline(const struct rank *self)
{
    const size_t hosts = count_hosts(self), bytes = (hosts > 2 ? 6 : 3) * MIB * (size_t)self->size;
    const gyre_dtype dtypes[] = {GYRE_F32, GYRE_BF16, GYRE_U8};
    struct rig rig = rig_open(self);
    CUdeviceptr buffer = 0;
    CHECK_CUDA(cuMemAlloc(&buffer, bytes));
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        const size_t before = count_bytes_received();
        const size_t wanted = 4 * MIB * (dtypes[i] == GYRE_U8 ? 1 : hosts - 1);
        const uint64_t deadline = process_now_ms() + 15000;
        rank_barrier(self);
        while (self->host_of_rank[self->rank] == 1 && count_bytes_received() - before < wanted) {
            CHECK_THAT(process_now_ms() < deadline, "only %zu bytes were in flight with dtype %d",
                       count_bytes_received() - before, dtypes[i]);
            process_sleep_ms(1);
        }
        void *data = app_pointer(buffer);
        const size_t count = bytes / (dtypes[i] == GYRE_F32 ? 4 : 2);
        CHECK_OK(dtypes[i] == GYRE_U8
                     ? gyre_broadcast(rig.comm, data, data, bytes, GYRE_U8, 0, GPU_OPTS(&rig, ))
                     : gyre_allreduce(rig.comm, data, data, count, dtypes[i], GYRE_SUM,
                                      GPU_OPTS(&rig, )));
        rig_synchronize(&rig);
        CHECK_OK(gyre_comm_status(rig.comm));
    }
    rank_barrier(self);
    CHECK_CUDA(cuMemFree(buffer));
    rig_close(&rig);
}

Test(hosts, four_mib_are_in_flight_to_each_counterpart)
{
    static const char *const layouts[] = {"ab", "aabb", "abc"};
    for (size_t i = 0; i < (UNDER_SANITIZER ? 1 : COUNT_OF(layouts)); i++)
        rig_run(JOB(fill_the_pipeline, (int)strlen(layouts[i]), .hosts = layouts[i],
                    .settings = OVER_TCP "gpu_scratch=48M", .environment = rig_more_blocks));
}

/* ---- The pool of rings ---- */

/* Each rank has more long messages at once than rings to lend, and short ones between them. */
static void send_long_messages_to_all(const struct rank *self)
{
    enum {
        PEERS = 3
    };
    struct rig rig = rig_open(self);
    for (unsigned round = 0; round < (UNDER_SANITIZER ? 1 : 4); round++) {
        struct gpu_payload sent[PEERS], received[PEERS];
        size_t bytes[PEERS];
        for (unsigned i = 0; i < PEERS; i++) {
            bytes[i] = round == 1 ? 100 * i : 1100 * KIB - 150001 * ((i + round) % PEERS);
            sent[i] = gpu_payload_create(&rig, bytes[i], 4 * round + (unsigned)rig.rank);
            received[i] = gpu_payload_create_blank(&rig, bytes[i]);
        }
        CHECK_OK(gyre_group_begin());
        for (int i = 0; i < PEERS; i++) {
            CHECK_OK(gpu_payload_send(&sent[i], rig.rank ^ (i + 1), 0, NULL));
            CHECK_OK(gpu_payload_receive(&received[i], rig.rank ^ (i + 1), 0, NULL));
        }
        CHECK_OK(gyre_group_end(NULL));
        for (int i = 0; i < PEERS; i++) {
            gpu_payload_verify(&received[i], bytes[i], 4 * round + (unsigned)(rig.rank ^ (i + 1)));
            gpu_payload_discard(&sent[i]);
        }
    }
    rig_close(&rig);
}

Test(hosts, long_messages_share_the_rings)
{
    rig_run(JOB(send_long_messages_to_all, 4, .hosts = "abcd", .settings = OVER_TCP SMALL_SCRATCH,
                .environment = rig_more_blocks));
}

/* ---- Blame ---- */

/* Rank 0 hears of the second host from rank 2, which is waiting itself. */
static void miss_the_last_rank(const struct rank *self)
{
    struct rig rig = rig_open(self);
    gpu_trial_run_both(&rig);
    struct gpu_trial trial = gpu_trial_small(1);
    gyre_result result = GYRE_RESULT_INIT;
    gpu_trial_prepare(&trial, &rig);
    if (rig.rank == 1 || rig.rank == 2)
        gpu_trial_enqueue(&trial);
    rank_barrier(self);
    if (rig.rank == 0)
        CHECK_OK(gpu_trial_submit(&trial, GPU_OPTS(&rig, .timeout_ms = 1000)));
    gyre_comm_watch(rig.comm, GYRE_OPTS(.result = &result));
    tally_check_blame(&result, GYRE_ERR_TIMEOUT, 3);
    gpu_trial_discard(&trial);
    rig_close(&rig);
}

Test(hosts, a_deadline_names_the_absent_rank_and_not_the_counterpart_that_waits_for_it)
{
    rig_run(JOB(miss_the_last_rank, 4, .hosts = "aabb", .settings = SMALL_SCRATCH));
}
