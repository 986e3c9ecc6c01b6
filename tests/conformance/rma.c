#include "conformance/rma.h"

#include "base/util.h"
#include "conformance/way.h"
#include "support/process.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum {
    MOST_BLOCKS = 4096,
    TAG = 7,
    DECODER = 2
};

/* A rank's buffer and region, and the thread that drains the region's queue. */
struct pool {
    const struct transfer_site *site;
    struct memory local; /* for the ways of completion */
    struct twin buffer, cache;
    gyre_region *region, *buffer_region;
    gyre_region_id id;
    gyre_queue *queue;
    pthread_t drainer;
    atomic_bool closing;
    gyre_block blocks[MOST_BLOCKS];
    size_t count, total;
};

static void *drain(void *argument)
{
    struct pool *pool = argument;
    while (!pool->closing) {
        if (poll(&(struct pollfd){.fd = gyre_queue_fd(pool->queue), .events = POLLIN}, 1, 10) > 0)
            CHECK_OK(gyre_queue_drain(pool->queue, NULL));
    }
    return NULL;
}

static gyre_memory kind_of(const struct memory *memory)
{
    return memory ? memory->kind : GYRE_HOST;
}

static void pool_open(struct pool *pool, const struct transfer_site *site, gyre_comm *comm)
{
    *pool = (struct pool){.site = site,
                          .local = {.comm = comm,
                                    .kind = kind_of(site->buffers),
                                    .stream = site->buffers ? site->buffers->stream : NULL},
                          .buffer = twin_open(site->buffers, site->bytes, 0),
                          .cache = twin_open(site->regions, site->bytes, 0)};
    CHECK_OK(gyre_queue_create(&pool->queue));
    CHECK_OK(gyre_register(comm, pool->cache.start, site->bytes, &pool->region,
                           GYRE_OPTS(.memory = kind_of(site->regions))));
    CHECK_OK(gyre_region_export(pool->region, site->without_queue ? NULL : pool->queue, &pool->id));
    if (site->registers_buffers)
        CHECK_OK(gyre_register(comm, pool->buffer.start, site->bytes, &pool->buffer_region,
                               GYRE_OPTS(.memory = pool->local.kind)));
    CHECK_EQUAL(pthread_create(&pool->drainer, NULL, drain, pool), 0);
}

static void pool_close(struct pool *pool)
{
    CHECK_OK(gyre_deregister(pool->region, NULL));
    CHECK_OK(gyre_deregister(pool->buffer_region, NULL));
    pool->closing = true;
    CHECK_EQUAL(pthread_join(pool->drainer, NULL), 0);
    CHECK_OK(gyre_queue_destroy(pool->queue));
    twin_close(&pool->buffer);
    twin_close(&pool->cache);
}

/* Blocks of about `length`, with gaps, in the opposite order at the far end. One is empty. */
static void scatter(struct pool *pool, size_t length)
{
    size_t bytes = pool->site->bytes, at = 0;
    pool->total = 0;
    for (pool->count = 0; pool->count < MOST_BLOCKS; pool->count++) {
        size_t own = pool->count == 2 ? 0 : length * (1 + pool->count % 3) / 2;
        if (at + own > bytes)
            break;
        pool->blocks[pool->count] = (gyre_block){at, bytes - at - own, own};
        pool->total += own;
        at += own + (length % 16 == 0 ? 16 : 3);
    }
}

static unsigned char byte_at(size_t offset, unsigned seed)
{
    return (unsigned char)(((uint32_t)offset + seed * 7919) * 2654435761U >> 24);
}

static void paint(const struct twin *twin, unsigned seed)
{
    for (size_t i = 0; i < twin->bytes; i++)
        twin->copy[i] = byte_at(i, seed);
    twin_upload(twin);
}

/* The blocks have come from memory that was painted with `seed`. */
static void expect_blocks(const struct pool *pool, bool in_region, unsigned seed)
{
    const struct twin *twin = in_region ? &pool->cache : &pool->buffer;
    for (const gyre_block *block = pool->blocks; block < pool->blocks + pool->count; block++) {
        size_t to = in_region ? block->remote : block->local,
               from = in_region ? block->local : block->remote;
        for (size_t i = 0; i < block->bytes; i++)
            twin->copy[to + i] = byte_at(from + i, seed);
    }
    twin_expect(twin, in_region ? "the region" : "the buffer");
}

