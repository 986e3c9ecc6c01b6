/* The ways in which ranks find each other. */
#include "base/util.h"
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "support/port.h"
#include "support/process.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BEGUN,
    CREATED
};

static void use_and_destroy(const struct rank *self, gyre_comm *comm)
{
    CHECK_OK(gyre_comm_status(comm));
    paths_check(self, comm);
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

static void meet(const struct rank *self)
{
    use_and_destroy(self, rank_create_comm(self));
}

TEST_EACH_PATH(bootstrap, ranks_meet_by_unique_id, meet, 4, .by_id = true)
TEST_ON(bootstrap, a_single_rank_meets_by_unique_id, "", meet, 1, .by_id = true)
TEST_ON(bootstrap, threads_of_one_process_meet, "", meet, 4, .threads = 4)
TEST_ON(bootstrap, ranks_use_tcp_when_shared_memory_is_off, "shm=off", meet, 3)
TEST_ON(bootstrap, ranks_on_different_loops_meet, "transport=tcp", meet, 2,
        .rank_settings = {[1] = "loop=epoll"})

static void meet_with_only_an_address(const struct rank *self)
{
    const gyre_comm_spec *spec =
        GYRE_COMM_SPEC(.rank = self->rank, .size = self->size, .address = self->address);
    use_and_destroy(self, rank_create_comm_from(self, *spec));
}

TEST_EACH_TRANSPORT(bootstrap, ranks_meet_at_an_ipv4_address, meet_with_only_an_address, 3)
TEST_EACH_TRANSPORT(bootstrap, ranks_meet_at_a_name, meet_with_only_an_address, 3,
                    .host = "localhost")

Test(bootstrap, ranks_meet_at_an_ipv6_address)
{
    int port = 0;
    int holder = port_reserve("::1", &port);
    if (holder < 0)
        cr_skip_test("this machine has no IPv6 loopback");
    close(holder);
    paths_run(JOB(meet_with_only_an_address, 3, .host = "[::1]"), "transport=shm");
    paths_run(JOB(meet_with_only_an_address, 3, .host = "[::1]"), "transport=tcp");
}

static void meet_on_a_trusted_network(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.key = NULL;
    use_and_destroy(self, rank_create_comm_from(self, spec));
}

TEST_ON(bootstrap, key_none_lets_hosts_meet_without_a_secret, "key=none", meet_on_a_trusted_network,
        2, .hosts = "ab")

static void meet_at_an_outsider(const struct rank *self)
{
    struct rank member = *self;
    member.size--;
    gyre_id id;
    if (self->rank == member.size)
        CHECK_OK(gyre_id_create(&id));
    rank_broadcast(self, member.size, &id, sizeof id);
    if (self->rank == member.size) {
        event_await(CREATED, member.size);
        return;
    }
    gyre_comm *comm = rank_create_comm_from(
        self, *GYRE_COMM_SPEC(.rank = member.rank, .size = member.size, .id = &id));
    event_post(CREATED);
    rank_await_exit(member.size);
    use_and_destroy(&member, comm);
}

TEST_EACH_TRANSPORT(bootstrap, the_maker_of_an_id_need_not_be_a_rank_or_outlive_creation,
                    meet_at_an_outsider, 4)

static void meet_in_turn(const struct rank *self, const int *turn_of_rank, unsigned begun_before)
{
    event_await(BEGUN, begun_before + turn_of_rank[self->rank]);
    gyre_comm_spec spec = rank_spec(self);
    gyre_comm *comm = NULL;
    gyre_request *request = NULL;
    CHECK_OK(gyre_comm_create(&spec, &comm, GYRE_OPTS(.request = &request)));

    /* Long enough for an attempt to connect, which is refused if rank 0 has yet to come. */
    for (int i = 0; i < 20 && turn_of_rank[self->rank] < self->size - 1; i++) {
        CHECK_STATUS(gyre_test(request), GYRE_PENDING);
        CHECK_STATUS(gyre_comm_status(comm), GYRE_PENDING);
        process_sleep_ms(1);
    }
    event_post(BEGUN);
    CHECK_OK(gyre_wait(request));
    use_and_destroy(self, comm);
}

static void meet_in_every_order(const struct rank *self)
{
    static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                    {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    for (unsigned i = 0; i < COUNT_OF(orders); i++)
        meet_in_turn(self, orders[i], i * 3);
}

TEST_EACH_LOOP(bootstrap, ranks_start_in_any_order, meet_in_every_order, 3)

static void meet_again_and_again(const struct rank *self)
{
    for (int i = 0; i < 20; i++)
        meet(self);
}

TEST_EACH_PATH(bootstrap, an_address_serves_one_communicator_after_another, meet_again_and_again, 3)

static void meet_under_several_names(const struct rank *self)
{
    static const char *const names[] = {"tp", "pp", "ep"};
    gyre_comm *comms[COUNT_OF(names)];
    gyre_request *requests[COUNT_OF(names)];
    for (size_t turn = 0; turn < COUNT_OF(names); turn++) {
        size_t i = (turn + self->rank) % COUNT_OF(names);
        gyre_comm_spec spec = rank_spec(self);
        spec.name = names[i];
        CHECK_OK(gyre_comm_create(&spec, &comms[i], GYRE_OPTS(.request = &requests[i])));
    }
    for (size_t i = 0; i < COUNT_OF(names); i++)
        CHECK_OK(gyre_wait(requests[i]));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        use_and_destroy(self, comms[i]);
}

TEST_EACH_TRANSPORT(bootstrap, names_keep_apart_communicators_that_form_at_one_address,
                    meet_under_several_names, 3)

enum {
    DRIVEN = 4
};

static void drive_ranks(const struct rank *self, gyre_comm **comms)
{
    struct trial trials[DRIVEN];
    gyre_request *requests[DRIVEN];
    for (int i = 0; i < DRIVEN; i++) {
        struct rank driven = *self;
        driven.rank = i;
        driven.size = DRIVEN;
        paths_check(&driven, comms[i]);
        trials[i] = TRIAL(100003, GYRE_BF16, GYRE_SUM);
        trial_prepare(&trials[i], &driven);
        CHECK_OK(trial_submit(&trials[i], comms[i], GYRE_OPTS(.request = &requests[i])));
    }
    for (int i = 0; i < DRIVEN; i++) {
        CHECK_OK(gyre_wait(requests[i]));
        trial_verify(&trials[i]);
    }
    for (int i = 0; i < DRIVEN; i++)
        CHECK_OK(gyre_comm_destroy(comms[i]));
}

static void create_ranks_with_requests(const struct rank *self)
{
    gyre_id id;
    CHECK_OK(gyre_id_create(&id));
    gyre_comm *comms[DRIVEN];
    gyre_request *requests[DRIVEN];
    for (int i = 0; i < DRIVEN; i++)
        CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.rank = i, .size = DRIVEN, .id = &id), &comms[i],
                                  GYRE_OPTS(.request = &requests[i])));
    for (int i = 0; i < DRIVEN; i++)
        CHECK_OK(gyre_wait(requests[i]));
    drive_ranks(self, comms);
}

