#include "nccl/id.h"

#include "nccl/comm.h"
#include "nccl/runtime.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(gyre_id), "an id of NCCL's is one of Gyre's");

/* With NCCL_COMM_ID each rank may make the id for itself, so there can be no secret in it. */
static const ncclUniqueId by_address = {"Gyre: meet at NCCL_COMM_ID, with the key in GYRE_KEY"};

/* Other processes may come to one at any time, so each holds the runtime. */
static struct handle_table unused_ids;

/* They hold the parent's runtime, not the child's. */
static void forget_ids(void)
{
    unused_ids = (struct handle_table){0};
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    pthread_atfork(NULL, NULL, forget_ids);
}

ncclResult_t id_create(const char *function, ncclUniqueId *id)
{
    gyre_id made = {0};
    ncclResult_t result = translate(function, gyre_id_create(&made));
    if (result == ncclSuccess)
        memcpy(id, &made, sizeof *id);
    return result;
}

bool id_is_address(const ncclUniqueId *id)
{
    return memcmp(id, &by_address, sizeof *id) == 0;
}

static void *key_of(const void *id)
{
    return (void *)(uintptr_t)id_hash(0, id, sizeof(ncclUniqueId));
}

void id_note_use(const void *id)
{
    void *found = handle_take(&unused_ids, key_of(id));
    if (found)
        runtime_drop();
    free(found);
}

/* FNV-1a. */
uint64_t id_hash(uint64_t seed, const void *bytes, size_t count)
{
    uint64_t hash = seed ^ UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* GYRE_ADDRESS may have replaced its value, but the program still counts on its meaning. */
static bool has_nccl_comm_id(void)
{
    const char *variable = getenv("NCCL_COMM_ID"), *source = "";
    gyre_setting("address", NULL, &source);
    return (variable && variable[0]) || strcmp(source, "NCCL_COMM_ID") == 0;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    ncclResult_t result = id ? runtime_hold(__func__) : fail_null(__func__, "id");
    if (result != ncclSuccess)
        return result;
    if (has_nccl_comm_id()) {
        *id = by_address;
    } else if ((result = id_create(__func__, id)) == ncclSuccess) {
        if (handle_add(&unused_ids, &(struct handle){key_of(id)}, sizeof(struct handle)))
            return ncclSuccess;
        result = fail_no_memory(__func__);
    }
    runtime_drop();
    return result;
}

/* It is of no use without the communicator, which holds the runtime. */
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id)
{
    struct comm *held = NULL;
    ncclResult_t result =
        id ? comm_hold(__func__, comm, WORKING | REVOKED, &held) : fail_null(__func__, "id");
    if (result != ncclSuccess)
        return result;
    result = id_create(__func__, id);
    comm_drop(held);
    return result;
}
