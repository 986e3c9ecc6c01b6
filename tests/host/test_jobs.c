/* Jobs that share a host never mix, and one without a key admits only its own user. */
#include "base/util.h"
#include "config/config.h"
#include "host/paths.h"
#include "host/sandbox.h"
#include "support/port.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    VARIABLES = 5,
    VARIABLE_BYTES = 48,
    OTHER_USER = 54321
};

/* The variables of a job of two ranks. The first two lack a number: the rank's and the job's. */
struct launcher {
    char variables[VARIABLES][VARIABLE_BYTES];
};

static const struct launcher slurm = {{"SLURM_PROCID=", "SLURM_JOB_ID=", "SLURM_STEP_ID=0",
                                       "SLURM_STEP_NUM_TASKS=2", "SLURM_STEP_TASKS_PER_NODE=2"}};
static const struct launcher open_mpi = {
    {"OMPI_COMM_WORLD_RANK=", "PMIX_NAMESPACE=", "OMPI_COMM_WORLD_SIZE=2",
     "OMPI_COMM_WORLD_LOCAL_SIZE=2"}};
static const struct launcher mpich = {
    {"PMI_RANK=", "PMI_PORT=here:", "PMI_SIZE=2", "MPI_LOCALNRANKS=2"}};
static const struct launcher torchrun = {
    {"RANK=", "MASTER_PORT=", "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1", "TORCHELASTIC_RUN_ID=none"}};

static struct launcher numbered(const struct launcher *launcher, int rank, int job)
{
    struct launcher result = *launcher;
    for (int i = 0; i < 2; i++) {
        size_t length = strlen(result.variables[i]);
        (void)snprintf(result.variables[i] + length, VARIABLE_BYTES - length, "%d", i ? job : rank);
    }
    return result;
}

static void start_under(const struct launcher *launcher, int rank, int job, const char *settings)
{
    static struct launcher variables; /* putenv keeps them */
    variables = numbered(launcher, rank, job);
    for (int i = 0; i < VARIABLES && variables.variables[i][0]; i++)
        CHECK_EQUAL(putenv(variables.variables[i]), 0);
    CHECK_OK(gyre_init(settings));
}

/* ---- Derived ports ---- */

static struct job_identity identity_of(const struct launcher *launcher, int job)
{
    struct launcher variables = numbered(launcher, 0, job);
    char *environment[VARIABLES + 1] = {0};
    for (int i = 0; i < VARIABLES; i++)
        environment[i] = variables.variables[i];
    const struct config *config = NULL;
    cr_assert_eq(config_load(environment, NULL, &config, &(struct error){0}), GYRE_OK);
    struct job_identity identity = config->job;
    config_free(config);
    return identity;
}

/* For as long as this process lives. */
static bool reserve(int port)
{
    static bool ours[UINT16_MAX + 1];
    ours[port] = ours[port] || port_reserve("127.0.0.1", &port) >= 0;
    return ours[port];
}

static bool reserve_ports_of(const struct launcher *launcher, int job)
{
    struct job_identity identity = identity_of(launcher, job);
    for (int i = 0; i < DERIVED_PORTS; i++) {
        if (!reserve(identity.ports[i]))
            return false;
    }
    return true;
}

struct pair {
    struct launcher launcher;
    int jobs[2];
    char settings[2][16];
};

static struct pair find_collision(const struct launcher *launcher)
{
    static int job_at[UINT16_MAX + 1];
    memset(job_at, 0, sizeof job_at);
    for (int job = 30000;; job++) {
        int *earlier = &job_at[identity_of(launcher, job).ports[0]];
        if (*earlier && reserve_ports_of(launcher, *earlier) && reserve_ports_of(launcher, job))
            return (struct pair){*launcher, {*earlier, job}, {""}};
        *earlier = job;
    }
}

static void check_sum_and_destroy(gyre_comm *comm, int job)
{
    int sum = job;
    CHECK_OK(gyre_allreduce(comm, &sum, &sum, 1, GYRE_I32, GYRE_SUM, NULL));
    CHECK_EQUAL(sum, 2 * job);
    CHECK_OK(gyre_comm_destroy(comm));
}

enum {
    LISTENING,
    FINISHED
};

/* It returns once the progress thread has begun the creation. */
static gyre_request *begin_creation(const gyre_comm_spec *spec, gyre_comm **comm)
{
    gyre_request *request = NULL;
    gyre_comm *alone = NULL;
    CHECK_OK(gyre_comm_create(spec, comm, GYRE_OPTS(.request = &request)));
    CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.size = 1, .name = "alone"), &alone, NULL));
    CHECK_OK(gyre_comm_destroy(alone));
    return request;
}

