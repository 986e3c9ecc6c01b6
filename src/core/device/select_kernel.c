#include "core/device/select_kernel.h"

#include "base/dtype.h"
#include "core/device/gpu_tuning.h"
#include "core/device/hierarchical.h"
#include "core/device/moe_job.h"

#include <stdlib.h>

/* ---- Collectives ---- */

static struct gpu_limits limits_of(const struct comm_state *cstate)
{
    const struct gpu_facts *facts = gpu_facts_of(cstate->gpu);
    return (struct gpu_limits){facts->lanes, (uint32_t)least(BLOCK_THREADS, facts->block_threads)};
}

static void take_shape(struct gpu_job *job, struct gpu_shape shape, const struct comm_state *cstate,
                       const struct op_desc *desc)
{
    struct gpu_launch *launch = &job->launch;
    const enum op_kind kind = op_desc_pattern(desc);
    job->threads = shape.threads;
    launch->roles = gpu_roles_for(&cstate->geometry, kind, op_desc_root(desc), shape);
    launch->piece_vectors = shape.piece_vectors;
    launch->slice_bytes = shape.slice_bytes;
    launch->in_stride = shape.has_two_hops || op_has(kind, OP_IN_BLOCKS) ? shape.slice_bytes : 0;
    launch->out_stride = shape.has_two_hops || op_has(kind, OP_OUT_BLOCKS) ? shape.slice_bytes : 0;
    launch->offers =
        shape.method == SHAPE_LARGE && cstate->size > 1 && gpu_reaches_all_peers(&cstate->geometry);
    if (launch->offers)
        job->large.offer = gpu_offer_for(&cstate->geometry, shape);
}

static bool has_whole_words(const struct gpu_launch *launch)
{
    const struct norm *norm = &launch->norm;
    uintptr_t edges = (uintptr_t)launch->in | (uintptr_t)launch->out | (uintptr_t)norm->residual |
                      (uintptr_t)norm->new_residual | (uintptr_t)norm->weight |
                      launch->bytes / greatest(norm->tokens, 1);
    return edges % LL_PACKET_DATA_BYTES == 0;
}

/* These return how many blocks there are beside the one that compares the descriptors. */

