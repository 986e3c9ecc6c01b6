/* A rank that reads a peer's buffer for itself must never succeed with bytes that were not sent.
 * This program's own process_vm_readv holds the reader back, or refuses it, at the worst moment. */
#include "host/paths.h"
#include "messages/payload.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    READING,
    OVERWRITTEN
};

enum {
    OWNER,
    READER,
    BYTES = 96 * KIB /* one read */
};

static atomic_bool holds_next_read;
static atomic_int reads, refused_from;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t process_vm_readv(pid_t process, const struct iovec *here, unsigned long here_count,
                         const struct iovec *there, unsigned long there_count, unsigned long flags)
{
    if (atomic_exchange(&holds_next_read, false)) {
        event_post(READING);
        event_await(OVERWRITTEN, 1);
    }
    if (++reads >= refused_from && refused_from > 0) {
        errno = EPERM;
        return -1;
    }
    return syscall(SYS_process_vm_readv, process, here, here_count, there, there_count, flags);
}

/* ---- An owner that gives up, and reuses its buffer, while the read is under way ---- */

enum ending {
    ABORT,
    CANCEL,
    DESTROY,
    TIME_OUT,
    ENDINGS
};

enum work {
    MESSAGE,
    BROADCAST,
    REDUCE,
    WORKS
};

struct scene {
    enum ending ending;
    enum work work;
    bool reader_blocks; /* else its progress thread reads */
};

static gyre_status start(gyre_comm *comm, enum work work, int rank, void *in, void *out,
                         const gyre_opts *opts)
{
    if (work == BROADCAST)
        return gyre_broadcast(comm, in, out, BYTES, GYRE_U8, OWNER, opts);
    if (work == REDUCE)
        return gyre_reduce(comm, in, out, BYTES, GYRE_U8, GYRE_SUM, READER, opts);
    return rank == OWNER ? gyre_send(comm, in, BYTES, GYRE_U8, READER, 0, opts)
                         : gyre_recv(comm, out, BYTES, GYRE_U8, OWNER, 0, opts);
}

static void give_up(gyre_comm *comm, const struct scene *scene, char *in, char *out)
{
    gyre_request *request = NULL;
    memset(in, 1, BYTES);
    CHECK_OK(
        start(comm, scene->work, OWNER, in, out,
              GYRE_OPTS(.request = &request, .timeout_ms = scene->ending == TIME_OUT ? 300 : 0)));
    if (scene->ending != TIME_OUT)
        event_await(READING, 1);
    if (scene->ending == ABORT)
        CHECK_OK(gyre_comm_abort(comm));
    else if (scene->ending == CANCEL)
        CHECK_OK(gyre_cancel(request));
    else if (scene->ending == DESTROY)
        CHECK_OK(gyre_comm_destroy(comm));
    CHECK(gyre_wait(request) != GYRE_OK);
    memset(in, 2, BYTES);
    event_post(OVERWRITTEN);
    event_await(OVERWRITTEN, 2);
    if (scene->ending != DESTROY)
        CHECK_OK(gyre_comm_destroy(comm));
}

static void on_read(const gyre_result *result, void *status)
{
    *(gyre_status *)status = result->status;
    event_post(OVERWRITTEN);
}

static void read_too_late(gyre_comm *comm, const struct scene *scene, char *in, char *out)
{
    gyre_status outcome = GYRE_OK;
    holds_next_read = true;
    const gyre_opts *opts = GYRE_OPTS(.callback = on_read, .user = &outcome);
    gyre_status status =
        start(comm, scene->work, READER, in, out, scene->reader_blocks ? NULL : opts);
    if (scene->reader_blocks || status != GYRE_OK)
        on_read(&(gyre_result){.status = status}, &outcome);
    event_await(OVERWRITTEN, 2);
    CHECK_THAT(outcome != GYRE_OK, "succeeded with the byte %d, where 1 was sent", out[0]);
    CHECK(!holds_next_read || scene->ending == TIME_OUT); /* which may come first on a busy host */
    CHECK_OK(gyre_comm_destroy(comm));
}

static void lose_the_owner(const struct rank *self)
{
    static char in[BYTES], out[BYTES];
    gyre_comm *comm = paths_create_comm(self);
    (self->rank == OWNER ? give_up : read_too_late)(comm, self->argument, in, out);
}

Test(single_copy, a_reader_fails_if_the_owner_gave_up_during_the_read)
{
    for (int i = 0; i < ENDINGS * WORKS * 2; i++) {
        struct scene scene = {i % ENDINGS, i / ENDINGS % WORKS, i / ENDINGS / WORKS};
        paths_run(JOB(lose_the_owner, 2, .argument = &scene, .argument_bytes = sizeof scene),
                  "transport=shm");
    }
}

/* ---- Reads that are refused when part of a reduction is done ---- */

static void sum_with_late_refusal(const struct rank *self)
{
    enum {
        COUNT = 1 * MIB
    };
    static uint8_t in[3 * COUNT], out[COUNT];
    gyre_comm *comm = paths_create_comm(self);
    size_t own = (size_t)self->rank * COUNT;
    refused_from = self->rank == READER ? 2 * self->size : 0;
    for (int round = 0; round < 3; round++) {
        uint8_t *sums = round == 0 && self->rank == self->variant ? in + own : out;
        for (size_t i = 0; i < sizeof in; i++)
            in[i] = (uint8_t)(i % 61 + (size_t)(self->rank + round));
        CHECK_OK(gyre_reducescatter(comm, in, sums, COUNT, GYRE_U8, GYRE_SUM, NULL));
        size_t size = (size_t)self->size, added = size * (size - 1) / 2 + size * (size_t)round;
        for (size_t i = 0; i < COUNT; i++)
            CHECK_THAT(sums[i] == size * ((own + i) % 61) + added, "element %zu is wrong", i);
    }
    CHECK(self->rank != READER || reads == refused_from);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(single_copy, a_sum_survives_a_late_refusal, "transport=shm", sum_with_late_refusal, 3,
        .variant = -1)
TEST_ON(single_copy, a_sum_in_place_survives_a_late_refusal, "transport=shm", sum_with_late_refusal,
        3, .variant = 2)
