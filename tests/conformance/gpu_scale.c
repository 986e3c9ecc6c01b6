/* A scale that the kernel reads. Odd ranks give theirs from the host. */
#include "base/dtype.h"
#include "conformance/suite.h"
#include "conformance/twin.h"
#include "conformance/way.h"
#include "reference/reference.h"

enum {
    COUNT = 33
};

static void check_dtype(struct memory *memory, gyre_dtype dtype)
{
    check_context("gpu_scale for dtype %d", dtype);
    const struct rank *self = memory->self;
    struct twin data = twin_open(memory, COUNT * dtype_bytes(dtype), 0);
    struct twin scale = twin_open(memory, sizeof(uint64_t), 0);
    uint64_t all[JOB_MAX_RANKS][COUNT];
    const void *inputs[JOB_MAX_RANKS];
    double scales[JOB_MAX_RANKS] = {0};
    for (int rank = 0; rank < self->size; rank++) {
        reference_fill(all[rank], COUNT, dtype, (uint64_t)rank);
        inputs[rank] = all[rank];
        scales[rank] = !dtype_is_float(dtype) ? rank - 3 : -0.5 * (rank % 4 + 1);
    }
    reference_fill(data.copy, COUNT, dtype, (uint64_t)self->rank);
    if (!dtype_is_float(dtype))
        *(int64_t *)scale.copy = (int64_t)scales[self->rank];
    else
        reference_store(scale.copy, 0, dtype, scales[self->rank]);
    twin_upload(&data);
    twin_upload(&scale);

    gyre_opts opts = way_plain_opts(memory);
    opts.gpu_scale = scale.start;
    CHECK_STATUS(
        gyre_allreduce(memory->comm, data.start, data.start, COUNT, dtype, GYRE_MAX, &opts),
        GYRE_ERR_INVALID);
    opts.scale = &scales[self->rank];
    CHECK_STATUS(
        gyre_allreduce(memory->comm, data.start, data.start, COUNT, dtype, GYRE_SUM, &opts),
        GYRE_ERR_INVALID);
    if (self->rank % 2 == 0)
        opts.scale = NULL;
    else
        opts.gpu_scale = NULL;
    CHECK_OK(gyre_allreduce(memory->comm, data.start, data.start, COUNT, dtype, GYRE_SUM, &opts));
    reference_scaled_sum(data.copy, inputs, scales, self->size, self->host_of_rank, COUNT, dtype);
    twin_expect(&data, "the sum");
    twin_close(&data);
    twin_close(&scale);
}

void suite_check_gpu_scale(struct memory *memory)
{
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (dtype != GYRE_BOOL)
            check_dtype(memory, (gyre_dtype)dtype);
    }
}