#define BY_WAY(family)                                                                             \
    ((const enum gpu_kernel[]){[GPU_ONE_SHOT] = KERNEL_##family##_ONE_SHOT,                        \
                               [GPU_ONE_SHOT_PAIR] = KERNEL_##family##_ONE_SHOT_PAIR,              \
                               [GPU_TWO_SHOT] = KERNEL_##family##_TWO_SHOT})

static uint32_t shape_reg_tiles(struct gpu_job *job, struct gpu_reg_tiles reg_tiles,
                                const enum gpu_kernel *by_way)
{
    job->kernel = by_way[reg_tiles.way];
    job->threads = reg_tiles.threads;
    job->launch.tiling = reg_tiles.tiling;
    return reg_tiles.blocks;
}

/* The RMSNorm as a kernel of its own. */
static void add_norm(struct gpu_job *job, const struct comm_state *cstate)
{
    enum {
        NORM_BLOCKS_A_PROCESSOR = 8
    };
    const struct gpu_facts *facts = gpu_facts_of(cstate->gpu);
    const struct gpu_launch *launch = &job->launch;
    const size_t words = divide_up(launch->bytes / launch->norm.tokens, LL_PACKET_DATA_BYTES);
    job->after.kernel = has_whole_words(launch) ? KERNEL_NORM_ROWS : KERNEL_NORM_RAGGED;
    job->after.blocks =
        (uint32_t)least(launch->norm.tokens, (size_t)NORM_BLOCKS_A_PROCESSOR * facts->processors);
    job->after.threads =
        (uint32_t)least(round_up(divide_up(words, ROW_BATCH), facts->lanes), BLOCK_THREADS);
}

static uint32_t shape_columns(struct gpu_job *job, const struct comm_state *cstate,
                              struct gpu_reg_tiles reg_tiles)
{
    const struct gpu_facts *facts = gpu_facts_of(cstate->gpu);
    const uint32_t pieces = reg_tiles.tiling.row_threads.value / reg_tiles.threads;
    const uint32_t warps = reg_tiles.blocks * reg_tiles.threads / facts->lanes;
    job->row_blocks = pieces;
    if (!has_whole_words(&job->launch))
        return shape_reg_tiles(job, reg_tiles, BY_WAY(UNALIGNED));
    const uint32_t group = job->launch.norm.fp8_group;
    job->launch.casts_words =
        group == GYRE_FP8_GROUP &&
        group * dtype_bytes(job->dtype) == (size_t)facts->lanes * LL_PACKET_DATA_BYTES;
    job->after.kernel = group && !job->launch.casts_words ? KERNEL_NORM_CAST : KERNEL_NONE;
    if (pieces <= 1)
        return shape_reg_tiles(job, reg_tiles, BY_WAY(RMSNORM_BLOCK));
    if (pieces <= facts->cluster_blocks &&
        gpu_cluster_fits(&cstate->geometry, (size_t)pieces * reg_tiles.threads)) {
        /* The first cluster compares the descriptors, and its other blocks end at once. */
        job->clustered = true;
        return shape_reg_tiles(job, reg_tiles, BY_WAY(RMSNORM_CLUSTER)) + pieces - 1;
    }
    job->launch.kept_ll_packets = warps * gpu_way_depth(reg_tiles.way);
    return shape_reg_tiles(job, reg_tiles, BY_WAY(RMSNORM_LL));
}

/* For an all-reduce by packets; it may change the `shape`. */
static struct gpu_reg_tiles find_columns(const struct gpu_launch *launch,
                                         const struct comm_state *cstate, struct gpu_shape *shape)
{
    const size_t tokens = launch->norm.tokens;
    if (tokens == 0 || (launch->call & 0xff) != KIND_RMSNORM || shape->method == SHAPE_LARGE ||
        launch->bytes / tokens % LL_PACKET_DATA_BYTES)
        return (struct gpu_reg_tiles){0};
    return gpu_columns_for(&cstate->geometry, shape,
                           (struct gpu_rows){tokens, launch->bytes / tokens / LL_PACKET_DATA_BYTES},
                           limits_of(cstate));
}

static enum gpu_kernel sliced_kernel(const struct op_desc *desc, struct gpu_shape shape)
{
    const bool large = shape.method == SHAPE_LARGE;
    if (op_desc_reduces(desc))
        return large ? KERNEL_LARGE : KERNEL_SMALL;
    if (large)
        return KERNEL_LARGE_MOVE;
    return shape.has_two_hops ? KERNEL_SMALL_BROADCAST : KERNEL_SMALL_MOVE;
}

static uint32_t shape_sliced(struct gpu_job *job, const struct comm_state *cstate,
                             const struct op_desc *desc)
{
    struct gpu_launch *launch = &job->launch;
    const enum op_kind kind = op_desc_pattern(desc);
    const size_t ranks = (size_t)cstate->size;
    if (kind != KIND_ALLREDUCE)
        launch->bytes =
            desc->count * dtype_bytes(op_desc_dtype(desc)) * (op_has(kind, OP_BLOCKS) ? ranks : 1);
    struct gpu_shape shape = gpu_shape_for(&cstate->geometry, kind, launch->bytes);
    struct gpu_reg_tiles reg_tiles = find_columns(launch, cstate, &shape);
    job->kernel = sliced_kernel(desc, shape);
    take_shape(job, shape, cstate, desc);
    job->after.follows_ll_packets = shape.method != SHAPE_LARGE;
    if (reg_tiles.way)
        return shape_columns(job, cstate, reg_tiles);

    if (kind == KIND_ALLREDUCE && shape.method != SHAPE_LARGE && launch->op == GYRE_SUM &&
        norm_takes(job->dtype))
        reg_tiles =
            gpu_reg_tiles_for(&cstate->geometry, shape,
                              divide_up(launch->bytes, LL_PACKET_DATA_BYTES), limits_of(cstate));
    if (reg_tiles.way) {
        const uintptr_t edges = (uintptr_t)launch->in | (uintptr_t)launch->out | launch->bytes;
        return shape_reg_tiles(job, reg_tiles,
                               edges % LL_PACKET_DATA_BYTES ? BY_WAY(UNALIGNED) : BY_WAY(SUM));
    }
    if (!shape.has_two_hops)
        launch->bytes = ranks * shape.slice_bytes;
    return shape.blocks;
}

static uint32_t shape_dispatch(struct gpu_job *job, const struct comm_state *cstate)
{
    struct gpu_launch *launch = &job->launch;
    size_t block = launch->routing.capacity * launch->routing.row_bytes;
    struct gpu_shape shape = gpu_dispatch_shape_for(&cstate->geometry, block);
    launch->slice_bytes = launch->in_stride = launch->out_stride = block;
    job->kernel = shape.method == SHAPE_SMALL ? KERNEL_SMALL_DISPATCH : KERNEL_LARGE_DISPATCH;
    job->threads = shape.threads;
    return shape.blocks;
}

static uint32_t shape_hierarchical(struct gpu_job *job, const struct comm_state *cstate,
                                   const struct call *call)
{
    const uint32_t blocks =
        hierarchical_plan(&job->hierarchical, call, &cstate->layout, &cstate->geometry);
    job->kernel = job->hierarchical.task_count > GPU_MAX_RANKS ? KERNEL_WIDE_HIERARCHICAL
                                                               : KERNEL_HIERARCHICAL;
    return blocks;
}

static uint32_t shape_move(struct gpu_job *job, const struct comm_state *cstate,
                           const struct call *call)
{
    struct gpu_move_launch *move = &job->move;
    /* Only there can two ranks with equal descriptors differ on whether a block is empty. */
    bool even_empty = op_desc_kind(&call->desc) == KIND_ALLTOALL && call->desc.call & CALL_VARIED;
    size_t longest = even_empty;
    move->task_count = 0;
    for (int turn = 0; turn < cstate->size; turn++) {
        const int peer = (turn + cstate->size - cstate->rank) % cstate->size; /* see pair_turn */
        struct extent sent = call_source(call, cstate->rank, peer);
        struct extent received = call_target(call, peer, cstate->rank);
        char *from = sent.bytes > 0 ? (char *)call->in + sent.offset : NULL;
        char *to = received.bytes > 0 ? call->out + received.offset : NULL;
        longest = greatest(longest, greatest(sent.bytes, received.bytes));
        if (peer == cstate->rank) {
            move->launch.in = from;
            move->launch.out = to;
            move->launch.bytes = received.bytes;
            continue;
        }
        if (to || even_empty)
            move->tasks[move->task_count++] =
                (struct gpu_task){.buffer = to, .bytes = received.bytes, .peer = (uint8_t)peer};
        if (from || even_empty)
            move->tasks[move->task_count++] = (struct gpu_task){
                .buffer = from, .bytes = sent.bytes, .peer = (uint8_t)peer, .sending = 1};
    }
    job->kernel = move->task_count > 2 * GPU_MAX_RANKS ? KERNEL_WIDE_BLOCKS : KERNEL_BLOCKS;
    return (uint32_t)least(divide_up(longest, CHUNK_GRAIN), cstate->geometry.channels);
}

static void begin_job(struct gpu_job *job, void *stream)
{
    job->stream = job->actual_stream = stream;
    job->dtype = 0;
    job->blocks = job->row_blocks = 0;
    job->clustered = false;
    job->before.kernel = job->after.kernel = KERNEL_NONE;
    job->after.follows_ll_packets = false;
    job->threads = BLOCK_THREADS;
    for (size_t route = 0; route < GPU_MAX_ROUTES; route++) {
        job->gpus[route] = NULL;
        job->events[route] = NULL;
    }
}

static void make_collective(struct gpu_job *job, struct gpu_op *op)
{
    const struct comm_state *cstate = op->cstate;
    const struct op_desc *desc = &op->call.desc;
    begin_job(job, op->stream);
    job->gpus[0] = cstate->gpu;
    job->launch = (struct gpu_launch){
        .count = desc->count,
        .call = desc->call,
        .scale = desc->scale,
        .timeout = op->timeout,
        .op = (int16_t)(desc->call & CALL_SCALED ? OP_SCALED_SUM : (int)op_desc_op(desc)),
        .in = op->call.in,
        .out = op->call.out,
        .bytes = op->call.bytes,
        .roles = {UINT64_MAX, UINT64_MAX, UINT64_MAX},
        .scale_at = op->scale_at,
        .norm = op->norm,
        .routing = op->routing};
    if (op_desc_reduces(desc))
        job->dtype = op_desc_dtype(desc);
    if (op->norm.tokens > 0)
        add_norm(job, cstate);

    if (op_desc_kind(desc) == KIND_DISPATCH)
        job->blocks = shape_dispatch(job, cstate);
    else if (gpu_has_shape(&cstate->geometry, desc))
        job->blocks = shape_sliced(job, cstate, desc);
    else if (hierarchical_serves(desc, &cstate->layout))
        job->blocks = shape_hierarchical(job, cstate, &op->call);
    else
        job->blocks = shape_move(job, cstate, &op->call);
    job->blocks++; /* for the descriptors */
    if (op->moe)
        moe_job_make(job, op->moe, &cstate->geometry);
    op->job = job;
    op->route = 0;
}

/* ---- Messages ---- */

static bool is_send(const struct gpu_op *op)
{
    return op_desc_kind(&op->call.desc) == KIND_SEND;
}

static bool same_route(const struct gpu_op *a, const struct gpu_op *b)
{
    return a->home == b->home && a->cstate == b->cstate;
}

static bool same_queue(const struct gpu_op *a, const struct gpu_op *b)
{
    return same_route(a, b) && a->peer == b->peer && is_send(a) == is_send(b);
}

/* Collectives first, then messages by queue; equals keep their order. A GPU has room for only a few
 * collectives at once, so all ranks launch theirs in one order of communicators. */
static int compare(const void *left, const void *right)
{
    enum {
        KEYS = 7
    };
    uint64_t keys[2][KEYS] = {0};
    for (int side = 0; side < 2; side++) {
        const struct gpu_op *op = *(struct gpu_op *const *)(side ? right : left);
        uint64_t *key = keys[side];
        if (gpu_op_is_message(op)) {
            key[0] = 1;
            key[1] = (uintptr_t)op->home;
            key[2] = op->cstate->serial;
            key[3] = op->wave;
            key[4] = (uint64_t)op->peer;
            key[5] = is_send(op);
        } else {
            key[1] = comm_state_token(op->cstate);
        }
        key[KEYS - 1] = (uintptr_t)op;
    }
    for (size_t i = 0; i < KEYS; i++) {
        if (keys[0][i] != keys[1][i])
            return keys[0][i] < keys[1][i] ? -1 : 1;
    }
    return 0;
}

/* One kernel serves a whole queue, which keeps its order. */
static void arrange(struct gpu_op **ops, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ops[i]->home = NULL;
        ops[i]->wave = 0;
    }
    if (count > 1)
        qsort((void *)ops, count, sizeof(struct gpu_op *), compare);
    for (size_t end = count, start = count; start-- > 0;) {
        if (start > 0 && gpu_op_is_message(ops[start - 1]) &&
            same_queue(ops[start - 1], ops[start]))
            continue;
        while (end > start)
            ops[--end]->home = ops[start]->stream;
    }
    if (count > 1)
        qsort((void *)ops, count, sizeof(struct gpu_op *), compare);
}

static void begin_messages(struct gpu_job *job, void *stream)
{
    begin_job(job, stream);
    job->kernel = KERNEL_MESSAGES;
    job->messages.timeout_count = 0;
    job->messages.mapping_count = 0;
    job->messages.task_count = 0;
}

/* When the table is full its last entry serves the rest, none of which then ends early. */
static uint8_t add_timeout(struct gpu_message_launch *launch, uint64_t timeout)
{
    uint32_t index = 0;
    while (index < launch->timeout_count && launch->timeouts[index] != timeout)
        index++;
    if (index == GPU_MAX_TIMEOUTS)
        timeout = greatest(timeout, launch->timeouts[--index]);
    launch->timeouts[index] = timeout;
    launch->timeout_count += index == launch->timeout_count;
    return (uint8_t)index;
}

static void add_message(struct gpu_job *job, struct gpu_op *op)
{
    struct gpu_message_launch *launch = &job->messages;
    op->job = job;
    for (op->route = 0; job->gpus[op->route] && job->gpus[op->route] != op->cstate->gpu;)
        op->route++;
    job->gpus[op->route] = op->cstate->gpu;
    job->blocks = (uint32_t)greatest(job->blocks, op->cstate->geometry.channels);
    uint8_t timeout = add_timeout(launch, op->timeout);
    op->task = &launch->tasks[launch->task_count++];
    *op->task = (struct gpu_task){.buffer = op->call.out,
                                  .bytes = op->call.bytes,
                                  .dtype = op_desc_dtype(&op->call.desc),
                                  .tag = (uint32_t)op->tag,
                                  .length_word = op->length_word,
                                  .peer = (uint8_t)op->peer,
                                  .route = op->route % GPU_MAX_ROUTES,
                                  .timeout = timeout % GPU_MAX_TIMEOUTS,
                                  .sending = is_send(op),
                                  .exact = op->cstate->signals->hold_time && !op->length_word};
}

static bool has_room(const struct gpu_job *job, const struct gpu_op *op, size_t tasks)
{
    return job && job->stream == op->home && gpu_same_device(job->gpus[0], op->cstate->gpu) &&
           !job->gpus[GPU_MAX_ROUTES - 1] && job->messages.task_count + tasks <= GPU_MAX_TASKS;
}

/* For more messages than one kernel takes. Each wave has the next few of every queue, or if those
 * are too many, the next of those with the next turns. So the oldest message that is left anywhere,
 * of the first such turn, is always in a running wave at both of its ends. */
static size_t make_waves(struct gpu_job *jobs, struct gpu_op **ops, size_t count)
{
    enum {
        WAVE_TURNS = GPU_MAX_TASKS / 2
    };
    const struct comm_state *cstate = ops[0]->cstate;
    size_t queues = 1, waves = 0, depth = 0;
    for (size_t i = 1; i < count; i++)
        queues += !same_queue(ops[i - 1], ops[i]);
    for (size_t i = 0; i < count; i++) {
        const size_t turn = (size_t)pair_turn(cstate->rank, ops[i]->peer, cstate->size);
        depth = i > 0 && same_queue(ops[i - 1], ops[i]) ? depth + 1 : 0;
        ops[i]->wave = queues <= GPU_MAX_TASKS ? depth / (GPU_MAX_TASKS / queues)
                                               : depth * GPU_MAX_COMM_RANKS + turn / WAVE_TURNS;
    }
    qsort((void *)ops, count, sizeof(struct gpu_op *), compare);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || ops[i]->wave != ops[i - 1]->wave)
            begin_messages(&jobs[waves++], ops[i]->home);
        add_message(&jobs[waves - 1], ops[i]);
    }
    return waves;
}

size_t gpu_jobs_make(struct gpu_job *jobs, struct gpu_op **ops, size_t count)
{
    size_t made = 0, next = 0;
    arrange(ops, count);
    for (; next < count && !gpu_op_is_message(ops[next]); next++)
        make_collective(&jobs[made++], ops[next]);

    for (struct gpu_job *open = NULL; next < count;) {
        size_t run = 1;
        while (next + run < count && same_route(ops[next], ops[next + run]))
            run++;
        if (run > GPU_MAX_TASKS) {
            made += make_waves(&jobs[made], &ops[next], run);
            next += run;
            continue;
        }
        if (!has_room(open, ops[next], run)) {
            open = &jobs[made++];
            begin_messages(open, ops[next]->home);
        }
        for (; run > 0; run--)
            add_message(open, ops[next++]);
    }
    return made;
}
