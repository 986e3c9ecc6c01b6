#include "conformance/rma_host.h"

#include "base/util.h"
#include "support/check.h"
#include "support/process.h"

#include <stdlib.h>
#include <string.h>

#define BYTES MIB

enum {
    TARGET,
    ORIGIN
};

enum {
    TAG = 3
};

struct end {
    gyre_comm *comm;
    unsigned char *buffer;
    gyre_region *region;
    gyre_region_id id; /* of the target's */
    bool is_origin;
};

static unsigned char byte_at(size_t offset, int rank)
{
    return (unsigned char)(offset % 251 + 1 + (size_t)rank);
}

static struct end open_end(const struct rank *self)
{
    struct end end = {
        .comm = rank_create_comm(self), .buffer = malloc(BYTES), .is_origin = self->rank == ORIGIN};
    CHECK(end.buffer);
    for (size_t i = 0; i < BYTES; i++)
        end.buffer[i] = byte_at(i, self->rank);
    CHECK_OK(gyre_register(end.comm, end.buffer, BYTES, &end.region, NULL));
    if (!end.is_origin)
        CHECK_OK(gyre_region_export(end.region, NULL, &end.id));
    rank_broadcast(self, TARGET, &end.id, sizeof end.id);
    return end;
}

static void close_end(struct end *end)
{
    CHECK_OK(gyre_deregister(end->region, NULL));
    CHECK_OK(gyre_comm_destroy(end->comm));
    free(end->buffer);
}

static void close_together(const struct rank *self, struct end *end)
{
    rank_barrier(self);
    CHECK_OK(gyre_barrier(end->comm, NULL));
    close_end(end);
}

/* The target's own thread waits meanwhile, in no barrier, as that lets a stopped rank off. */
static void await_origin(const struct end *end)
{
    if (end->is_origin)
        event_post(0);
    else
        event_await(0, 1);
}

static gyre_status move(const struct end *end, bool is_put, gyre_transfer transfer,
                        const gyre_opts *opts)
{
    transfer.struct_size = sizeof transfer;
    transfer.region = &end->id;
    return is_put ? gyre_put(end->comm, end->buffer, BYTES, &transfer, opts)
                  : gyre_get(end->comm, end->buffer, BYTES, &transfer, opts);
}

#define ONE_BLOCK(...) .blocks = &(gyre_block){__VA_ARGS__}, .block_count = 1
#define NOTICE(number) .notice = &(int){number}, .notice_bytes = sizeof(int), .notice_tag = TAG

/* The bytes at `place` are those that `rank` had at `source` in the beginning. */
static void expect_bytes(const struct end *end, size_t place, size_t bytes, int rank, size_t source)
{
    for (size_t i = 0; i < bytes; i++)
        CHECK_THAT(end->buffer[place + i] == byte_at(source + i, rank), "byte %zu", place + i);
}

static void expect_notice(const struct end *end, int expected)
{
    static int notice[GYRE_MAX_NOTICE / sizeof(int)];
    CHECK_OK(gyre_recv(end->comm, notice, COUNT_OF(notice), GYRE_I32, ORIGIN, TAG, NULL));
    CHECK_EQUAL(notice[0], expected);
}

/* ---- Order ---- */

/* The long one moves the same block over and over, for longer than any test lasts. */
static void pass_a_long_transfer(const struct end *end, bool is_put, size_t block_count)
{
    gyre_block *blocks = malloc(block_count * sizeof *blocks);
    CHECK(blocks);
    for (size_t i = 0; i < block_count; i++)
        blocks[i] = (gyre_block){0, 0, BYTES - 32 * KIB};
    gyre_request *endless = NULL, *behind = NULL;
    CHECK_OK(move(end, is_put,
                  (gyre_transfer){.blocks = blocks, .block_count = block_count, .order_key = 7},
                  GYRE_OPTS(.request = &endless)));
    free(blocks);
    size_t place = BYTES - 32 * KIB;
    CHECK_OK(move(end, is_put, (gyre_transfer){ONE_BLOCK(place, place, 16 * KIB), .order_key = 7},
                  GYRE_OPTS(.request = &behind)));
    place += 16 * KIB;
    for (int i = 0; i < 3; i++)
        CHECK_OK(move(end, is_put, (gyre_transfer){ONE_BLOCK(place, place, 16 * KIB)}, NULL));
    CHECK_STATUS(gyre_test(behind), GYRE_PENDING);
    CHECK_OK(gyre_cancel(endless));
    CHECK_STATUS(gyre_wait(endless), GYRE_ERR_CANCELLED);
    CHECK_OK(gyre_wait(behind));
}