static gyre_status submit(struct pool *pool, bool putting, gyre_transfer transfer,
                          const gyre_opts *opts)
{
    transfer.struct_size = sizeof transfer;
    if (!transfer.blocks) {
        transfer.blocks = pool->blocks;
        transfer.block_count = pool->count;
    }
    gyre_comm *comm = pool->local.comm;
    return putting ? gyre_put(comm, pool->buffer.start, pool->buffer.bytes, &transfer, opts)
                   : gyre_get(comm, pool->buffer.start, pool->buffer.bytes, &transfer, opts);
}

static gyre_status run(struct pool *pool, bool putting, gyre_transfer transfer, enum way way)
{
    if (way == WAY_PLAIN) /* which blocks for the GPU too */
        return submit(pool, putting, transfer,
                      GYRE_OPTS(.memory = pool->local.kind, .stream = pool->local.stream));
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, &pool->local, way);
    pending_submitted(&pending, submit(pool, putting, transfer, &opts));
    gyre_status status = pending_await(&pending);
    if (status == GYRE_OK && pending.has_result)
        CHECK_EQUAL(pending.result.bytes, pool->total);
    return status;
}

static void await_notice(gyre_comm *comm, int peer, unsigned expected)
{
    unsigned notice = 0;
    CHECK_OK(gyre_recv(comm, &notice, 1, GYRE_U32, peer, TAG, NULL));
    CHECK_EQUAL(notice, expected);
}

/* ---- Results ---- */

/* By way of the progress thread, which serves the region: ThreadSanitizer sees no order that comes
 * about only through other processes. */
static void meet(const struct pool *pool)
{
    struct memory host = {.comm = pool->site->comm, .kind = GYRE_HOST};
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, &host, WAY_CALLBACK);
    pending_submitted(&pending, gyre_barrier(host.comm, &opts));
    CHECK_OK(pending_await(&pending));
}

static void pass_round(struct pool *pool, const gyre_region_id *ids, int distance, size_t length,
                       enum way way)
{
    const struct rank *self = pool->site->self;
    unsigned seed = (unsigned)length + (unsigned)self->rank;
    int to = (self->rank + distance) % self->size,
        from = (self->rank + self->size - distance) % self->size;
    gyre_transfer transfer = {.peer = to,
                              .region = &ids[to],
                              .notice = &seed,
                              .notice_bytes = sizeof seed,
                              .notice_tag = TAG};
    check_context("blocks of about %zu bytes to rank %d, way %d", length, to, way);
    scatter(pool, length);
    paint(&pool->buffer, seed);
    meet(pool);
    CHECK_OK(run(pool, true, transfer, way));
    await_notice(pool->site->comm, from, (unsigned)length + (unsigned)from);
    expect_blocks(pool, true, (unsigned)length + (unsigned)from);

    paint(&pool->cache, seed + 100);
    meet(pool);
    transfer.notice = NULL;
    transfer.notice_bytes = 0;
    CHECK_OK(run(pool, false, transfer, way));
    expect_blocks(pool, false, (unsigned)length + (unsigned)to + 100);
    meet(pool);
}

static void make_mistakes(struct pool *pool, const gyre_region_id *ids)
{
    check_context("mistakes with transfers");
    const struct rank *self = pool->site->self;
    size_t bytes = pool->site->bytes;
    int peer = (self->rank + 1) % self->size;
    gyre_region_id id = {0};
    gyre_transfer transfer = {.peer = peer, .region = &id};
    pool->count = 2;
    pool->blocks[0] = pool->blocks[1] = (gyre_block){0, 0, 8};
    CHECK_STATUS(run(pool, true, transfer, WAY_WAIT), GYRE_ERR_INVALID);
    CHECK_STATUS(run(pool, true, (gyre_transfer){.peer = peer}, WAY_WAIT), GYRE_ERR_INVALID);
    id = ids[peer];
    CHECK_STATUS(run(pool, true, (gyre_transfer){.peer = -1, .region = &id}, WAY_WAIT),
                 GYRE_ERR_INVALID);
    const gyre_block outside[] = {
        {bytes - 7, 0, 8}, {0, SIZE_MAX - 3, 8}, {0, 0, SIZE_MAX}, {0, bytes - 7, 8}};
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        pool->blocks[1] = outside[i];
        CHECK_STATUS(run(pool, true, transfer, WAY_WAIT), GYRE_ERR_INVALID);
        CHECK_CONTAINS(gyre_last_error(), "block 1 has");
    }
    id.bytes[13] = 1; /* its length, so that the target has to notice */
    for (int putting = 0; putting < 2; putting++) {
        CHECK_STATUS(run(pool, putting, transfer, WAY_WAIT), GYRE_ERR_INVALID);
        CHECK_CONTAINS(gyre_last_error(), "not within its region");
    }
    id.bytes[31] ^= 1;
    CHECK_STATUS(run(pool, true, transfer, WAY_WAIT), GYRE_ERR_DENIED);
    meet(pool);
    twin_expect(&pool->cache, "the region");
    twin_expect(&pool->buffer, "the buffer");
    CHECK_OK(gyre_region_export(pool->region, NULL, &id));
    CHECK(memcmp(&id, &pool->id, sizeof id) == 0);
}

