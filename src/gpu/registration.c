#include "gpu/registration.h"

#include "base/clock.h"
#include "base/log.h"
#include "gpu/registration_table.h"

#include <stdlib.h>
#include <unistd.h>

#define FREED_CHECK_INTERVAL (100 * MILLISECOND)

size_t gpu_ipc_table_bytes(void)
{
    return sizeof(struct ipc_table);
}

gyre_status gpu_ipc_table_adopt(struct gpu *gpu, int rank, struct shared_mem *table,
                                uint64_t random, struct error *error)
{
    struct ipc_table *contents = table->base;
    if (rank == gpu->route.geometry.rank) {
        struct registrations *made = calloc(1, sizeof *made);
        if (!made)
            return error_no_memory(error);
        for_each_rank (each, UINT64_MAX)
            made->tables[each] = SHARED_MEM_NONE;
        pthread_mutex_init(&made->lock, NULL);
        made->barrier_time = LONGEST_BARRIER;
        contents->token = gpu_ipc_claim_token(gpu->device, random);
        contents->process = getpid();
        gpu->registrations = made;
    }
    gpu->registrations->importers |= (uint64_t)(contents->process != getpid()) << rank;
    gpu->registrations->tables[rank] = *table;
    gpu->registrations->tables[rank].fd = -1;
    table->base = NULL;
    return GYRE_OK;
}

bool gpu_has_registered(const struct gpu *gpu)
{
    return atomic_load(&gpu->has_registered);
}

/* ---- Our allocations. With the context entered, and under the lock. ---- */

static unsigned long long id_at(const struct gpu *gpu, CUdeviceptr address)
{
    unsigned long long id = gpu_window_key_at(address, NULL);
    if (!id)
        gpu->device->driver->cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
    return id;
}

static struct allocation *find_allocation(const struct gpu *gpu, CUdeviceptr address)
{
    struct registrations *own = gpu->registrations;
    for (struct allocation *known = own->allocations; known < own->allocations + own->slots;
         known++) {
        if (known->id && address - known->base < known->bytes && known->id == id_at(gpu, address))
            return known;
    }
    return NULL;
}

/* Not while a graph could make the peers read it, which would be a fault once they have unmapped
 * it. */
static void withdraw_freed(struct gpu *gpu)
{
    struct registrations *own = gpu->registrations;
    for (size_t slot = 0; slot < own->slots; slot++) {
        struct allocation *known = &own->allocations[slot];
        if (!known->id || atomic_load(&known->graphs) > 0 || known->id == id_at(gpu, known->base))
            continue;
        known->id = 0;
        atomic_store(&own_table(gpu)->exports[slot].serial, 0);
        known->withdrawn = ++own_table(gpu)->version;
    }
}

/* Says why not, or NULL. */
static const char *describe_export(struct gpu *gpu, CUdeviceptr address, struct allocation *made,
                                   struct ipc_export *export)
{
    struct gpu_own_region region;
    if ((export->window_key = gpu_window_key_at(address, &region))) {
        export->window_rank = region.rank;
        made->base = region.base;
        made->bytes = region.bytes;
        return NULL;
    }
    export->ipc.has_handle = false;
    if (gpu->device->driver->cuMemGetAddressRange(&made->base, &made->bytes, address) ==
        CUDA_SUCCESS)
        gpu_ipc_export(gpu->device, as_pointer(made->base), made->bytes, own_table(gpu)->token,
                       &export->ipc);
    return export->ipc.has_handle
               ? NULL
               : "it is not from cudaMalloc, as expandable segments and pools are not";
}

static void warn_of_staging(const char *reason)
{
    static atomic_bool has_warned;
    if (!atomic_exchange(&has_warned, true))
        log_write(LOG_WARN, "peers cannot read a GPU buffer in place, so it is staged: %s", reason);
}

static struct allocation *export_allocation(struct gpu *gpu, CUdeviceptr address)
{
    struct registrations *own = gpu->registrations;
    struct ipc_table *table = own_table(gpu);
    withdraw_freed(gpu);
    size_t slot = 0;
    while (slot < EXPORTS && (own->allocations[slot].id ||
                              !all_have_seen(gpu, UINT64_MAX, own->allocations[slot].withdrawn)))
        slot++;
    const char *refusal = slot == EXPORTS ? "too many allocations are registered"
                                          : describe_export(gpu, address, &own->allocations[slot],
                                                            &table->exports[slot]);
    if (refusal || !(own->allocations[slot].id = id_at(gpu, address))) {
        if (refusal)
            warn_of_staging(refusal);
        return NULL;
    }
    own->allocations[slot].capture = 0;
    own->slots = greatest(own->slots, slot + 1);
    atomic_store(&table->exports[slot].serial, table->version + 1);
    table->version++;
    mark_used(gpu);
    return &own->allocations[slot];
}

