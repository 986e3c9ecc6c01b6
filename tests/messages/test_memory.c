/* Host memory that peers can reach. */
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "messages/payload.h"
#include "messages/resident.h"
#include "messages/several.h"
#include "support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    TAG = 4
};

#define POOL_BYTES (3 * LONG_BYTES)

static unsigned char *allocate(gyre_comm *comm, size_t bytes)
{
    void *buffer = NULL;
    CHECK_OK(gyre_alloc(comm, bytes, &buffer, NULL));
    unsigned char *data = buffer;
    CHECK(data && (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE) == 0);
    CHECK_THAT(data[0] == 0 && memcmp(data, data + 1, bytes - 1) == 0, "it is not zeroed");
    return data;
}

/* Sends `bytes` at `from` round the ring, into a buffer of `room`. */
static void send_from(gyre_comm *comm, unsigned char *from, size_t bytes, size_t room)
{
    check_context("%zu bytes into %zu", bytes, room);
    int rank = gyre_comm_rank(comm), size = gyre_comm_size(comm);
    int before = (rank + size - 1) % size;
    struct pending received;
    pending_receive(&received, comm, before, TAG, room);
    pattern_fill(from, bytes, room + rank);
    CHECK_OK(gyre_send(comm, from, bytes, GYRE_U8, (rank + 1) % size, TAG, NULL));
    memset(from, 0, bytes); /* the buffer is ours again */
    pending_expect(&received, before, bytes, room + before);
}

static void receive_into(gyre_comm *comm, unsigned char *pool, size_t room)
{
    int rank = gyre_comm_rank(comm), size = gyre_comm_size(comm);
    int before = (rank + size - 1) % size;
    struct pending sent;
    memset(pool, GUARD, POOL_BYTES);
    pending_send(&sent, comm, (rank + 1) % size, TAG, LONG_BYTES, rank);
    CHECK_STATUS(gyre_recv(comm, pool + 3, room, GYRE_U8, before, TAG, NULL),
                 room < LONG_BYTES ? GYRE_ERR_TRUNCATED : GYRE_OK);
    pattern_check(pool + 3, POOL_BYTES - 3, room, before);
    pending_finish(&sent, GYRE_OK);
}

static void add_up_in(gyre_comm *comm, unsigned char *pool)
{
    enum {
        COUNT = 200003
    };
    int rank = gyre_comm_rank(comm), size = gyre_comm_size(comm);
    int *in = (int *)pool + rank, *out = in + COUNT + 5 * rank;
    for (int i = 0; i < COUNT; i++)
        in[i] = i + rank;
    CHECK_OK(gyre_allreduce(comm, in, out, COUNT, GYRE_I32, GYRE_SUM, NULL));
    CHECK_OK(gyre_allreduce(comm, in, in, COUNT, GYRE_I32, GYRE_MAX, NULL));
    for (int i = 0; i < COUNT; i++)
        CHECK(out[i] == i * size + size * (size - 1) / 2 && in[i] == i + size - 1);
}

static void use_pool(gyre_comm *comm, unsigned char *pool)
{
    static const size_t rooms[] = {LONG_BYTES, 2 * LONG_BYTES, LONG_BYTES - 1, SHORT_BYTES, 0};
    for (size_t i = 0; i < COUNT_OF(rooms); i++)
        send_from(comm, pool + 4099 * i + gyre_comm_rank(comm), LONG_BYTES, rooms[i]);
    send_from(comm, pool, POOL_BYTES, POOL_BYTES);
    send_from(comm, pool + POOL_BYTES - SHORT_BYTES, SHORT_BYTES, SHORT_BYTES);
    receive_into(comm, pool, LONG_BYTES);
    receive_into(comm, pool, LONG_BYTES / 2);
    add_up_in(comm, pool);
}

/* ---- gyre_alloc ---- */

