/* Linked into gyre-faulty in front of the operations, to show that the benchmark's check can fail.
 * It spoils one rank's blocking f32 calls in the way that FAULT names: the root's where only that
 * has an output, and otherwise the last rank's. */
#include "gyre.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ELEMENTS = 256
};

/* The output of a call that is under way. */
struct victim {
    uint32_t *out;
    size_t count; /* 0 if it is spared */
    uint32_t first_before;
};

static bool fault_is(const char *name)
{
    const char *fault = getenv("FAULT");
    return fault && strcmp(fault, name) == 0;
}

static struct victim choose(bool ours, void *out, size_t count, gyre_dtype dtype)
{
    if (!ours || dtype != GYRE_F32 || count == 0 || count > MOST_ELEMENTS)
        return (struct victim){0};
    return (struct victim){out, count, *(uint32_t *)out};
}

static void spoil(struct victim victim)
{
    static uint32_t previous[MOST_ELEMENTS];
    static size_t calls;
    uint32_t right[MOST_ELEMENTS];
    memcpy(right, victim.out, victim.count * sizeof *right);

    if (fault_is("flip"))
        victim.out[victim.count - 1] ^= 1;
    else if (fault_is("unwritten"))
        victim.out[0] = victim.first_before;
    else if (fault_is("stale") && calls > 0)
        memcpy(victim.out, previous, victim.count * sizeof *right);
    else if (fault_is("die"))
        _Exit(9);

    memcpy(previous, right, victim.count * sizeof *right);
    calls++;
}

/* A call in a group has its output only at the group's end. */
static struct {
    bool is_open;
    struct victim victim;
} group;

#define RANKS gyre_comm_size(comm)
#define LAST (RANKS - 1)
#define BUFFERS gyre_comm *comm, const void *in, void *out, size_t count, gyre_dtype dtype
#define PASSED comm, in, out, count, dtype

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets the names */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists */
#define WRAP(name, rank, blocks, parameters, ...)                                                  \
    __typeof__(gyre_##name) __real_gyre_##name, __wrap_gyre_##name;                                \
    gyre_status __wrap_gyre_##name parameters                                                      \
    {                                                                                              \
        struct victim victim =                                                                     \
            choose(gyre_comm_rank(comm) == (rank), out, count * (blocks), dtype);                  \
        gyre_status status = __real_gyre_##name(__VA_ARGS__);                                      \
        if (victim.count && group.is_open)                                                         \
            group.victim = victim;                                                                 \
        else if (victim.count)                                                                     \
            spoil(victim);                                                                         \
        return status;                                                                             \
    }

WRAP(allreduce, LAST, 1, (BUFFERS, gyre_op op, const gyre_opts *opts), comm, in, out,
     count - (count > MOST_ELEMENTS && fault_is("short")), dtype, op, opts)
WRAP(broadcast, LAST, 1, (BUFFERS, int root, const gyre_opts *opts), PASSED, root, opts)
WRAP(reduce, root, 1, (BUFFERS, gyre_op op, int root, const gyre_opts *opts), PASSED, op, root,
     opts)
WRAP(allgather, LAST, RANKS, (BUFFERS, const gyre_opts *opts), PASSED, opts)
WRAP(reducescatter, LAST, 1, (BUFFERS, gyre_op op, const gyre_opts *opts), PASSED, op, opts)
WRAP(alltoall, LAST, RANKS, (BUFFERS, const gyre_opts *opts), PASSED, opts)
WRAP(gather, root, RANKS, (BUFFERS, int root, const gyre_opts *opts), PASSED, root, opts)
WRAP(scatter, LAST, 1, (BUFFERS, int root, const gyre_opts *opts), PASSED, root, opts)
WRAP(recv, LAST, 1,
     (gyre_comm * comm, void *out, size_t count, gyre_dtype dtype, int peer, int tag,
      const gyre_opts *opts),
     comm, out, count, dtype, peer, tag, opts)

__typeof__(gyre_barrier) __real_gyre_barrier, __wrap_gyre_barrier;

gyre_status __wrap_gyre_barrier(gyre_comm *comm, const gyre_opts *opts)
{
    return fault_is("hasty") ? GYRE_OK : __real_gyre_barrier(comm, opts);
}

__typeof__(gyre_group_begin) __real_gyre_group_begin, __wrap_gyre_group_begin;
__typeof__(gyre_group_end) __real_gyre_group_end, __wrap_gyre_group_end;

gyre_status __wrap_gyre_group_begin(void)
{
    group.is_open = true;
    group.victim.count = 0;
    return __real_gyre_group_begin();
}

gyre_status __wrap_gyre_group_end(const gyre_opts *opts)
{
    gyre_status status = __real_gyre_group_end(opts);
    group.is_open = false;
    if (group.victim.count)
        spoil(group.victim);
    return status;
}

/* The rest spoil every rank's calls. */
__typeof__(gyre_allreduce_rmsnorm) __real_gyre_allreduce_rmsnorm, __wrap_gyre_allreduce_rmsnorm;

gyre_status __wrap_gyre_allreduce_rmsnorm(gyre_comm *comm, const void *in, const void *residual,
                                          const void *weight, void *out, void *new_residual,
                                          size_t tokens, size_t hidden, gyre_dtype dtype,
                                          float epsilon, const gyre_opts *opts)
{
    gyre_status status = __real_gyre_allreduce_rmsnorm(
        comm, in, residual, weight, out, new_residual, tokens, hidden, dtype, epsilon, opts);
    ((float *)out)[tokens * hidden - 1] *= fault_is("scaled") ? 1.0001F : 1;
    ((float *)new_residual)[0] += fault_is("residual") ? 4 : 0;
    return status;
}

__typeof__(gyre_dispatch) __real_gyre_dispatch, __wrap_gyre_dispatch;

gyre_status __wrap_gyre_dispatch(gyre_comm *comm, const void *in, const int32_t *in_counts,
                                 void *out, int32_t *out_counts, size_t capacity, size_t width,
                                 gyre_dtype dtype, const gyre_opts *opts)
{
    static int32_t previous[MOST_ELEMENTS];
    static size_t calls;
    bool is_stale = calls++ > 0 && fault_is("stale");
    gyre_status status = __real_gyre_dispatch(comm, in, is_stale ? previous : in_counts, out,
                                              out_counts, capacity, width, dtype, opts);
    memcpy(previous, in_counts, RANKS * sizeof *previous);
    *(uint32_t *)out ^= fault_is("flip");
    return status;
}

#define WRAP_TRANSFER(name, Buffer)                                                                \
    __typeof__(gyre_##name) __real_gyre_##name, __wrap_gyre_##name;                                \
    gyre_status __wrap_gyre_##name(gyre_comm *comm, Buffer *buffer, size_t bytes,                  \
                                   const gyre_transfer *transfer, const gyre_opts *opts)           \
    {                                                                                              \
        gyre_transfer shorter = *transfer;                                                         \
        shorter.block_count -= fault_is("short");                                                  \
        return __real_gyre_##name(comm, buffer, bytes, &shorter, opts);                            \
    }

WRAP_TRANSFER(put, const void)
WRAP_TRANSFER(get, void)
/* NOLINTEND(bugprone-macro-parentheses) */
/* NOLINTEND(bugprone-reserved-identifier) */
