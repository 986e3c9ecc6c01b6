#include "gpu/trial.h"

#include "base/util.h"
#include "reference/reference.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Inputs repeat, so that the slow reference costs the same for any count. The period is prime,
     * so that a misplaced chunk does not land on equal data. */
    DEFAULT_PERIOD = 1021,
    GUARD_BYTES = 256,
    GUARD = 0xA5
};

struct gpu_trial gpu_trial_small(unsigned seed)
{
    return GPU_TRIAL(777, GYRE_F32, GYRE_SUM, .seed = seed);
}

struct gpu_trial gpu_trial_large(const struct rig *rig, unsigned seed)
{
    return GPU_TRIAL(rig->small_bytes / sizeof(float) + 777, GYRE_F32, GYRE_SUM, .seed = seed);
}

static size_t width_of(const struct gpu_trial *trial)
{
    return reference_bytes(trial->dtype);
}

static size_t bytes_of(const struct gpu_trial *trial)
{
    return trial->count * width_of(trial);
}

static void describe(const struct gpu_trial *trial)
{
    check_context("%zu elements, dtype %d, op %d, %s, alignments %zu and %zu, seed %u",
                  trial->count, trial->dtype, trial->op,
                  trial->in_place ? "in place" : "out of place", trial->in.data % GUARD_BYTES,
                  trial->out.data % GUARD_BYTES, trial->seed);
}

/* ---- Filling ---- */

static void fill_randomly(const struct gpu_trial *trial, int rank, void *elements)
{
    reference_fill(elements, trial->period, trial->dtype,
                   (uint64_t)trial->seed * JOB_MAX_RANKS + (uint64_t)rank);
}

static void compute_period(const struct gpu_trial *trial)
{
    const struct rig *rig = trial->rig;
    size_t bytes = trial->period * width_of(trial);
    unsigned char *all = malloc((size_t)rig->size * bytes);
    CHECK(all);
    const void *inputs[JOB_MAX_RANKS] = {0};
    for (int rank = 0; rank < rig->size; rank++) {
        trial->fill(trial, rank, all + (size_t)rank * bytes);
        inputs[rank] = all + (size_t)rank * bytes;
    }
    reference_allreduce(trial->expected_period, inputs, rig->size, rig->self->host_of_rank,
                        trial->period, trial->dtype, trial->op);
    memcpy(trial->input_period, all + (size_t)rig->rank * bytes, bytes);
    free(all);
}

/* Without a period, the data is guard bytes too. */
static void upload(const struct gpu_trial *trial, struct slot slot, const unsigned char *period)
{
    const struct rig *rig = trial->rig;
    size_t bytes = bytes_of(trial), step = trial->period * width_of(trial);
    memset(rig->mirror + slot.start, GUARD, slot.end - slot.start);
    for (size_t at = 0; period && at < bytes; at += step)
        memcpy(rig->mirror + slot.data + at, period, least(step, bytes - at));
    CHECK_CUDA(cuMemcpyHtoDAsync(rig->arena + slot.start, rig->mirror + slot.start,
                                 slot.end - slot.start, rig->stream));
}

static void load(const struct gpu_trial *trial)
{
    describe(trial);
    compute_period(trial);
    rig_synchronize(trial->rig);
    upload(trial, trial->in, trial->input_period);
    if (!trial->in_place)
        upload(trial, trial->out, NULL);
    rig_synchronize(trial->rig);
}

static struct slot take_slot(const struct gpu_trial *trial, size_t elements_off)
{
    struct rig *rig = trial->rig;
    struct slot slot = {.start = rig->arena_used};
    slot.data = slot.start + GUARD_BYTES + (trial->aligned ? 0 : elements_off * width_of(trial));
    slot.end = rig->arena_used = round_up(slot.data + bytes_of(trial) + GUARD_BYTES, GUARD_BYTES);
    CHECK_THAT(slot.end <= rig->arena_bytes, "the rig's arena is too small for this test");
    return slot;
}

void gpu_trial_prepare(struct gpu_trial *trial, struct rig *rig)
{
    trial->rig = rig;
    rig->trials++;
    if (!trial->fill) {
        trial->fill = fill_randomly;
        trial->period = least(greatest(trial->count, 1), DEFAULT_PERIOD);
    }
    size_t shift = trial->seed + (size_t)rig->rank;
    trial->in = take_slot(trial, shift % 17);
    trial->out = trial->in_place ? trial->in : take_slot(trial, shift * 3 % 13);
    trial->input_period = calloc(trial->period, width_of(trial));
    trial->expected_period = calloc(trial->period, width_of(trial));
    CHECK(trial->input_period && trial->expected_period);
    load(trial);
}

void gpu_trial_refill(struct gpu_trial *trial)
{
    trial->seed++;
    load(trial);
}

