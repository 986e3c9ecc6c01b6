/* Resource limits, and a long life. */
#include "core/api/api.h"
#include "core/comm/comm.h"
#include "faults/seam.h"
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "support/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    NOBODY = 65534
};

/* Returns the soft limit that it replaces. */
static rlim_t limit(int resource, rlim_t soft)
{
    struct rlimit limits;
    CHECK(getrlimit(resource, &limits) == 0);
    CHECK(setrlimit(resource, &(struct rlimit){least(soft, limits.rlim_max), limits.rlim_max}) ==
          0);
    return limits.rlim_cur;
}

/* The `field`th number of /proc/self/statm, in bytes. */
static size_t memory_use(int field)
{
    char text[128] = "", *at = text;
    size_t pages = 0;
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    CHECK(read(fd, text, sizeof text - 1) > 0);
    close(fd);
    for (int i = 0; i <= field; i++)
        pages = strtoul(at, &at, 10);
    return pages * (size_t)sysconf(_SC_PAGESIZE);
}

static void work_once(const struct rank *self)
{
    gyre_comm *comm = rank_create_comm(self);
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

/* ---- Limits ---- */

/* Two ranks in this process, so that both hear of any failure. */
static gyre_status try_a_pair(const struct rank *self)
{
    gyre_comm *comms[2] = {NULL};
    gyre_request *requests[2] = {NULL};
    gyre_status status = gyre_init(self->settings);
    if (status != GYRE_OK)
        return status;
    for (int rank = 0; rank < 2 && status == GYRE_OK; rank++)
        status = gyre_comm_create(GYRE_COMM_SPEC(.rank = rank, .size = 2, .address = self->address),
                                  &comms[rank],
                                  GYRE_OPTS(.request = &requests[rank], .timeout_ms = 150));
    for (int rank = 0; rank < 2 && requests[rank]; rank++) {
        gyre_status outcome = gyre_wait(requests[rank]);
        status = status == GYRE_OK ? outcome : status;
    }
    CHECK_OK(gyre_comm_destroy(comms[0]));
    CHECK_OK(gyre_comm_destroy(comms[1]));
    CHECK_OK(gyre_finalize());
    return status;
}

static void raise_until_it_works(const struct rank *self)
{
    int resource = self->variant, failures = 0;
    bool advised = resource != RLIMIT_NOFILE;
    seam_warm_up();
    struct holdings before = seam_holdings();
    for (gyre_status status = GYRE_PENDING; status != GYRE_OK; failures += status != GYRE_OK) {
        rlim_t room = (rlim_t)failures;
        check_context("with %d of room", failures);
        rlim_t usual = limit(resource, resource == RLIMIT_NOFILE ? (rlim_t)before.descriptors + room
                                                                 : memory_use(0) + room * MIB);
        status = try_a_pair(self);
        limit(resource, usual);
        advised |= strstr(gyre_last_error(), "ulimit -n") != NULL;
        seam_check_holdings(before);
    }
    CHECK(failures > 1 && advised);
}

TEST_EACH_LOOP(limits, too_few_descriptors_are_a_clean_error, raise_until_it_works, 1,
               .variant = RLIMIT_NOFILE, .manual_init = true)

Test(limits, too_little_address_space_is_a_clean_error)
{
    if (UNDER_SANITIZER)
        cr_skip_test("a sanitizer cannot do without address space");
    paths_run(JOB(raise_until_it_works, 1, .variant = RLIMIT_AS, .manual_init = true), "");
}

static void crowd_out_low_descriptors(const struct rank *self)
{
    limit(RLIMIT_NOFILE, RLIM_INFINITY);
    for (int fd = 0; fd < 2100;) {
        if ((fd = dup(STDERR_FILENO)) < 0)
            rank_skip("the hard limit on descriptors is too low");
    }
    CHECK_OK(gyre_init(self->settings));
    work_once(self);
    CHECK_OK(gyre_finalize());
}

TEST_EACH_LOOP(limits, descriptors_above_1024_work, crowd_out_low_descriptors, 3, .hosts = "aab",
               .manual_init = true)

/* Its stderr is a file too, and is written to. */
static void forbid_files(const struct rank *self)
{
    void *buffer = NULL;
    const char *path = NULL;
    gyre_comm *comm = NULL;
    gyre_comm_spec spec = rank_spec(self);
    rlim_t usual = limit(RLIMIT_FSIZE, 0);
    gyre_status started = gyre_init(self->settings);
    gyre_status created = gyre_comm_create(&spec, &comm, NULL);
    gyre_status allocated = gyre_alloc(comm, MIB, &buffer, NULL);
    limit(RLIMIT_FSIZE, usual);
    CHECK_OK(started);
    CHECK_OK(created);
    CHECK_STATUS(allocated, GYRE_ERR_SYSTEM);
    CHECK_CONTAINS(gyre_last_error(), "ulimit -f");
    CHECK_OK(gyre_comm_path(comm, !self->rank, GYRE_HOST, &path));
    CHECK_TEXT(path, "tcp");
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
}

TEST_ON(limits, a_file_size_limit_raises_no_signal, "log=info", forbid_files, 2,
        .manual_init = true, .environment = (const char *const[]){"GYRE_TO_WARN_OF=1", NULL})

static void use_a_megabyte_of_stack(const gyre_result *result, void *user)
{
    volatile char frame[MIB];
    for (size_t i = sizeof frame; i > 0; i -= KIB)
        frame[i - 1] = 0;
    tally_note(result, user);
}

static void call_back_deeply(const struct rank *self)
{
    struct tally done = {0};
    gyre_comm *comm = paths_create_comm(self);
    CHECK_OK(gyre_barrier(comm, GYRE_OPTS(.callback = use_a_megabyte_of_stack, .user = &done)));
    CHECK_OK(tally_await(&done));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(limits, a_small_stack_limit_leaves_callbacks_their_room, "", call_back_deeply, 2,
        .wrapper = (const char *const[]){"sh", "-c", "ulimit -s 256 && exec \"$@\"", "sh", NULL})

/* Root is above these limits. Its saved id lets it come back. */
static void be_an_ordinary_user(bool wanted)
{
    uid_t real, effective, saved, id = wanted ? NOBODY : 0;
    CHECK(getresuid(&real, &effective, &saved) == 0);
    if (saved == 0 && setresuid(id, id, 0) != 0)
        rank_skip("root cannot become another user here");
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* both end with a change of user */
}

static void forbid_threads(const struct rank *self)
{
    seam_warm_up();
    struct holdings before = seam_holdings();
    be_an_ordinary_user(true);
    rlim_t usual = limit(RLIMIT_NPROC, 1);
    CHECK_STATUS(gyre_init(self->settings), GYRE_ERR_SYSTEM);
    CHECK_CONTAINS(gyre_last_error(), "ulimit -u");
    seam_check_holdings(before);

    /* Once it has its one thread it needs no other, not even one of io_uring's. */
    limit(RLIMIT_NPROC, usual);
    CHECK_OK(gyre_init(self->settings));
    limit(RLIMIT_NPROC, 1);
    work_once(self);
    limit(RLIMIT_NPROC, usual);
    CHECK_OK(gyre_finalize());
    be_an_ordinary_user(false);
}

TEST_ON(limits, a_process_limit_is_a_clean_error, "", forbid_threads, 3, .hosts = "aab",
        .manual_init = true)

static void forbid_locked_memory(const struct rank *self)
{
    be_an_ordinary_user(true);
    limit(RLIMIT_MEMLOCK, 0);
    CHECK_OK(gyre_init(self->settings));
    work_once(self);
    CHECK_OK(gyre_finalize());
    be_an_ordinary_user(false);
}

TEST_ON(limits, no_locked_memory_is_needed, "", forbid_locked_memory, 3, .hosts = "aab",
        .manual_init = true)

/* ---- A long life ---- */

/* Repeats `act`, and requires that the later three quarters add nothing. */
static void repeat(const struct rank *self, gyre_comm *comm, long times,
                   void (*act)(const struct rank *, gyre_comm *, long))
{
    times /= UNDER_SANITIZER ? 25 : 1;
    seam_warm_up();
    struct holdings before = seam_holdings();
    size_t resident = 0;
    for (long i = 0; i < times; i++) {
        act(self, comm, i);
        resident = i == times / 4 ? memory_use(1) : resident;
    }
    rank_barrier(self);
    seam_check_holdings(before);
    CHECK(UNDER_SANITIZER || memory_use(1) < resident + MIB); /* which keeps what was freed */
}

static void come_and_go(const struct rank *self, gyre_comm *unused, long i)
{
    (void)unused;
    gyre_comm *comm = rank_create_comm(self);
    CHECK_OK(gyre_barrier(comm, NULL));
    if (i % 2) {
        rank_barrier(self);
        CHECK_OK(gyre_comm_abort(comm));
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

static void cycle(const struct rank *self)
{
    repeat(self, NULL, 1000, come_and_go);
}

TEST_EACH_TRANSPORT(endurance, a_thousand_communicators_leave_nothing, cycle, 2,
                    .settings = "scratch=256K spin=0", .timeout_ms = 240000)

static void run_a_batch(const struct rank *self, gyre_comm *comm, long i)
{
    enum {
        BATCH = 16
    };
    long sums[BATCH], got[BATCH];
    CHECK_OK(gyre_group_begin());
    for (int j = 0; j < BATCH; j++) {
        sums[j] = i + j;
        CHECK_OK(gyre_allreduce(comm, &sums[j], &sums[j], 1, GYRE_I64, GYRE_SUM, NULL));
        CHECK_OK(gyre_recv(comm, &got[j], 1, GYRE_I64, !self->rank, j, NULL));
        CHECK_OK(gyre_send(comm, &i, 1, GYRE_I64, !self->rank, j, NULL));
    }
    CHECK_OK(gyre_group_end(NULL));
    for (int j = 0; j < BATCH; j++)
        CHECK(sums[j] == 2 * (i + j) && got[j] == i);
}

static void operate(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    repeat(self, comm, 22000, run_a_batch);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(endurance, a_million_operations_on_each_rank_leave_nothing, "spin=0", operate, 2,
        .timeout_ms = 240000)

/* The counters have 64 bits, but a message's tag has only the low half of its collective's. */
static void count_past_32_bits(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    atomic_store(&api_comm(__func__, comm)->coll_queue.completed, (UINT64_C(1) << 32) - 4);
    rank_barrier(self);
    for (unsigned i = 0; i < 8; i++)
        trial_run(TRIAL(i % 2 ? 5 : 70001, GYRE_I32, GYRE_SUM, .seed = i), self, comm);
    rank_barrier(self);
    CHECK_STATUS(
        gyre_allreduce(comm, NULL, NULL, 0, self->rank ? GYRE_U8 : GYRE_I8, GYRE_SUM, NULL),
        GYRE_ERR_MISMATCH);
    CHECK_CONTAINS(gyre_last_error(), "#4294967301");
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(endurance, collectives_count_past_32_bits, count_past_32_bits, 3,
                    .settings = "scratch=256K")
