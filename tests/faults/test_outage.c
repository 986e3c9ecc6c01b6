/* A network that drops all packets for a while. The ranks are threads of one process, which has a
 * user and a network namespace of its own, and nftables cuts its loopback. */
#include "host/paths.h"
#include "host/trial.h"
#include "messages/payload.h"
#include "support/process.h"

#include <stdlib.h>

#define SHELL(command)                                                                             \
    (system("PATH=$PATH:/usr/sbin:/sbin; " command) == 0) /* NOLINT(cert-env33-c) */

/* TCP retransmits after 0.2, 0.6, 1.4 and 3 s, or each second if the kernel can be told to. So this
 * outage ends just after one retransmission, and the next comes after the period. The kernel ends
 * it, as a command might be late. */
#define LIVENESS "liveness=2400ms"
#define OUTAGE "1680ms"

#define CUT(hook, time)                                                                            \
    SHELL("nft 'add table inet cut; add set inet cut kinds { type inet_proto; flags timeout; }; "  \
          "add chain inet cut packets { type filter hook " hook " priority 0; }; "                 \
          "add rule inet cut packets meta l4proto @kinds drop; "                                   \
          "add element inet cut kinds { tcp timeout " time " }'")

enum scene {
    IN_A_COLLECTIVE,
    AT_THE_SENDER, /* whose kernel knows that nothing leaves */
    IN_A_GOODBYE,
    FOR_GOOD
};

static bool cut(enum scene scene)
{
    if (scene == FOR_GOOD)
        return CUT("input", "1h");
    return scene == AT_THE_SENDER ? CUT("output", OUTAGE) : CUT("input", OUTAGE);
}

static void sit_out(const struct rank *self)
{
    if (self->rank == 0)
        CHECK(SHELL("ip link set lo up"));
    rank_barrier(self);
    gyre_comm *comm = paths_create_comm(self);
    trial_run_small(self, comm);
    rank_barrier(self);
    if (self->rank == 0)
        CHECK(cut(self->variant));
    rank_barrier(self);

    uint64_t start = process_now_ms();
    if (self->variant == FOR_GOOD) {
        CHECK_STATUS(gyre_barrier(comm, NULL), GYRE_ERR_PEER_LOST);
        CHECK(process_now_ms() - start < 3800); /* its silence was not counted twice */
        CHECK_OK(gyre_comm_destroy(comm));
        comm = NULL;
        rank_barrier(self);
        char *output = rank_output();
        CHECK_CONTAINS(output, "before GYRE_ERR_PEER_LOST"); /* the flight recorder's lines */
        free(output);
    } else if (self->variant != IN_A_GOODBYE) {
        trial_run(TRIAL(100003, GYRE_F32, GYRE_SUM), self, comm);
    } else if (self->rank == 0) {
        message_send(comm, 1, 0, SHORT_BYTES, 0);
    } else {
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
        message_expect(comm, 0, 0, SHORT_BYTES, 0);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

static void run(enum scene scene)
{
    static const char *const alone[] = {"unshare", "--map-root-user", "--net", NULL};
    if (!SHELL("unshare --map-root-user --net nft add table inet cut 2>/dev/null"))
        cr_skip_test("this machine lacks nftables or user namespaces");
    paths_run(JOB(sit_out, 2, .threads = 2, .variant = scene, .wrapper = alone),
              "transport=tcp log=warn " LIVENESS);
}

Test(outage, a_collective_outlasts_one_of_most_of_a_period)
{
    run(IN_A_COLLECTIVE);
}

Test(outage, a_collective_outlasts_one_at_its_own_host)
{
    run(AT_THE_SENDER);
}

Test(outage, a_goodbye_and_what_went_before_outlast_one)
{
    run(IN_A_GOODBYE);
}

Test(outage, one_that_lasts_is_noticed_in_time)
{
    run(FOR_GOOD);
}
