/* Starting and stopping the library, and its fallback loop. */
#include "host/paths.h"
#include "host/sandbox.h"
#include "host/trial.h"
#include "support/process.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void *read_last_error(void *unused)
{
    CHECK_TEXT(gyre_last_error(), "");
    return unused;
}

static void call_before_init(const struct rank *self)
{
    char version[32];
    (void)snprintf(version, sizeof version, "%d.%d.%d", GYRE_VERSION_MAJOR, GYRE_VERSION_MINOR,
                   GYRE_VERSION_PATCH);
    CHECK_TEXT(gyre_version(), version);
    CHECK_TEXT(gyre_status_name(GYRE_OK), "GYRE_OK");
    CHECK_TEXT(gyre_status_name(GYRE_ERR_CLOSED), "GYRE_ERR_CLOSED");
    CHECK(gyre_status_name((gyre_status)99) != NULL);
    CHECK_TEXT(gyre_loop_name(), "");
    CHECK_TEXT(gyre_last_error(), "");

    gyre_id id;
    gyre_comm *comm = NULL;
    gyre_comm_spec spec = rank_spec(self);
    CHECK_STATUS(gyre_finalize(), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_id_create(&id), GYRE_ERR_USAGE);
    CHECK_STATUS(gyre_comm_create(&spec, &comm, NULL), GYRE_ERR_USAGE);
    CHECK_CONTAINS(gyre_last_error(), "gyre_init");

    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, read_last_error, NULL), 0);
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
}

TEST_ON(library, calls_before_init_say_so_to_their_own_thread, "", call_before_init, 1,
        .manual_init = true)

static void count_inits(const struct rank *self)
{
    CHECK_STATUS(gyre_init("liveness=soon"), GYRE_ERR_INVALID);
    CHECK(strcasestr(gyre_last_error(), "liveness"));
    CHECK_STATUS(gyre_finalize(), GYRE_ERR_USAGE);

    CHECK_OK(gyre_init("loop=epoll liveness=5s"));
    CHECK_OK(gyre_init(NULL));
    CHECK_OK(gyre_init("liveness=5000ms"));
    CHECK(gyre_init("liveness=6s") != GYRE_OK);
    CHECK(strcasestr(gyre_last_error(), "liveness"));
    CHECK_EQUAL(process_count_threads("gyre", NULL), 1);

    gyre_comm *comm = rank_create_comm(self);
    CHECK_OK(gyre_finalize());
    CHECK_OK(gyre_finalize());
    CHECK_STATUS(gyre_finalize(), GYRE_ERR_BUSY);
    CHECK_TEXT(gyre_loop_name(), "epoll");
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
    CHECK_TEXT(gyre_loop_name(), "");
    CHECK_STATUS(gyre_finalize(), GYRE_ERR_USAGE);

    CHECK_OK(gyre_init("liveness=6s"));
    CHECK_OK(gyre_finalize());
}

TEST_ON(library, inits_are_counted_and_must_not_conflict, "", count_inits, 1, .manual_init = true)

static void ask_for_settings(const struct rank *self)
{
    const char *value = NULL, *source = NULL;
    (void)self;
    CHECK_EQUAL(gyre_local_rank(), -1);
    CHECK_STATUS(gyre_setting("liveness", &value, &source), GYRE_ERR_USAGE);

    CHECK_OK(gyre_init("key=secret"));
    CHECK_EQUAL(gyre_local_rank(), 2);
    CHECK_OK(gyre_setting("local_rank", &value, &source));
    CHECK(strcmp(value, "2") == 0 && strcmp(source, "LOCAL_RANK") == 0);
    CHECK_OK(gyre_setting("liveness", &value, &source));
    CHECK(strcmp(value, "10s") == 0 && strcmp(source, "") == 0);
    CHECK_OK(gyre_setting("key", &value, NULL));
    CHECK_TEXT(value, "(hidden)");
    CHECK_STATUS(gyre_setting("livenes", NULL, NULL), GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), "did you mean liveness");
    CHECK_OK(gyre_finalize());

    CHECK_OK(gyre_init("rank=0 size=2"));
    CHECK_EQUAL(gyre_local_rank(), -1);
    CHECK_CONTAINS(gyre_last_error(), "GYRE_LOCAL_RANK");
    CHECK_OK(gyre_finalize());
}

static const char *const under_torchrun[] = {"RANK=5", "WORLD_SIZE=8", "LOCAL_RANK=2", NULL};

TEST_ON(library, the_local_rank_and_other_settings_can_be_read, "", ask_for_settings, 1,
        .manual_init = true, .environment = under_torchrun)

static void restart_and_count(const struct rank *self)
{
    int descriptors = process_count_descriptors();
    for (int i = 0; i < 3; i++) {
        CHECK_OK(gyre_init(self->settings));
        gyre_id unused;
        CHECK_OK(gyre_id_create(&unused));
        gyre_comm *comm = paths_create_comm(self);
        trial_run_small(self, comm);
        CHECK_OK(gyre_comm_destroy(comm));
        CHECK_OK(gyre_finalize());
        CHECK_EQUAL(process_count_descriptors(), descriptors);
        rank_barrier(self);
    }
    /* A joined thread may stay listed for a moment. */
    while (process_count_threads("gyre", NULL) > 0)
        process_sleep_ms(1);
    char *output = rank_output();
    CHECK_TEXT(output, "");
    free(output);
}

TEST_EACH_PATH(library, finalize_leaves_no_descriptor_thread_or_output, restart_and_count, 2,
               .manual_init = true, .settings = "log=warn")

/* What Docker's default profile does, for this process alone. */
static void refuse_uring(void)
{
    sandbox_refuse(SYS_io_uring_setup, ANY_ARGUMENT, EPERM);
}

static void fall_back(const struct rank *self)
{
    refuse_uring();
    CHECK_OK(gyre_init(self->settings));
    CHECK_OK(gyre_init(NULL));
    CHECK_TEXT(gyre_loop_name(), "epoll");
    for (int i = 0; i < 2; i++) {
        gyre_comm *comm = paths_create_comm(self);
        trial_run_small(self, comm);
        CHECK_OK(gyre_comm_destroy(comm));
    }
    CHECK_OK(gyre_finalize());
    CHECK_OK(gyre_finalize());

    char *output = rank_output();
    CHECK_CONTAINS(output, "io_uring");
    CHECK_CONTAINS(output, "epoll");
    CHECK_TEXT(strchr(output, '\n'), "\n");
    free(output);
}

TEST_EACH_TRANSPORT(library, a_refused_uring_falls_back_to_epoll_with_one_warning, fall_back, 2,
                    .manual_init = true, .settings = "log=warn")

static void insist_on_uring(const struct rank *self)
{
    (void)self;
    refuse_uring();
    CHECK(gyre_init("loop=uring") != GYRE_OK);
    CHECK_CONTAINS(gyre_last_error(), "io_uring");
    CHECK_TEXT(gyre_loop_name(), "");
    CHECK_OK(gyre_init("loop=epoll"));
    CHECK_OK(gyre_finalize());
}

TEST_ON(library, a_refused_uring_is_an_error_when_forced, "", insist_on_uring, 1,
        .manual_init = true)