/* The second job runs from start to end while the first one's rank 0 waits for its rank 1. */
static void run_two_jobs(const struct rank *self)
{
    const struct pair *pair = self->argument;
    int job = self->rank / 2;
    gyre_comm *comm = NULL;
    start_under(&pair->launcher, self->rank % 2, pair->jobs[job], pair->settings[job]);
    if (self->rank > 0)
        event_await(self->rank == 1 ? FINISHED : LISTENING, self->rank == 1 ? 2 : 1);
    gyre_request *request = begin_creation(NULL, &comm);
    event_post(LISTENING);
    CHECK_OK(gyre_wait(request));
    check_sum_and_destroy(comm, job + 1);
    event_post(FINISHED);
    CHECK_OK(gyre_finalize());
}

static void run_pair(rank_function *function, int size, const struct pair *pair)
{
    job_run(
        JOB(function, size, .manual_init = true, .argument = pair, .argument_bytes = sizeof *pair));
}

Test(jobs, two_that_derive_one_port_both_run_under_each_launcher)
{
    const struct launcher *launchers[] = {&slurm, &open_mpi, &mpich, &torchrun};
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        struct pair pair = find_collision(launchers[i]);
        run_pair(run_two_jobs, 4, &pair);
    }
}

Test(jobs, two_that_derive_one_port_both_run_with_one_key_or_two)
{
    struct pair pair = find_collision(&slurm);
    strcpy(pair.settings[0], "key=a");
    strcpy(pair.settings[1], "key=a");
    run_pair(run_two_jobs, 4, &pair);
    strcpy(pair.settings[1], "key=b");
    run_pair(run_two_jobs, 4, &pair);
}

Test(jobs, two_with_one_master_port_both_run)
{
    int port = 30000;
    while (!reserve_ports_of(&torchrun, port))
        port++;
    struct pair pair = {
        {{"RANK=", "TORCHELASTIC_RUN_ID=", "WORLD_SIZE=2", "MASTER_ADDR=localhost"}}, {1, 2}, {""}};
    (void)snprintf(pair.launcher.variables[4], VARIABLE_BYTES, "MASTER_PORT=%d", port);
    run_pair(run_two_jobs, 4, &pair);
}

/* Like PyTorch's store, the test holds each MASTER_PORT. */
Test(jobs, two_under_torchrun_on_neighbouring_ports_both_run)
{
    for (int port = 30000;; port += 2) {
        int stores[] = {port_reserve("127.0.0.1", &(int){port}),
                        port_reserve("127.0.0.1", &(int){port + 1})};
        if (listen(stores[0], 1) == 0 && listen(stores[1], 1) == 0 &&
            reserve_ports_of(&torchrun, port) && reserve_ports_of(&torchrun, port + 1)) {
            run_pair(run_two_jobs, 4, &(struct pair){torchrun, {port, port + 1}, {""}});
            return;
        }
    }
}

/* The other job holds the first port throughout. The variant is the rank that is replaced. */
static void replace_beside_another_job(const struct rank *self)
{
    const struct pair *pair = self->argument;
    gyre_comm *comm = NULL, *smaller = NULL;
    if (self->rank == 2) {
        start_under(&pair->launcher, 0, pair->jobs[0], NULL);
        CHECK_OK(gyre_request_release(begin_creation(NULL, &comm)));
        event_post(LISTENING);
        event_await(FINISHED, 2);
        CHECK_STATUS(gyre_comm_status(comm), GYRE_PENDING);
        CHECK_OK(gyre_comm_destroy(comm));
        CHECK_OK(gyre_finalize());
        return;
    }
    start_under(&pair->launcher, self->rank, pair->jobs[1], NULL);
    event_await(LISTENING, 1);
    CHECK_OK(gyre_comm_create(NULL, &comm, NULL));
    CHECK_OK(gyre_barrier(comm, NULL));
    if (self->rank != self->variant)
        CHECK_OK(gyre_comm_shrink(comm, GYRE_SHRINK_SPEC(.quorum = 1), &smaller, NULL));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(smaller ? gyre_comm_grow(smaller, NULL, &comm, NULL)
                     : gyre_comm_create(NULL, &comm, NULL));
    check_sum_and_destroy(comm, 1);
    event_post(FINISHED);
    CHECK_OK(gyre_comm_destroy(smaller));
    CHECK_OK(gyre_finalize());
}