static void use_allocations(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *other = paths_create_comm(self);
    unsigned char *first = allocate(comm, POOL_BYTES), *second = allocate(comm, POOL_BYTES);
    use_pool(comm, self->rank % 2 ? first : second);
    send_from(other, first, LONG_BYTES, LONG_BYTES);

    /* A new one may take the address of one that peers still remember. */
    CHECK_OK(gyre_free(first));
    first = allocate(comm, POOL_BYTES);
    send_from(comm, first, LONG_BYTES, LONG_BYTES + 1);
    CHECK_OK(gyre_free(first));

    CHECK_OK(gyre_comm_destroy(comm));
    rank_barrier(self);
    send_from(other, second, LONG_BYTES, LONG_BYTES + 2);
    CHECK_OK(gyre_free(second));
    CHECK_OK(gyre_comm_destroy(other));
}

TEST_EACH_TRANSPORT(memory, allocations_serve_messages_and_sums_and_outlive_their_communicator,
                    use_allocations, 3)
TEST_ON(memory, allocations_work_across_hosts, "", use_allocations, 3, .hosts = "aba")
TEST_ON(memory, a_rank_alone_allocates, "", use_allocations, 1)

static void free_while_peers_go_on(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    unsigned char *pool = allocate(comm, POOL_BYTES);
    if (self->rank == 0) {
        CHECK_OK(gyre_free(pool));
        pool = malloc(POOL_BYTES);
        CHECK(pool);
    }
    use_pool(comm, pool);
    if (self->rank == 0)
        free(pool);
    else
        CHECK_OK(gyre_free(pool));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(memory, a_rank_frees_while_its_peers_use_theirs, "", free_while_peers_go_on, 2)

static void allocate_again_and_again(const struct rank *self)
{
    static const size_t sizes[] = {1, 4095, 4097, 2 * MIB + 1, 8 * MIB};
    gyre_comm *comm = paths_create_comm(self);
    long before = resident_share();
    int descriptors = process_count_descriptors();
    for (size_t i = 0; i < 8 * COUNT_OF(sizes); i++) {
        size_t bytes = sizes[i % COUNT_OF(sizes)];
        unsigned char *buffer = allocate(comm, bytes);
        send_from(comm, buffer, bytes, bytes);
        memset(buffer, GUARD, bytes);
        CHECK_OK(gyre_free(buffer));
    }
    rank_barrier(self);
    CHECK_OK(gyre_barrier(comm, NULL));
    long growth = resident_share() - before;
    CHECK_THAT(UNDER_SANITIZER || growth < (long)(32 * MIB), "%ld bytes were kept", growth);
    CHECK(process_count_descriptors() <= descriptors + 4);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(memory, allocations_of_any_size_are_given_back, "", allocate_again_and_again, 2)

static void allocate_for_several_ranks(const struct rank *self)
{
    gyre_comm *comms[SEVERAL];
    gyre_request *requests[SEVERAL];
    void *buffers[SEVERAL] = {0};
    several_create(comms, self, false);
    for (int rank = 0; rank < SEVERAL; rank++)
        CHECK_OK(gyre_alloc(comms[rank], LONG_BYTES, &buffers[rank],
                            GYRE_OPTS(.request = &requests[rank])));
    for (int rank = 0; rank < SEVERAL; rank++)
        CHECK_OK(gyre_wait(requests[rank]));

    pattern_fill(buffers[0], LONG_BYTES, 1);
    CHECK_OK(gyre_group_begin());
    for (int rank = 1; rank < SEVERAL; rank++) {
        CHECK_OK(gyre_send(comms[0], buffers[0], LONG_BYTES, GYRE_U8, rank, TAG, NULL));
        CHECK_OK(gyre_recv(comms[rank], buffers[rank], LONG_BYTES, GYRE_U8, 0, TAG, NULL));
    }
    CHECK_OK(gyre_group_end(NULL));
    several_destroy(comms);
    for (int rank = 0; rank < SEVERAL; rank++) {
        pattern_check(buffers[rank], LONG_BYTES, LONG_BYTES, 1);
        CHECK_OK(gyre_free(buffers[rank]));
    }
}

TEST_ON(memory, one_thread_allocates_for_several_ranks, "", allocate_for_several_ranks, 1)

static void allocate_too_much(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    void *buffer = NULL;
    CHECK_STATUS(gyre_alloc(comm, (size_t)1 << 45, &buffer, NULL), GYRE_ERR_NO_MEMORY);
    gyre_status status = gyre_alloc(comm, SIZE_MAX, &buffer, NULL);
    CHECK(status == GYRE_ERR_NO_MEMORY || status == GYRE_ERR_INVALID);
    CHECK(!buffer);
    CHECK_OK(gyre_free(allocate(comm, MIB)));
    trial_run_small(self, comm);

    CHECK_STATUS(gyre_alloc(comm, MIB + (self->rank == 1), &buffer, NULL), GYRE_ERR_MISMATCH);
    CHECK(!buffer);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(memory, an_impossible_size_harms_nothing_and_unequal_sizes_are_a_mismatch, "",
        allocate_too_much, 3, .hosts = "aab")

static void die_in_an_allocation(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    void *buffer = NULL;
    gyre_request *request = NULL;
    if (self->rank != 1)
        CHECK_OK(gyre_alloc(comm, MIB, &buffer, GYRE_OPTS(.request = &request)));
    rank_barrier(self);
    if (self->rank == 1)
        rank_kill(self->rank);
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_PEER_LOST);
    CHECK(!buffer);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(memory, a_death_ends_an_allocation, "", die_in_an_allocation, 3)

/* ---- gyre_register ---- */

/* Registration is local, so the last rank does without. */
static void use_registrations(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    unsigned char *block = malloc(POOL_BYTES + 8), *pool = block + 4;
    CHECK(block);
    gyre_region *region = NULL;
    if (self->rank < self->size - 1)
        CHECK_OK(gyre_register(comm, pool, POOL_BYTES, &region, NULL));
    use_pool(comm, pool);
    CHECK_OK(gyre_deregister(region, NULL));
    send_from(comm, pool, LONG_BYTES, LONG_BYTES);

    gyre_request *request = NULL;
    CHECK_OK(gyre_register(comm, pool + SHORT_BYTES, LONG_BYTES, &region,
                           GYRE_OPTS(.request = &request)));
    CHECK(region);
    CHECK_OK(gyre_wait(request));
    for (size_t start = SHORT_BYTES - 1; start <= SHORT_BYTES + 1; start++)
        send_from(comm, pool + start, LONG_BYTES, LONG_BYTES + start);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_deregister(region, NULL));
    free(block);
}

TEST_EACH_TRANSPORT(memory, registered_buffers_serve_messages_and_sums, use_registrations, 3)

/* The receiver could read the buffer by itself, but by then it is the sender's again. */
static void withdraw_an_open_buffer(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    unsigned char *pool = allocate(comm, LONG_BYTES);
    rank_barrier(self);
    if (self->rank == 0) {
        gyre_request *request = NULL;
        CHECK_OK(
            gyre_send(comm, pool, LONG_BYTES, GYRE_U8, 1, TAG, GYRE_OPTS(.request = &request)));
        CHECK_OK(gyre_barrier(comm, NULL));
        CHECK_OK(gyre_comm_destroy(comm));
        CHECK_STATUS(gyre_wait(request), GYRE_ERR_CANCELLED);
        rank_barrier(self);
    } else {
        CHECK_OK(gyre_barrier(comm, NULL));
        rank_barrier(self);
        CHECK_STATUS(gyre_recv(comm, pool, LONG_BYTES, GYRE_U8, 0, TAG, NULL), GYRE_ERR_CLOSED);
        CHECK_OK(gyre_comm_destroy(comm));
    }
    CHECK_OK(gyre_free(pool));
}

TEST_ON(memory, a_cancelled_send_from_an_allocation_is_not_delivered, "", withdraw_an_open_buffer,
        2)

static void pass_bad_pointers(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    char own[64];
    void *buffer = NULL;
    gyre_region *region = NULL;
    struct tally tally = {0};
    CHECK_STATUS(gyre_alloc(NULL, 1, &buffer, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_alloc(comm, 1, NULL, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_alloc(comm, 1, &buffer, GYRE_OPTS(.memory = GYRE_GPU)), GYRE_ERR_UNSUPPORTED);
    CHECK(gyre_alloc(comm, 1, &buffer, TALLY_OPTS(&tally, )) != GYRE_OK);
    CHECK_CONTAINS(gyre_last_error(), "queue");
    CHECK_STATUS(gyre_register(NULL, own, sizeof own, &region, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_register(comm, NULL, sizeof own, &region, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_register(comm, own, SIZE_MAX, &region, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_register(comm, own, sizeof own, NULL, NULL), GYRE_ERR_INVALID);
    CHECK(!buffer && !region);
    CHECK_OK(gyre_free(NULL));
    CHECK_OK(gyre_deregister(NULL, NULL));

    unsigned char *pool = allocate(comm, MIB);
    CHECK_STATUS(gyre_free(own), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_free(pool + 1), GYRE_ERR_INVALID);
    CHECK_OK(gyre_free(pool));
    CHECK_STATUS(gyre_free(pool), GYRE_ERR_INVALID);
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(memory, bad_pointers_are_refused, "", pass_bad_pointers, 2)

/* The descriptors that wait in this process's sockets. */
static long count_descriptors_in_flight(void)
{
    long total = 0;
    for (int fd = 0; fd < 256; fd++) {
        char path[64], text[512] = "";
        (void)snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
        FILE *file = fopen(path, "re");
        const char *line =
            file && fread(text, 1, sizeof text - 1, file) > 0 ? strstr(text, "scm_fds:") : NULL;
        total += line ? strtol(line + strlen("scm_fds:"), NULL, 10) : 0;
        CHECK(!file || fclose(file) == 0);
    }
    return total;
}

static void fail_at_one_rank(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    struct rlimit usual, none;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    none = (struct rlimit){0, usual.rlim_max};
    void *buffer = NULL;
    CHECK(setrlimit(RLIMIT_NOFILE, self->rank == 1 ? &none : &usual) == 0);
    CHECK_STATUS(gyre_alloc(comm, MIB, &buffer, NULL), GYRE_ERR_SYSTEM);
    CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    CHECK_EQUAL(count_descriptors_in_flight(), 0);
    rank_barrier(self);
    CHECK_OK(gyre_free(allocate(comm, MIB)));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(memory, an_allocation_that_one_rank_fails_keeps_none_of_the_others_memory, "",
        fail_at_one_rank, 3)

/* The first allocation is in step, and does not count among the application's collectives. */
static void allocate_against_a_barrier(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *rest = NULL;
    void *buffer = NULL;
    uint64_t done = 0;
    CHECK_OK(gyre_barrier(comm, NULL));
    CHECK_OK(gyre_free(allocate(comm, MIB)));
    rank_barrier(self); /* or the mismatch may end a slow rank's first allocation */
    CHECK_STATUS(self->rank == 1 ? gyre_alloc(comm, MIB, &buffer, NULL) : gyre_barrier(comm, NULL),
                 GYRE_ERR_MISMATCH);
    CHECK_CONTAINS(gyre_last_error(), "called alloc #3");
    CHECK(!buffer);
    CHECK_OK(gyre_comm_shrink(comm, NULL, &rest, NULL));
    CHECK_OK(gyre_comm_resume_point(rest, GYRE_HOST, &done));
    CHECK_EQUAL(done, 1);
    CHECK_OK(gyre_barrier(rest, NULL));
    CHECK_OK(gyre_comm_destroy(rest));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(memory, an_allocation_against_another_collective_is_a_mismatch, "",
        allocate_against_a_barrier, 3)
TEST_ON(memory, an_allocation_against_another_collective_is_a_mismatch_across_hosts, "",
        allocate_against_a_barrier, 3, .hosts = "aab")