void gpu_register(struct gpu *gpu, const void *start, size_t bytes)
{
    if (!gpu->registrations)
        return;
    ENTER_DEVICE(gpu->device);
    pthread_mutex_lock(&gpu->registrations->lock);
    for (CUdeviceptr at = (uintptr_t)start, end = at + bytes; at < end;) {
        const struct allocation *known = find_allocation(gpu, at);
        known = known ? known : export_allocation(gpu, at);
        at = known ? known->base + known->bytes : end;
    }
    pthread_mutex_unlock(&gpu->registrations->lock);
}

static uint64_t base_at(const struct gpu *gpu, const struct allocation *known, int rank)
{
    const size_t slot = (size_t)(known - gpu->registrations->allocations);
    const struct ipc_answer *answer = answer_from(gpu, rank);
    if (table_of(gpu, rank)->token == own_table(gpu)->token)
        return known->base;
    return answer->imports[slot].serial == own_table(gpu)->exports[slot].serial
               ? answer->imports[slot].address
               : 0;
}

static bool outlive_capture(struct gpu *gpu, struct allocation *known, CUstream stream)
{
    struct capture_info info;
    struct error error; /* the launch will meet it too */
    if (!gpu_ask_capture(gpu->device->driver, stream, &info, &error))
        return false;
    if (info.status != CU_STREAM_CAPTURE_STATUS_ACTIVE || info.id == known->capture)
        return true;
    if (!gpu_count_graph(gpu, info.graph, &known->graphs, &error))
        return false;
    known->capture = info.id;
    return true;
}

bool gpu_locate(struct gpu *gpu, void *stream, const void *start, size_t bytes, uint64_t ranks,
                uint64_t at[ZERO_COPY_RANKS])
{
    if (!gpu_has_registered(gpu))
        return false;
    ENTER_DEVICE(gpu->device);
    pthread_mutex_lock(&gpu->registrations->lock);
    struct allocation *known = find_allocation(gpu, (uintptr_t)start);
    const size_t offset = known ? (uintptr_t)start - known->base : 0;
    bool mapped = known && bytes <= known->bytes - offset;
    for_each_rank (rank, ranks)
        mapped = mapped && base_at(gpu, known, rank);
    mapped = mapped && outlive_capture(gpu, known, stream);
    for_each_rank (rank, mapped ? ranks : 0)
        at[rank] = base_at(gpu, known, rank) + offset;
    pthread_mutex_unlock(&gpu->registrations->lock);
    return mapped;
}

/* ---- Letting go ---- */

void gpu_registrations_sweep(struct gpu *gpu, bool thorough)
{
    struct registrations *own = gpu->registrations;
    if (!gpu_has_registered(gpu))
        return;
    if (pthread_mutex_trylock(&own->lock) != 0) {
        gpu_ask_for_sweep();
        return;
    }
    /* After a kernel has given up, none reads a peer's memory again. */
    const bool has_failed =
        __atomic_load_n(&gpu_signals_of(gpu)->abort_reason, __ATOMIC_RELAXED) != ABORT_REASON_NONE;
    if (thorough || has_failed || clock_now() - own->checked >= FREED_CHECK_INTERVAL) {
        own->checked = clock_now();
        withdraw_freed(gpu);
        for_each_rank (peer, own->importers)
            gpu_retire_imports(gpu, peer, has_failed);
    }
    pthread_mutex_unlock(&own->lock);
    if (!has_failed)
        gpu_ask_for_sweep(); /* as nothing tells of a cudaFree */
}

void gpu_notice_frees(struct gpu *gpu)
{
    if (!gpu_has_registered(gpu))
        return;
    ENTER_DEVICE(gpu->device);
    gpu_registrations_sweep(gpu, false);
}

void gpu_registrations_close(struct gpu *gpu)
{
    struct registrations *own = gpu->registrations;
    if (!own)
        return;
    pthread_mutex_lock(&own->lock);
    for_each_rank (peer, own->importers)
        gpu_retire_imports(gpu, peer, true);
    pthread_mutex_unlock(&own->lock);
}

void gpu_registrations_free(struct gpu *gpu)
{
    struct registrations *own = gpu->registrations;
    if (!own)
        return;
    gpu_registrations_close(gpu);
    for_each_rank (rank, UINT64_MAX)
        shared_mem_close(&own->tables[rank]);
    pthread_mutex_destroy(&own->lock);
    free(own);
    gpu->registrations = NULL;
}
