#include "nccl/scaling.h"

#include "nccl/thread.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A sign, then `exponent_bits`, then `fraction_bits`, by the rules of IEEE 754. */
static double widen(unsigned bits, int exponent_bits, int fraction_bits)
{
    int largest = (1 << exponent_bits) - 1, lowest_power = 1 - largest / 2 - fraction_bits;
    int exponent = (int)(bits >> fraction_bits) & largest;
    unsigned one = 1U << fraction_bits, fraction = bits & (one - 1);
    double magnitude = exponent == 0 ? ldexp(fraction, lowest_power)
                                     : ldexp(one + fraction, lowest_power + exponent - 1);
    /* e4m3 has no infinity, and uses its largest exponent for numbers too. */
    if (exponent == largest && (exponent_bits != 4 || fraction == one - 1))
        magnitude = fraction ? NAN : INFINITY;
    return bits >> (exponent_bits + fraction_bits) ? -magnitude : magnitude;
}

#define READ(type) (*(const type *)memcpy(&(type){0}, scalar, sizeof(type)))

/* Products of integers wrap, so their sign makes no difference. */
static double read_factor(const void *scalar, gyre_dtype dtype)
{
    switch (dtype) {
    case GYRE_I8:
    case GYRE_U8:
        return READ(int8_t);
    case GYRE_I32:
    case GYRE_U32:
        return READ(int32_t);
    case GYRE_I64:
    case GYRE_U64:
        return (double)READ(int64_t);
    case GYRE_F16:
        return widen(READ(uint16_t), 5, 10);
    case GYRE_BF16:
        return widen(READ(uint16_t), 8, 7);
    case GYRE_F8E4M3:
        return widen(READ(uint8_t), 4, 3);
    case GYRE_F8E5M2:
        return widen(READ(uint8_t), 5, 2);
    case GYRE_F32:
        return READ(float);
    default:
        return READ(double);
    }
}

static ncclResult_t take_scalar(const char *function, struct scaling *scaling, const void *scalar,
                                ncclScalarResidence_t residence)
{
    gyre_dtype dtype = (gyre_dtype)scaling->dtype;
    if ((unsigned)dtype >= ncclNumTypes)
        return fail_invalid(function, "data type %d is unknown", dtype);
    if (residence == ncclScalarDevice) {
        scaling->factor_on_gpu = scalar;
        return ncclSuccess;
    }
    if (residence != ncclScalarHostImmediate)
        return fail_invalid(function, "residence %d is unknown", residence);
    double factor = scaling->factor = read_factor(scalar, dtype);
    if ((dtype == GYRE_I64 || dtype == GYRE_U64) &&
        (factor >= 0x1p63 || (int64_t)factor != READ(int64_t)))
        return fail_invalid(
            function, "a factor on the host has at most 53 significant bits; use ncclScalarDevice");
    return ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t dtype,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    if (!op || !scalar)
        return fail_null(__func__, op ? "scalar" : "op");
    struct scaling scaling = {.dtype = dtype};
    ncclResult_t result = take_scalar(__func__, &scaling, scalar, residence);
    struct comm *held = NULL;
    if (result == ncclSuccess)
        result = comm_hold(__func__, comm, FORMED, &held);
    if (result != ncclSuccess)
        return result;
    static atomic_uint serial; /* of the process, so that no two communicators share a number */
    uintptr_t number = ncclNumOps + serial++ % (ncclMaxRedOp - ncclNumOps);
    scaling.handle.value = (void *)number;
    if (handle_add(&held->scalings, &scaling.handle, sizeof scaling))
        *op = (ncclRedOp_t)number;
    else
        result = fail_no_memory(__func__);
    comm_drop(held);
    return result;
}

bool scaling_find(struct comm *comm, ncclRedOp_t op, struct scaling *found)
{
    lock_take();
    const struct scaling *scaling = handle_find(&comm->scalings, (void *)(uintptr_t)op);
    if (scaling)
        *found = *scaling;
    lock_give();
    return scaling;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    struct comm *held = NULL;
    ncclResult_t result = comm_hold(__func__, comm, FORMED | DEPARTED, &held);
    if (result != ncclSuccess)
        return result;
    void *scaling = handle_take(&held->scalings, (void *)(uintptr_t)op);
    comm_drop(held);
    if (!scaling)
        return fail_invalid(__func__, "this communicator made no reduction %d", op);
    free(scaling);
    return ncclSuccess;
}