void a_short_transfer_passes_a_long_one_of_another_key_only(const struct rank *self)
{
    struct end end = open_end(self);
    for (int is_put = 0; end.is_origin && is_put < 2; is_put++)
        pass_a_long_transfer(&end, is_put, 100000);
    close_together(self, &end);
}

/* ---- Cancelling ---- */

static gyre_request *put_page(const struct end *end, int page, uint64_t key, uint64_t timeout_ms)
{
    gyre_request *request = NULL;
    size_t place = (size_t)page * 16 * KIB;
    CHECK_OK(
        move(end, true,
             (gyre_transfer){ONE_BLOCK(place, place, 16 * KIB), NOTICE(page), .order_key = key},
             GYRE_OPTS(.request = &request, .timeout_ms = timeout_ms)));
    return request;
}

/* Those that have not begun, and a get, end even while the target is stopped. */
static void give_some_up(const struct end *end)
{
    rank_stop(TARGET);
    gyre_request *begun = put_page(end, 4, 1, 20);
    gyre_request *first = put_page(end, 0, 0, 0), *cancelled = put_page(end, 1, 0, 0);
    gyre_request *late = put_page(end, 2, 0, 40), *last = put_page(end, 3, 0, 0);
    CHECK_OK(gyre_cancel(cancelled));
    CHECK_STATUS(gyre_wait(cancelled), GYRE_ERR_CANCELLED);
    CHECK_STATUS(gyre_wait(late), GYRE_ERR_TIMEOUT);
    CHECK_STATUS(move(end, false,
                      (gyre_transfer){ONE_BLOCK(BYTES / 2, 0, BYTES / 2), .order_key = 2},
                      GYRE_OPTS(.timeout_ms = 20)),
                 GYRE_ERR_TIMEOUT);
    CHECK_CONTAINS(gyre_last_error(), "a get from rank 0");
    rank_resume(TARGET);
    CHECK_STATUS(gyre_wait(begun), GYRE_ERR_TIMEOUT);
    CHECK_OK(gyre_wait(first));
    CHECK_OK(gyre_wait(last));
    expect_bytes(end, BYTES / 2, BYTES / 2, ORIGIN, BYTES / 2);
}

void a_cancellation_or_a_time_out_ends_one_transfer_alone(const struct rank *self)
{
    struct end end = open_end(self);
    if (end.is_origin) {
        give_some_up(&end);
    } else {
        expect_notice(&end, 0);
        expect_notice(&end, 3);
        for (size_t page = 0; page < 4; page++)
            expect_bytes(&end, page * 16 * KIB, 16 * KIB, page % 3 == 0 ? ORIGIN : TARGET,
                         page * 16 * KIB);
    }
    await_origin(&end);
    close_together(self, &end);
}

/* From memory that is not registered, so that the target takes part on every path. */
static gyre_request *put_to_stopped_target(const struct end *end)
{
    static const char word[8];
    gyre_request *request = NULL;
    rank_stop(TARGET);
    CHECK_OK(gyre_put(end->comm, word, sizeof word,
                      GYRE_TRANSFER(.region = &end->id, ONE_BLOCK(0, 0, sizeof word)),
                      GYRE_OPTS(.request = &request)));
    /* Requests begin in order, so the put has begun when this ends. */
    CHECK_STATUS(move(end, false, (gyre_transfer){ONE_BLOCK(0, 0, 8), .order_key = 1},
                      GYRE_OPTS(.timeout_ms = 50)),
                 GYRE_ERR_TIMEOUT);
    CHECK_OK(gyre_cancel(request));
    return request;
}

static struct end open_connected_end(const struct rank *self)
{
    struct end end = open_end(self);
    if (end.is_origin)
        CHECK_OK(move(&end, true, (gyre_transfer){0}, NULL));
    return end;
}

void a_cancelled_put_is_not_called_safe_if_its_target_dies(const struct rank *self)
{
    struct end end = open_connected_end(self);
    if (!end.is_origin)
        event_await(0, 1);
    gyre_request *request = put_to_stopped_target(&end);
    CHECK_STATUS(gyre_wait_for(request, 50000), GYRE_PENDING);
    rank_kill(TARGET);
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_PEER_LOST);
    close_end(&end);
}

void a_cancellation_that_is_never_confirmed_fails_the_communicator(const struct rank *self)
{
    struct end end = open_connected_end(self);
    if (!end.is_origin)
        event_await(0, 1);
    CHECK_STATUS(gyre_wait(put_to_stopped_target(&end)), GYRE_ERR_PEER_LOST);
    CHECK_CONTAINS(gyre_last_error(), "did not confirm a cancellation");
    rank_kill(TARGET);
    close_end(&end);
}

/* ---- Notices ---- */