void rma_check_results(const struct transfer_site *site)
{
    struct pool pool;
    gyre_region_id ids[JOB_MAX_RANKS];
    pool_open(&pool, site, site->comm);
    CHECK_OK(gyre_allgather(site->comm, &pool.id, ids, sizeof pool.id, GYRE_U8, NULL));
    make_mistakes(&pool, ids);
    pass_round(&pool, ids, 1, 16 * KIB, WAY_QUEUE);
    pass_round(&pool, ids, 1, 301, WAY_TEST);
    pass_round(&pool, ids, 1, site->bytes / 4 + 1, WAY_PLAIN);
    pass_round(&pool, ids, 0, 256 * KIB,
               kind_of(site->buffers) == GYRE_HOST ? WAY_CALLBACK : WAY_WAIT);
    pool.count = pool.total = 0;
    CHECK_OK(run(&pool, true, (gyre_transfer){.region = &ids[0]}, WAY_WAIT));
    meet(&pool);
    pool_close(&pool);
}

/* ---- Endings ---- */

/* Keeps two puts pending until one fails. The first has a notice. */
static gyre_result put_until_refused(struct pool *pool, int peer, const gyre_region_id *id)
{
    gyre_transfer transfer = {.peer = peer,
                              .region = id,
                              .notice = &(unsigned){1},
                              .notice_bytes = sizeof(unsigned),
                              .notice_tag = TAG};
    gyre_opts opts = way_plain_opts(&pool->local);
    gyre_request *requests[2] = {0};
    gyre_result results[2] = {GYRE_RESULT_INIT, GYRE_RESULT_INIT};
    scatter(pool, 16 * KIB);
    for (size_t turn = 0;; turn ^= 1) {
        opts.request = &requests[turn];
        opts.result = &results[turn];
        gyre_status status = submit(pool, true, transfer, &opts);
        transfer = (gyre_transfer){.peer = peer, .region = id};
        gyre_status earlier = requests[turn ^ 1] ? gyre_wait(requests[turn ^ 1]) : GYRE_OK;
        if (status == GYRE_OK && earlier != GYRE_OK)
            CHECK_STATUS(gyre_wait(requests[turn]), earlier);
        if (earlier != GYRE_OK)
            return results[turn ^ 1];
        if (status != GYRE_OK)
            return (gyre_result){.status = status, .peer = peer};
    }
}

void rma_check_deregistration(const struct transfer_site *site)
{
    struct pool pool;
    for (int round = 0; round < 3; round++) {
        check_context("deregistration %d", round);
        pool_open(&pool, site, site->comm);
        gyre_region_id id = pool.id;
        rank_broadcast(site->self, 0, &id, sizeof id);
        if (site->self->rank == 0) {
            await_notice(site->comm, 1, 1);
            CHECK_OK(gyre_deregister(pool.region, NULL));
            pool.region = NULL;
            paint(&pool.cache, 9);
        } else {
            CHECK_STATUS(put_until_refused(&pool, 0, &id).status, GYRE_ERR_DENIED);
        }
        CHECK_OK(gyre_barrier(site->comm, NULL));
        twin_expect(&pool.cache, "the region");
        pool_close(&pool);
    }
}

enum {
    KEYS = 3
};

/* `kept` goes in several parts at once. Returns when the transfer of `doomed` has ended. */
static void cancel_among_others(struct pool *kept, struct pool *doomed, bool putting,
                                const gyre_region_id ids[2], uint64_t delay_us,
                                gyre_request *requests[KEYS])
{
    gyre_opts opts = way_plain_opts(&kept->local);
    gyre_request *request = NULL;
    opts.request = &request;
    CHECK_OK(submit(doomed, putting, (gyre_transfer){.region = &ids[1], .order_key = KEYS}, &opts));
    for (size_t key = 0; key < KEYS; key++) {
        size_t first = kept->count * key / KEYS, end = kept->count * (key + 1) / KEYS;
        opts.request = &requests[key];
        CHECK_OK(submit(kept, putting,
                        (gyre_transfer){.region = &ids[0],
                                        .blocks = kept->blocks + first,
                                        .block_count = end - first,
                                        .order_key = key},
                        &opts));
    }
    (void)gyre_wait_for(request, delay_us);
    CHECK_OK(gyre_cancel(request));
    gyre_status status = gyre_wait(request);
    CHECK_THAT(status == GYRE_OK || status == GYRE_ERR_CANCELLED, "%s", gyre_last_error());
}

