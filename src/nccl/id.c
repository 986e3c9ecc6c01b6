#include "nccl/id.h"

#include "nccl/comm.h"
#include "nccl/runtime.h"
#include "nccl/thread.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(gyre_id), "an id of NCCL's is one of Gyre's");

/* With NCCL_COMM_ID each rank may make the id for itself, so there can be no secret in it. */
static const ncclUniqueId by_address = {"Gyre: meet at NCCL_COMM_ID, with the key in GYRE_KEY"};

/* Other processes may come to it at any time, so it holds the runtime. */
struct unused_id {
    struct unused_id *next;
    ncclUniqueId id;
};

static struct unused_id *unused_ids; /* under the lock */

/* They hold the parent's runtime, not the child's. */
static void forget_ids(void)
{
    unused_ids = NULL;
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

void id_note_use(const void *id)
{
    lock_take();
    struct unused_id **link = &unused_ids;
    while (*link && memcmp(&(*link)->id, id, sizeof(ncclUniqueId)) != 0)
        link = &(*link)->next;
    struct unused_id *found = *link;
    if (found)
        *link = found->next;
    lock_give();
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

static ncclResult_t create_unused(const char *function, ncclUniqueId *id)
{
    struct unused_id *unused = malloc(sizeof *unused);
    if (!unused)
        return fail(ncclSystemError, function, "out of memory");
    ncclResult_t result = id_create(function, id);
    if (result != ncclSuccess) {
        free(unused);
        return result;
    }
    lock_take();
    *unused = (struct unused_id){unused_ids, *id};
    unused_ids = unused;
    lock_give();
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    ncclResult_t result = id ? runtime_hold(__func__) : fail_null(__func__, "id");
    if (result != ncclSuccess)
        return result;
    bool is_address = has_nccl_comm_id();
    if (is_address)
        *id = by_address;
    else
        result = create_unused(__func__, id);
    if (is_address || result != ncclSuccess)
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