enum {
    NOTICES = 640,
    ANNOUNCED = 100 /* the target has no room for its bytes, but has heard of it */
};

static void send_too_many_notices(const struct end *end)
{
    static gyre_request *requests[NOTICES];
    static int notice[GYRE_MAX_NOTICE / sizeof(int)];
    for (notice[0] = 0; notice[0] < NOTICES; notice[0]++)
        CHECK_OK(move(
            end, true,
            (gyre_transfer){.notice = notice, .notice_bytes = sizeof notice, .notice_tag = TAG},
            GYRE_OPTS(.request = &requests[notice[0]])));
    CHECK_OK(move(end, true, (gyre_transfer){ONE_BLOCK(0, 0, BYTES)}, NULL));
    while (rank_count_output("must take each notice with gyre_recv") == 0)
        process_sleep_ms(20);
    for (int i = ANNOUNCED; i < NOTICES; i += NOTICES - 1 - ANNOUNCED) {
        CHECK_OK(gyre_cancel(requests[i]));
        CHECK_STATUS(gyre_wait(requests[i]), GYRE_ERR_CANCELLED);
        CHECK_CONTAINS(gyre_last_error(), "its blocks have arrived");
        requests[i] = NULL;
    }
    await_origin(end);
    for (int i = 0; i < NOTICES; i++)
        CHECK_OK(requests[i] ? gyre_wait(requests[i]) : GYRE_OK);
    CHECK_OK(move(end, true, (gyre_transfer){NOTICE(-1)}, NULL));
    CHECK_EQUAL(rank_count_output("must take each notice"), 1);
}

void notices_that_nobody_receives_hold_up_nothing_else_and_are_warned_of(const struct rank *self)
{
    struct end end = open_end(self);
    if (end.is_origin) {
        send_too_many_notices(&end);
    } else {
        await_origin(&end);
        for (int i = 0; i < NOTICES - 1; i++)
            expect_notice(&end, i);
        expect_notice(&end, -1);
    }
    close_together(self, &end);
}

/* ---- Keys ---- */

static void expect_refusals(const struct end *end, size_t place, gyre_status status)
{
    for (int is_put = 0; is_put < 2; is_put++)
        CHECK_STATUS(move(end, is_put, (gyre_transfer){ONE_BLOCK(0, place, 64 * KIB)}, NULL),
                     status);
}

void a_kept_key_reaches_nothing_outside_its_region_or_after_deregistration(const struct rank *self)
{
    struct end end = open_end(self);
    if (end.is_origin) {
        CHECK_OK(move(&end, false, (gyre_transfer){ONE_BLOCK(BYTES / 2, 0, 64 * KIB)}, NULL));
        end.id.bytes[13] = 1; /* its length */
        expect_refusals(&end, BYTES - 64 * KIB + 1, GYRE_ERR_INVALID);
    }
    rank_barrier(self);
    if (!end.is_origin) {
        CHECK_OK(gyre_deregister(end.region, NULL));
        end.region = NULL;
    }
    rank_barrier(self);
    if (end.is_origin)
        expect_refusals(&end, 0, GYRE_ERR_DENIED);
    rank_barrier(self);
    expect_bytes(&end, 0, end.is_origin ? BYTES / 2 : BYTES, self->rank, 0);
    close_together(self, &end);
}

void a_stopped_target_serves_a_region_after_its_first_use(const struct rank *self)
{
    enum {
        PAGES = 200 /* more than are in flight at once */
    };
    struct end end = open_end(self);
    gyre_comm *first = end.comm;
    if (self->variant & ON_A_LATER_COMMUNICATOR) {
        end.comm = rank_create_comm(self);
        if (end.is_origin) {
            CHECK_OK(gyre_deregister(end.region, NULL));
            CHECK_OK(gyre_register(end.comm, end.buffer, BYTES, &end.region, NULL));
        }
    }
    gyre_block pages[PAGES];
    for (size_t i = 0; i < PAGES; i++)
        pages[i] = (gyre_block){i * 4 * KIB, (PAGES - 1 - i) * 4 * KIB, 4 * KIB};
    if (end.is_origin) {
        CHECK_OK(move(&end, false, (gyre_transfer){ONE_BLOCK(0, 0, 64 * KIB)}, NULL));
        rank_stop(TARGET);
        CHECK_OK(move(&end, false, (gyre_transfer){.blocks = pages, .block_count = PAGES}, NULL));
        for (size_t i = 0; i < PAGES; i++)
            expect_bytes(&end, pages[i].local, 4 * KIB, TARGET, pages[i].remote);
        if (self->variant & ONE_SIDED_PUTS)
            CHECK_OK(move(&end, true, (gyre_transfer){ONE_BLOCK(BYTES - 128 * KIB, 5, 128 * KIB)},
                          NULL));
        rank_resume(TARGET);
    }
    await_origin(&end);
    if (!end.is_origin && self->variant & ONE_SIDED_PUTS)
        expect_bytes(&end, 5, 128 * KIB, ORIGIN, BYTES - 128 * KIB);
    if (first != end.comm)
        CHECK_OK(gyre_comm_destroy(first));
    close_together(self, &end);
}