void rma_check_cancellation(const struct transfer_site *site)
{
    static const uint64_t delays_us[] = {0, 100, 1000};
    struct pool kept, doomed;
    bool is_origin = site->self->rank == 1;
    pool_open(&kept, site, site->comm);
    pool_open(&doomed, site, site->comm);
    gyre_region_id ids[] = {kept.id, doomed.id};
    rank_broadcast(site->self, 0, ids, sizeof ids);
    scatter(&kept, 16 * KIB);
    scatter(&doomed, 16 * KIB);
    for (unsigned round = 0; round < 2 * COUNT_OF(delays_us); round++) {
        check_context("cancellation %u", round);
        bool putting = round % 2, is_sink = putting != is_origin;
        gyre_request *requests[KEYS];
        struct twin *sink = putting ? &doomed.cache : &doomed.buffer;
        if (!is_sink)
            paint(is_origin ? &kept.buffer : &kept.cache, round);
        meet(&kept);
        if (is_origin)
            cancel_among_others(&kept, &doomed, putting, ids, delays_us[round / 2], requests);
        rank_barrier(site->self);
        if (UNDER_SANITIZER)
            meet(&kept);
        if (is_sink)
            paint(sink, 50 + round);
        for (size_t key = 0; is_origin && key < KEYS; key++)
            CHECK_OK(gyre_wait(requests[key]));
        meet(&kept);
        if (is_sink) {
            expect_blocks(&kept, putting, round);
            twin_expect(sink, "the cancelled transfer's blocks");
        }
    }
    meet(&kept);
    pool_close(&doomed);
    pool_close(&kept);
}

static gyre_comm *link_up(const struct transfer_site *site)
{
    gyre_comm_spec spec = rank_spec(site->self);
    spec.rank = site->self->rank == DECODER;
    spec.size = 2;
    spec.name = "decoder";
    spec.key = "the key of the decoder";
    spec.use_gpu = site->regions || site->buffers;
    return rank_create_comm_from(site->self, spec);
}

static void swap_ids(gyre_comm *link, const struct pool *pool, gyre_region_id ids[2])
{
    CHECK_OK(gyre_allgather(link, &pool->id, ids, sizeof pool->id, GYRE_U8, NULL));
}

static void decode_until_killed(struct pool *pool, const struct transfer_site *site)
{
    gyre_region_id ids[2];
    event_await(0, 1);
    gyre_comm *link = link_up(site);
    pool_open(pool, site, link);
    swap_ids(link, pool, ids);
    scatter(pool, 64 * KIB);
    gyre_transfer transfer = {.region = &ids[0]};
    CHECK_OK(run(pool, false, transfer, WAY_WAIT));
    expect_blocks(pool, false, 5);
    await_notice(link, 0, 1);
    event_post(1);
    for (;;)
        CHECK_OK(run(pool, false, transfer, WAY_WAIT));
}

static void *kill_decoder(void *unused)
{
    event_await(1, 1);
    rank_kill(DECODER);
    return unused;
}

static void serve_decoder(struct pool *pool)
{
    gyre_region_id ids[2];
    pthread_t killer;
    event_post(0);
    gyre_comm *link = pool->local.comm = link_up(pool->site);
    swap_ids(link, pool, ids);
    CHECK_EQUAL(pthread_create(&killer, NULL, kill_decoder, NULL), 0);
    gyre_result result = put_until_refused(pool, 1, &ids[1]);
    CHECK_STATUS(result.status, GYRE_ERR_PEER_LOST);
    CHECK_EQUAL(result.peer, 1);
    CHECK_EQUAL(pthread_join(killer, NULL), 0);
    CHECK_OK(gyre_comm_destroy(link));
}

void rma_check_late_decoder(const struct transfer_site *site)
{
    struct pool pool;
    if (site->self->rank == DECODER)
        decode_until_killed(&pool, site);
    gyre_region_id ids[2];
    pool_open(&pool, site, site->comm);
    paint(&pool.cache, 5);
    swap_ids(site->comm, &pool, ids);
    if (site->self->rank == 0)
        serve_decoder(&pool);
    CHECK_OK(gyre_barrier(site->comm, NULL));
    if (site->self->rank == 1) {
        scatter(&pool, 16 * KIB);
        CHECK_OK(run(&pool, false, (gyre_transfer){.region = &ids[0]}, WAY_WAIT));
        expect_blocks(&pool, false, 5);
    }
    CHECK_OK(gyre_barrier(site->comm, NULL));
    pool_close(&pool);
}
