#include "nccl/create.h"

#include "nccl/driver.h"
#include "nccl/group.h"
#include "nccl/id.h"
#include "nccl/runtime.h"

#include <string.h>

enum {
    /* NCCL waits for ever, so its programs are used to pausing for long. */
    LIVENESS_MS = 60000,
    /* For a program to notice a failure and abort, before its kernels end in a CUDA error. */
    HOLD_MS = 30000,
    /* Of a communicator that carries GPU buffers. */
    MOST_RANKS = 256
};

static gyre_status create(struct formation *formation)
{
    gyre_comm_spec spec = *(const gyre_comm_spec *)formation->spec;
    /* At an address the name picks the bootstrap root, and NCCL lets the ranks' names differ. */
    spec.name = spec.id && formation->child->name[0] ? formation->child->name : "nccl";
    spec.liveness_ms = runtime_is_set("liveness") ? 0 : LIVENESS_MS;
    /* As in NCCL, the variable wins over the config. */
    spec.max_blocks = runtime_is_set("gpu_max_blocks") ? 0 : (uint64_t)formation->child->max_blocks;
    gyre_status status =
        gyre_comm_create(&spec, &formation->made, GYRE_OPTS(.request = &formation->request));
    if (status == GYRE_OK && spec.id)
        id_note_use(spec.id);
    return status;
}

ncclResult_t create_check_size(const char *function, int size)
{
    if (size <= MOST_RANKS)
        return ncclSuccess;
    return fail(ncclInvalidUsage, function, "a communicator has at most %d ranks here, not %d",
                MOST_RANKS, size);
}

ncclResult_t create_rank(const char *function, ncclComm_t *comm, int size, int rank,
                         const ncclUniqueId *id, const ncclConfig_t *config, bool is_growth)
{
    if (!comm || !id)
        return fail_null(function, comm ? "the id" : "the place for the new communicator");
    *comm = NULL;
    if (rank < 0 || rank >= size)
        return fail_invalid(function, "there is no rank %d among %d", rank, size);
    if (create_check_size(function, size) != ncclSuccess)
        return ncclInvalidUsage;

    gyre_id place;
    memcpy(&place, id, sizeof place);
    struct formation plan = {.function = function,
                             .size = is_growth ? size : 0,
                             .spec = GYRE_COMM_SPEC(.rank = rank, .size = size, .use_gpu = 1,
                                                    .hold_ms = HOLD_MS,
                                                    .id = id_is_address(id) ? NULL : &place)};
    ncclResult_t result = comm_open(function, NULL, config, &plan.child);
    if (result != ncclSuccess)
        return result;
    plan.child->hash = id_hash(0, id, sizeof *id);
    return formation_run(&plan, create, comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
    return group_note(create_rank(__func__, comm, size, rank, &id, NULL, false));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    return group_note(create_rank(__func__, comm, size, rank, &id, config, false));
}

/* One bootstrap root serves as many ranks as a communicator can have, so the first id is enough.
 * Nobody will come to the others. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    if (id_count < 1 || id_count > size)
        return group_note(fail_invalid(__func__, "there are %d ids for %d ranks", id_count, size));
    ncclResult_t result = create_rank(__func__, comm, size, rank, ids, config, false);
    for (int i = 1; i < id_count && !is_failure(result); i++)
        id_note_use(&ids[i]);
    return group_note(result);
}

static ncclResult_t init_on_device(const char *function, ncclComm_t *comm, int size, int rank,
                                   const ncclUniqueId *id, int device)
{
    void *before = NULL;
    ncclResult_t result = driver_enter(function, device, &before);
    if (result != ncclSuccess)
        return result;
    result = create_rank(function, comm, size, rank, id, NULL, false);
    driver_leave(before);
    return result;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices)
{
    if (!comms)
        return group_note(fail_null(__func__, "comms"));
    if (size < 1)
        return group_note(fail_invalid(__func__, "there are %d devices", size));
    memset((void *)comms, 0, (size_t)size * sizeof(ncclComm_t));

    ncclUniqueId id;
    ncclResult_t result = runtime_hold(__func__);
    if (result != ncclSuccess)
        return group_note(result);
    group_begin();
    result = id_create(__func__, &id);
    for (int rank = 0; rank < size && result == ncclSuccess; rank++)
        result =
            init_on_device(__func__, &comms[rank], size, rank, &id, devices ? devices[rank] : rank);
    group_note(result);
    ncclResult_t ending = group_end(__func__);

    result = result == ncclSuccess ? ending : result;
    for (int rank = 0; rank < size && result != ncclSuccess && comms[rank]; rank++) {
        comm_abort(__func__, comms[rank]);
        comms[rank] = NULL;
    }
    runtime_drop();
    return result;
}