/* ---- Lists ---- */

/* The origin has half of the heads of each token, and the target all of them. */
enum {
    TOKENS = 16,
    HALF = 512,
    OWN_PAGE = TOKENS * HALF,
    FAR_PAGE = 2 * OWN_PAGE,
    PREPARED = 64
};

static const size_t own_pages[] = {5, 0, 63}, far_pages[] = {1, 63, 2};

static void expect_invalid(const struct end *end, gyre_transfer transfer, const char *text)
{
    CHECK_STATUS(move(end, true, transfer, NULL), GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), text);
}

static void misuse_lists(const struct end *end, const gyre_transfer *good, gyre_block *list)
{
#define EXPECT_INVALID(field, value, text)                                                         \
    do {                                                                                           \
        gyre_transfer bad = *good;                                                                 \
        bad.field = value;                                                                         \
        expect_invalid(end, bad, text);                                                            \
    } while (0)
    EXPECT_INVALID(prepared_count, 63, "remote index 1 is 63, but the list has 63 blocks");
    EXPECT_INVALID(blocks, list, "`transfer.blocks`, or `prepared` with indices");
    EXPECT_INVALID(prepared, NULL, "`transfer.blocks`, or `prepared` with indices");
    EXPECT_INVALID(remote_indices, NULL, "transfer.remote_indices");
    EXPECT_INVALID(rows, 0, "a stride needs `transfer.rows`");
    EXPECT_INVALID(rows, TOKENS + 1, "in each of 17 rows, 1024 apart, but the region has");
    EXPECT_INVALID(rows, GYRE_MAX_BLOCKS, "each row counts as one");
    EXPECT_INVALID(local_stride, HALF - 1, "but the stride in the buffer is 511");
    EXPECT_INVALID(remote_stride, SIZE_MAX / 4, "but the region has");
    list[2].bytes--;
    expect_invalid(end, *good, "index 2 pairs blocks of 512 and 511 bytes");
    list[2].bytes++;
}

static void put_heads(const struct end *end)
{
    gyre_block list[PREPARED];
    for (size_t page = 0; page < PREPARED; page++)
        list[page] = (gyre_block){page * OWN_PAGE, page * FAR_PAGE + HALF, HALF};
    gyre_transfer transfer = {.prepared = list,
                              .prepared_count = PREPARED,
                              .local_indices = own_pages,
                              .remote_indices = far_pages,
                              .block_count = COUNT_OF(own_pages),
                              .rows = TOKENS,
                              .local_stride = HALF,
                              .remote_stride = (size_t)2 * HALF,
                              NOTICE(1)};
    misuse_lists(end, &transfer, list);
    CHECK_OK(move(end, true, (gyre_transfer){.prepared = list, .prepared_count = PREPARED}, NULL));
    gyre_result result = GYRE_RESULT_INIT;
    CHECK_OK(move(end, true, transfer, GYRE_OPTS(.result = &result)));
    CHECK_EQUAL(result.bytes, COUNT_OF(own_pages) * OWN_PAGE);

    /* And back, to other pages. */
    transfer.local_indices = (const size_t[]){10, 11, 12};
    transfer.notice = NULL;
    transfer.notice_bytes = 0;
    CHECK_OK(move(end, false, transfer, NULL));
    for (size_t i = 0; i < COUNT_OF(own_pages); i++)
        expect_bytes(end, (10 + i) * OWN_PAGE, OWN_PAGE, ORIGIN, own_pages[i] * OWN_PAGE);
}

static void expect_heads(const struct end *end)
{
    expect_notice(end, 1);
    for (size_t place = 0; place < BYTES; place += HALF) {
        size_t i = 0, token = place % FAR_PAGE / HALF / 2;
        while (i < COUNT_OF(far_pages) && far_pages[i] != place / FAR_PAGE)
            i++;
        if (i < COUNT_OF(far_pages) && place / HALF % 2 == 1)
            expect_bytes(end, place, HALF, ORIGIN, own_pages[i] * OWN_PAGE + token * HALF);
        else
            expect_bytes(end, place, HALF, TARGET, place);
    }
}

void prepared_and_strided_blocks_arrive(const struct rank *self)
{
    struct end end = open_end(self);
    (end.is_origin ? put_heads : expect_heads)(&end);
    close_together(self, &end);
}