/* ---- Running ---- */

void *gpu_trial_in(const struct gpu_trial *trial)
{
    return app_pointer(trial->rig->arena + trial->in.data);
}

void *gpu_trial_out(const struct gpu_trial *trial)
{
    return app_pointer(trial->rig->arena + trial->out.data);
}

gyre_status gpu_trial_submit(const struct gpu_trial *trial, const gyre_opts *opts)
{
    return gyre_allreduce(trial->rig->comm, gpu_trial_in(trial), gpu_trial_out(trial), trial->count,
                          trial->dtype, trial->op, opts);
}

void gpu_trial_enqueue(const struct gpu_trial *trial)
{
    CHECK_OK(gpu_trial_submit(trial, GPU_OPTS(trial->rig, )));
}

/* ---- Checking ---- */

static void check_repeats(const struct gpu_trial *trial, const char *what,
                          const unsigned char *data, const unsigned char *period)
{
    size_t width = width_of(trial), bytes = bytes_of(trial), step = trial->period * width;
    for (size_t at = 0; at < bytes; at += step) {
        if (memcmp(data + at, period, least(step, bytes - at)) == 0)
            continue;
        size_t wrong = 0;
        while (memcmp(data + at + wrong, period + wrong, width) == 0)
            wrong += width;
        unsigned long long actual = 0, expected = 0;
        memcpy(&actual, data + at + wrong, width);
        memcpy(&expected, period + wrong, width);
        const gyre_comm *comm = trial->rig->comm;
        check_fail(__FILE__, __LINE__, "element %zu of the %s is %#llx, not %#llx (status: %s)",
                   (at + wrong) / width, what, actual, expected,
                   comm ? gyre_status_name(gyre_comm_status(comm)) : "destroyed");
    }
}

/* Without a period, only the guards are checked. */
static void check_slot(const struct gpu_trial *trial, const char *what, struct slot slot,
                       const unsigned char *period)
{
    const struct rig *rig = trial->rig;
    CHECK_CUDA(cuMemcpyDtoHAsync(rig->mirror + slot.start, rig->arena + slot.start,
                                 slot.end - slot.start, rig->stream));
    rig_synchronize(rig);
    for (size_t at = slot.start; at < slot.data; at++)
        CHECK_THAT(rig->mirror[at] == GUARD, "a write before the %s", what);
    for (size_t at = slot.data + bytes_of(trial); at < slot.end; at++)
        CHECK_THAT(rig->mirror[at] == GUARD, "a write past the %s", what);
    if (period)
        check_repeats(trial, what, rig->mirror + slot.data, period);
}

static void check_buffers(const struct gpu_trial *trial, const unsigned char *expected_period)
{
    describe(trial);
    /* A copy that is queued behind a waiting kernel could hold up another rank's copies. */
    rig_synchronize(trial->rig);
    check_slot(trial, "output", trial->out, expected_period);
    if (!trial->in_place)
        check_slot(trial, "input", trial->in, trial->input_period);
}

static void give_back(struct gpu_trial *trial)
{
    free(trial->input_period);
    free(trial->expected_period);
    if (--trial->rig->trials == 0)
        trial->rig->arena_used = 0;
}

void gpu_trial_check(const struct gpu_trial *trial)
{
    check_buffers(trial, trial->expected_period);
}

void gpu_trial_check_poison(const struct gpu_trial *trial)
{
    unsigned char *period = malloc(trial->period * width_of(trial));
    CHECK(period);
    check_buffers(trial, memset(period, 0xff, trial->period * width_of(trial)));
    free(period);
}

void gpu_trial_verify(struct gpu_trial *trial)
{
    gpu_trial_check(trial);
    give_back(trial);
}

void gpu_trial_discard(struct gpu_trial *trial)
{
    check_buffers(trial, NULL);
    give_back(trial);
}

void gpu_trial_run(struct gpu_trial trial, struct rig *rig)
{
    gpu_trial_prepare(&trial, rig);
    gpu_trial_enqueue(&trial);
    gpu_trial_verify(&trial);
}

void gpu_trial_run_both(struct rig *rig)
{
    gpu_trial_run(gpu_trial_small(rig->comms_created), rig);
    gpu_trial_run(gpu_trial_large(rig, rig->comms_created), rig);
}

/* Peers map a buffer at their first large call with no kernel pending. */
gyre_region *rig_register_arena(struct rig *rig)
{
    gyre_region *region = NULL;
    CHECK_OK(gyre_register(rig->comm, app_pointer(rig->arena), rig->arena_bytes, &region,
                           GYRE_OPTS(.memory = GYRE_GPU)));
    rank_barrier(rig->self);
    gpu_trial_run(gpu_trial_large(rig, 0), rig);
    rank_barrier(rig->self);
    return region;
}