Test(jobs, one_that_lost_its_port_to_another_takes_in_replacements)
{
    struct pair pair = find_collision(&slurm);
    for (int replaced = 0; replaced < 2; replaced++)
        job_run(JOB(replace_beside_another_job, 3, .manual_init = true, .variant = replaced,
                    .argument = &pair, .argument_bytes = sizeof pair));
}

/* ---- Addresses that the user chose ---- */

static void meet_from_two_launches(const struct rank *self)
{
    gyre_comm *comm = NULL, *alone = NULL;
    const gyre_comm_spec *launchers = GYRE_COMM_SPEC(.address = self->address);
    start_under(&slurm, self->rank, self->rank + 1, NULL);
    gyre_request *request = self->rank == 0 ? begin_creation(launchers, &comm) : NULL;
    rank_barrier(self);
    for (uint64_t timeout = 100; self->rank == 1 && !strstr(gyre_last_error(), "another job");
         timeout *= 2)
        CHECK_STATUS(gyre_comm_create(launchers, &comm, GYRE_OPTS(.timeout_ms = timeout)),
                     GYRE_ERR_TIMEOUT);

    /* A rank that the application numbers itself may come from anywhere, and so may a newcomer. */
    if (self->rank == 1)
        request =
            begin_creation(GYRE_COMM_SPEC(.rank = 1, .size = 2, .address = self->address), &comm);
    CHECK_OK(gyre_wait(request));
    CHECK_OK(gyre_barrier(comm, NULL));
    if (self->rank == 0)
        CHECK_OK(gyre_comm_shrink(comm, NULL, &alone, NULL));
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(alone ? gyre_comm_grow(alone, NULL, &comm, NULL)
                   : gyre_comm_create(launchers, &comm, NULL));
    check_sum_and_destroy(comm, 1);
    CHECK_OK(gyre_comm_destroy(alone));
    CHECK_OK(gyre_finalize());
}

TEST_ON(jobs, two_launches_meet_at_an_address_only_if_the_application_means_it, "",
        meet_from_two_launches, 2, .manual_init = true)

/* ---- Users ---- */

enum {
    WITHOUT_NETLINK = 1
};

/* Rank 1 is another user's, and first tries for the place that rank 2 is to have. The side that
 * has the key "none" checks nothing, so each side's check shows alone. */
static void keep_out_another_user(const struct rank *self)
{
    if (self->rank == 1 && (setuid(OTHER_USER) != 0 || prctl(PR_SET_DUMPABLE, 1) != 0))
        rank_skip("only root can become another user");
    if (self->variant == WITHOUT_NETLINK)
        sandbox_refuse(SYS_socket, AF_NETLINK, EAFNOSUPPORT);
    CHECK_OK(gyre_init(self->settings));
    gyre_comm *comm = NULL;
    gyre_comm_spec spec =
        *GYRE_COMM_SPEC(.rank = self->rank > 0, .size = 2, .address = self->address);
    for (int trusting = -1; trusting < 2; trusting++) {
        spec.key = (trusting == 0 && self->rank != 1) || (trusting == 1 && self->rank == 1) ? "none"
                                                                                            : NULL;
        if (self->rank == 1) {
            CHECK_STATUS(gyre_comm_create(&spec, &comm, NULL), GYRE_ERR_DENIED);
            CHECK_CONTAINS(gyre_last_error(), "another user");
            event_post(FINISHED);
        } else {
            if (self->rank == 2)
                event_await(FINISHED, (unsigned)trusting + 2);
            CHECK_OK(gyre_comm_create(&spec, &comm, NULL));
            check_sum_and_destroy(comm, 1);
        }
        rank_barrier(self);
    }
    spec.key = "shared";
    if (self->rank < 2) {
        CHECK_OK(gyre_comm_create(&spec, &comm, NULL));
        check_sum_and_destroy(comm, 1);
    }
    CHECK_OK(gyre_finalize());
}

TEST_ON(jobs, another_user_needs_a_key, "", keep_out_another_user, 3, .manual_init = true)
TEST_ON(jobs, another_user_needs_a_key_on_ipv6, "", keep_out_another_user, 3, .manual_init = true,
        .host = "[::1]")
TEST_ON(jobs, another_user_needs_a_key_without_netlink, "", keep_out_another_user, 3,
        .manual_init = true, .variant = WITHOUT_NETLINK)
TEST_ON(jobs, another_user_needs_a_key_on_ipv6_without_netlink, "", keep_out_another_user, 3,
        .manual_init = true, .host = "[::1]", .variant = WITHOUT_NETLINK)
