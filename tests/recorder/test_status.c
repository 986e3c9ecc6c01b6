/* The counters, the log after a failure, and `gyre status`. */
#include "base/clock.h"
#include "format/status_format.h"
#include "host/paths.h"
#include "recorder/traced.h"
#include "support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Counters ---- */

static void count(const struct rank *self)
{
    enum {
        CALLS = 200, /* more than the recorder keeps */
        WAIT_MS = 5
    };
    gyre_comm *comm = paths_create_comm(self);
    gyre_counters counters = GYRE_COUNTERS_INIT;
    float in[3] = {0}, out[6];
    uint64_t began = clock_now(), slow = 0, all = 0;
    for (int i = 0; i < CALLS; i++)
        CHECK_OK(gyre_allgather(comm, in, out, 3, GYRE_F32, NULL));
    CHECK_STATUS(gyre_recv(comm, out, 6, GYRE_F32, self->rank, 0, GYRE_OPTS(.timeout_ms = WAIT_MS)),
                 GYRE_ERR_TIMEOUT);
    uint64_t took = clock_now() - began;
    rank_barrier(self);
    CHECK_OK(gyre_comm_abort(comm));
    CHECK_OK(gyre_comm_counters(comm, GYRE_HOST, &counters));
    CHECK(counters.operations == CALLS + 1 && counters.errors == 1 && counters.unrecorded == 0);
    CHECK(counters.bytes_in == CALLS * sizeof in && counters.bytes_out == CALLS * sizeof out);
    CHECK(counters.nanoseconds > WAIT_MS * MILLISECOND * 99 / 100);
    CHECK(counters.nanoseconds < took * 101 / 100);
    for (size_t i = 0; i < GYRE_LATENCY_BUCKETS; i++) {
        all += counters.latency[i];
        slow += MICROSECOND << i > WAIT_MS * MILLISECOND ? counters.latency[i] : 0;
        CHECK(counters.latency[i] == 0 || (MICROSECOND << i) / 2 < took * 101 / 100);
    }
    CHECK(all == CALLS + 1 && slow >= 1);

    CHECK_OK(gyre_comm_counters(comm, GYRE_GPU, &counters));
    CHECK_EQUAL(counters.operations, 0);
    CHECK_STATUS(gyre_comm_counters(comm, GYRE_HOST, &(gyre_counters){0}), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_comm_counters(comm, (gyre_memory)2, &counters), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_comm_counters(comm, GYRE_HOST, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_comm_counters(NULL, GYRE_HOST, &counters), GYRE_ERR_INVALID);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(counters, they_count_operations_bytes_errors_and_latencies, count, 2)

/* ---- Asking ---- */

/* The output of `gyre status PID`, followed by `rest`, which must end with `status`. */
static const char *ask(pid_t pid, const char *rest, int status)
{
    static char text[32768];
    (void)snprintf(text, sizeof text, "'" GYRE_COMMAND "' status %d 2>&1 %s", pid, rest);
    FILE *command = popen(text, "re"); /* NOLINT(cert-env33-c): as a user would */
    CHECK(command);
    text[fread(text, 1, sizeof text - 1, command)] = '\0';
    CHECK_THAT(pclose(command) == W_EXITCODE(status, 0), "not status %d:\n%s", status, text);
    return text;
}

static void ask_a_stuck_rank(pid_t pid, bool by_tcp)
{
    static const char reader[] =
        "--json | python3 -S -c 'import json, sys; (c,) = json.load(sys.stdin.buffer)"
        "[\"communicators\"]; p = c[\"pending\"][0]; print(ascii([c[\"name\"], c[\"state\"], "
        "c[\"waiting_for\"], p[\"op\"], p[\"sequence\"], p[\"waiting_for\"], "
        "c[\"recent\"][0][\"sequence\"], c[\"host\"][\"bytes_in\"]]))'";
    const char *text = NULL;
    while (!strstr(text = ask(pid, "", 0), "; waiting for rank 2\n"))
        continue;
    CHECK_CONTAINS(text, "\"a\\\"b\\x0a\\xff\": rank 0 of 3, working\n");
    CHECK_CONTAINS(text, "  pending  allreduce #21 (20 bytes of f32, sum), for ");
    CHECK_CONTAINS(text, "  pending  recv from rank 1, tag 7 (3 bytes of u8), for ");
    CHECK_CONTAINS(text, "  host     20 operations, 0 errors, 400 bytes in, 400 bytes out");
    CHECK_CONTAINS(text, "ago: allreduce #5 (20 bytes of f32, sum) by ");
    CHECK_TEXT(ask(pid, reader, 0),
               "['a\"b\\n\\ufffd', 'working', [1, 2], 'allreduce', 21, [2], 20, 400]\n");

    text = ask(pid, "--prometheus | sed 's/token=\"[0-9a-f]*\",rank=\"0\"/_/'", 0);
#define LABELS "{communicator=\"a\\\"b\\n\xef\xbf\xbd\",_,"
    CHECK_CONTAINS(text, "counter\ngyre_operations_total" LABELS "memory=\"host\"} 20\n");
    CHECK_CONTAINS(text, "gyre_latency_seconds_bucket" LABELS "memory=\"host\",le=\"+Inf\"} 20\n");
    CHECK_CONTAINS(text, "gyre_state" LABELS "state=\"working\"} 1\n");
    CHECK_CONTAINS(text, by_tcp ? "gauge\ngyre_peers" LABELS "memory=\"host\",path=\"tcp\"} 2\n#"
                                : "gauge\ngyre_peers" LABELS "memory=\"host\",path=\"shm\"} 2\n#");
    CHECK_CONTAINS(text, "gyre_waiting_for" LABELS "peer=\"2\"} 1\n");
}

/* Rank 2 stays out of a collective, asks rank 0 about it, and then calls another. */
static void get_stuck(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.name = "a\"b\n\xff";
    pid_t pid = getpid();
    rank_broadcast(self, 0, &pid, sizeof pid);
    gyre_comm *comm = rank_create_comm_from(self, spec);
    gyre_request *request = NULL;
    float values[5] = {0};
    char letter[3];
    for (int i = 0; i < 20; i++)
        CHECK_OK(gyre_allreduce(comm, values, values, 5, GYRE_F32, GYRE_SUM, NULL));
    CHECK_OK(gyre_recv(comm, letter, 3, GYRE_U8, 1, 7, GYRE_OPTS(.request = &request)));
    rank_barrier(self);
    if (self->rank == 2)
        ask_a_stuck_rank(pid, strstr(self->settings, "transport=tcp"));
    CHECK_STATUS(
        gyre_allreduce(comm, values, values, 5 - (self->rank == 2), GYRE_F32, GYRE_SUM, NULL),
        GYRE_ERR_MISMATCH);
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_MISMATCH);
    if (self->rank == 0) {
        CHECK_EQUAL(rank_count_output("before GYRE_ERR_MISMATCH\n"), 8);
        CHECK_EQUAL(rank_count_output("allreduce #13 (20 bytes of f32, sum) by "), 1);
        CHECK_EQUAL(rank_count_output("allreduce #21 (20 bytes of f32, sum) was pending"), 1);
        CHECK_EQUAL(rank_count_output("recv from rank 1, tag 7 (3 bytes of u8) was pending"), 1);
        CHECK_CONTAINS(ask(pid, "", 0), "failed with GYRE_ERR_MISMATCH: ranks disagree");
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(status, a_stuck_rank_says_whom_it_waits_for_and_logs_its_last_operations_over_shm,
        "transport=shm loop=uring log=warn", get_stuck, 3)
TEST_ON(status, a_stuck_rank_says_whom_it_waits_for_and_logs_its_last_operations_over_tcp,
        "transport=tcp loop=epoll log=warn", get_stuck, 3)

/* Connects to this process's socket, as `user`. The raw call changes only this thread's. */
static int call_as(uid_t user)
{
    struct sockaddr_un address;
    socklen_t length = status_address("/proc/self", getpid(), &address);
    uid_t own = geteuid();
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (syscall(SYS_setresuid, -1, user, -1) < 0)
        rank_skip("this user cannot become another");
    CHECK(fd >= 0 && connect(fd, (struct sockaddr *)&address, length) == 0);
    CHECK(syscall(SYS_setresuid, -1, own, -1) == 0);
    return fd;
}

static void live_a_life(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    gyre_comm *comm = NULL;
    gyre_request *request = NULL;
    spec.size = 2;
    int descriptors = process_count_descriptors();
    CHECK_CONTAINS(ask(getpid(), "", 1), "has not called gyre_init");
    CHECK_OK(gyre_init(self->settings));
    close(call_as(geteuid()));
    CHECK_CONTAINS(ask(getpid(), "", 0), "with no communicator");
    CHECK_OK(gyre_comm_create(&spec, &comm, GYRE_OPTS(.request = &request)));
    CHECK_CONTAINS(ask(getpid(), "", 0), "rank 0 of 2, meeting the other ranks");
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_CANCELLED);
    int last = call_as(geteuid());
    CHECK_OK(gyre_finalize());
    close(last);
    CHECK_EQUAL(process_count_descriptors(), descriptors);
    CHECK_CONTAINS(ask(getpid(), "", 1), "has not called gyre_init");
    CHECK_CONTAINS(ask(INT32_MAX, "", 1), "there is no process");
    CHECK_CONTAINS(ask(0, "", 2), "is not a process id");
    CHECK_CONTAINS(ask(getpid(), "--json --prometheus", 2), "not both");
}

TEST_EACH_LOOP(status, it_answers_from_init_to_finalize_and_leaves_nothing, live_a_life, 1,
               .manual_init = true)

static void refuse_a_stranger(const struct rank *self)
{
    (void)self;
    char byte;
    int stranger = call_as(geteuid() + 1), own = call_as(geteuid());
    CHECK_EQUAL(recv(stranger, &byte, 1, 0), 0);
    CHECK_EQUAL(recv(own, &byte, 1, 0), 1);
    close(stranger);
    close(own);
}

Test(status, another_user_gets_no_answer)
{
    job_run(JOB(refuse_a_stranger, 1));
}

Test(status, only_a_splits_own_collective_is_called_a_split)
{
    struct trace_operation op = {.sequence = 2, .kind = TRACE_BARRIER, .flags = TRACE_INTERNAL};
    cr_expect_str_eq(status_describe(&op).text, "set-up #2");
    op.kind = TRACE_ALLGATHER;
    cr_expect_str_eq(status_describe(&op).text, "split #2");
}