TEST_EACH_TRANSPORT(bootstrap, one_thread_creates_several_ranks_with_requests,
                    create_ranks_with_requests, 1)

static void create_ranks_with_a_queue(const struct rank *self)
{
    gyre_queue *queue = NULL;
    CHECK_OK(gyre_queue_create(&queue));
    gyre_comm *comms[DRIVEN];
    struct tally tallies[DRIVEN] = {0};
    for (int i = DRIVEN - 1; i >= 0; i--)
        CHECK_OK(
            gyre_comm_create(GYRE_COMM_SPEC(.rank = i, .size = DRIVEN, .address = self->address),
                             &comms[i], TALLY_OPTS(&tallies[i], .queue = queue)));
    for (int i = 0; i < DRIVEN; i++) {
        while (tallies[i].calls == 0) {
            poll(&(struct pollfd){.fd = gyre_queue_fd(queue), .events = POLLIN}, 1, -1);
            CHECK_OK(gyre_queue_drain(queue, NULL));
        }
        CHECK_OK(tallies[i].result.status);
        CHECK(!tallies[i].on_gyre_thread);
    }
    CHECK_OK(gyre_queue_destroy(queue));
    drive_ranks(self, comms);
}

TEST_EACH_TRANSPORT(bootstrap, one_thread_creates_several_ranks_with_a_queue,
                    create_ranks_with_a_queue, 1)

static void set_number(const char *name, int number)
{
    char text[16];
    (void)snprintf(text, sizeof text, "%d", number);
    CHECK_EQUAL(setenv(name, text, 1), 0);
}

struct launcher {
    char rank[32];
    char size[32];
};

static void meet_under_a_launcher(const struct rank *self)
{
    const struct launcher *launcher = self->argument;
    set_number(launcher->rank, self->rank);
    set_number(launcher->size, self->size);
    CHECK_EQUAL(setenv("GYRE_ADDRESS", self->address, 1), 0);
    CHECK_OK(gyre_init(NULL));
    gyre_comm *comm = NULL;
    CHECK_OK(gyre_comm_create(NULL, &comm, NULL));
    use_and_destroy(self, comm);
    CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.name = "size 0"), &comm, NULL));
    use_and_destroy(self, comm);
    CHECK_OK(gyre_finalize());
}

Test(bootstrap, rank_and_size_come_from_the_launchers_variables)
{
    static const struct launcher launchers[] = {{"GYRE_RANK", "GYRE_SIZE"},
                                                {"RANK", "WORLD_SIZE"},
                                                {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                                {"PMI_RANK", "PMI_SIZE"},
                                                {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    for (int i = 0; i < (int)COUNT_OF(launchers); i++)
        job_run(JOB(meet_under_a_launcher, 3, .manual_init = true, .variant = i,
                    .argument = &launchers[i], .argument_bytes = sizeof launchers[i]));
}
