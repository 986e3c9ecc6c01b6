#include "gpu/registration.h"

#include "base/clock.h"
#include "gpu/copier.h"
#include "gpu/state.h"

#include <stdlib.h>
#include <unistd.h>

#define LONGEST_BARRIER SECOND
#define SHORTEST_BARRIER MILLISECOND
#define BARRIER_PAUSE (20 * MICROSECOND)
#define FREED_CHECK_INTERVAL (100 * MILLISECOND)

enum {
    EXPORTS = 256
};

/* Only its own rank writes to a table. */
struct ipc_table {
    uint64_t token; /* of its CUDA context */
    pid_t process;
    _Atomic uint64_t version; /* rises with each change of `exports` */
    struct {
        _Atomic uint64_t serial; /* the version that made it, or 0 */
        struct gpu_ipc_handle ipc;
    } exports[EXPORTS];
    struct ipc_answer {
        _Atomic uint64_t arrivals; /* at barriers with that peer */
        _Atomic uint64_t seen;     /* the peer's version, of which `imports` tells */
        struct {
            _Atomic uint64_t serial;
            _Atomic uint64_t address; /* 0 if it cannot be mapped */
        } imports[EXPORTS];
    } answers[ZERO_COPY_RANKS];
};

struct registrations {
    struct shared_mem tables[ZERO_COPY_RANKS];
    uint64_t importers; /* the peers in other processes */

    pthread_mutex_t lock;
    uint64_t barrier_time, checked;
    size_t slots; /* that have ever held an export */
    struct allocation {
        unsigned long long id; /* the driver's, which no later allocation gets; 0 once freed */
        CUdeviceptr base;
        size_t bytes;
        uint64_t withdrawn; /* the version that all must have seen before the slot is used again */
    } allocations[EXPORTS];
    struct gpu_mapping *mappings[ZERO_COPY_RANKS][EXPORTS];
};

static struct ipc_table *table_of(const struct gpu *gpu, int rank)
{
    return gpu->registrations->tables[rank].base;
}

static struct ipc_table *own_table(const struct gpu *gpu)
{
    return table_of(gpu, gpu->route.geometry.rank);
}

static struct ipc_answer *answer_to(const struct gpu *gpu, int peer)
{
    return &own_table(gpu)->answers[peer];
}

static const struct ipc_answer *answer_from(const struct gpu *gpu, int peer)
{
    return &table_of(gpu, peer)->answers[gpu->route.geometry.rank];
}

#define for_each_rank(rank, ranks)                                                                 \
    for (int rank = 0; rank < ZERO_COPY_RANKS; rank++) /* NOLINT(bugprone-macro-parentheses) */    \
        if ((ranks) >> (rank)&1)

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

static void mark_used(struct gpu *gpu)
{
    atomic_store(&gpu->has_registered, true);
    gpu_ask_for_sweep();
}

/* ---- Our allocations. With the context entered, and under the lock. ---- */

static unsigned long long id_at(const struct gpu *gpu, CUdeviceptr address)
{
    unsigned long long id = 0;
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

static void withdraw_freed(struct gpu *gpu)
{
    struct registrations *own = gpu->registrations;
    for (size_t slot = 0; slot < own->slots; slot++) {
        struct allocation *known = &own->allocations[slot];
        if (!known->id || known->id == id_at(gpu, known->base))
            continue;
        known->id = 0;
        atomic_store(&own_table(gpu)->exports[slot].serial, 0);
        known->withdrawn = ++own_table(gpu)->version;
    }
}

static bool all_have_seen(const struct gpu *gpu, uint64_t peers, uint64_t version)
{
    for_each_rank (peer, peers & gpu->registrations->importers) {
        if (answer_from(gpu, peer)->seen < version)
            return false;
    }
    return true;
}

static struct allocation *export_allocation(struct gpu *gpu, CUdeviceptr address)
{
    struct registrations *own = gpu->registrations;
    struct ipc_table *table = own_table(gpu);
    struct allocation made = {.id = id_at(gpu, address)};
    withdraw_freed(gpu);
    size_t slot = 0;
    while (slot < EXPORTS && (own->allocations[slot].id ||
                              !all_have_seen(gpu, UINT64_MAX, own->allocations[slot].withdrawn)))
        slot++;
    if (slot == EXPORTS || !made.id ||
        gpu->device->driver->cuMemGetAddressRange(&made.base, &made.bytes, address) != CUDA_SUCCESS)
        return NULL;
    gpu_ipc_export(gpu->device, as_pointer(made.base), made.bytes, table->token,
                   &table->exports[slot].ipc);
    if (!table->exports[slot].ipc.has_handle)
        return NULL;
    own->allocations[slot] = made;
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

bool gpu_locate(struct gpu *gpu, const void *start, size_t bytes, uint64_t ranks,
                uint64_t at[ZERO_COPY_RANKS])
{
    if (!gpu_has_registered(gpu))
        return false;
    ENTER_DEVICE(gpu->device);
    pthread_mutex_lock(&gpu->registrations->lock);
    const struct allocation *known = find_allocation(gpu, (uintptr_t)start);
    const size_t offset = known ? (uintptr_t)start - known->base : 0;
    bool mapped = known && bytes <= known->bytes - offset;
    for_each_rank (rank, ranks)
        mapped = mapped && base_at(gpu, known, rank);
    for_each_rank (rank, mapped ? ranks : 0)
        at[rank] = base_at(gpu, known, rank) + offset;
    pthread_mutex_unlock(&gpu->registrations->lock);
    return mapped;
}

/* ---- The peers' allocations ---- */

/* Under the lock. Those that the peer has withdrawn, or all. */
static void retire_mappings(struct gpu *gpu, int peer, bool all)
{
    for (size_t slot = 0; slot < EXPORTS; slot++) {
        struct gpu_mapping **mapping = &gpu->registrations->mappings[peer][slot];
        if (*mapping && (all || answer_to(gpu, peer)->imports[slot].serial !=
                                    table_of(gpu, peer)->exports[slot].serial)) {
            gpu_mapping_retire(*mapping);
            *mapping = NULL;
        }
    }
}

static void import_from(struct gpu *gpu, int peer)
{
    struct ipc_table *theirs = table_of(gpu, peer);
    struct ipc_answer *answer = answer_to(gpu, peer);
    const uint64_t version = theirs->version;
    for (size_t slot = 0; slot < EXPORTS; slot++) {
        const uint64_t serial = theirs->exports[slot].serial;
        struct gpu_mapping **mapping = &gpu->registrations->mappings[peer][slot];
        if (serial == 0 || serial == answer->imports[slot].serial)
            continue;
        gpu_mapping_retire(*mapping);
        *mapping = NULL;
        answer->imports[slot].address =
            (uintptr_t)gpu_ipc_map(gpu, &theirs->exports[slot].ipc, mapping);
        answer->imports[slot].serial = serial;
        mark_used(gpu);
    }
    answer->seen = version;
}

static uint64_t peers_with_news(const struct gpu *gpu)
{
    uint64_t peers = 0;
    for_each_rank (peer, gpu->registrations->importers)
        peers |= (uint64_t)(table_of(gpu, peer)->version != answer_to(gpu, peer)->seen) << peer;
    return peers;
}

static void import_news(struct gpu *gpu, bool may_wait)
{
    const uint64_t peers = gpu->registrations ? peers_with_news(gpu) : 0;
    if (!peers || !gpus_are_idle(gpu->device))
        return;
    pthread_mutex_lock(&gpu->registrations->lock);
    for_each_rank (peer, peers)
        retire_mappings(gpu, peer, false);
    pthread_mutex_unlock(&gpu->registrations->lock);
    if (may_wait)
        gpu_mappings_sweep(); /* first, as a new allocation may have the place of a freed one */
    pthread_mutex_lock(&gpu->registrations->lock);
    for_each_rank (peer, peers)
        import_from(gpu, peer);
    pthread_mutex_unlock(&gpu->registrations->lock);
}

void gpu_import(struct gpu *gpu)
{
    import_news(gpu, false);
}

/* ---- The barrier during a capture ---- */

void gpu_capture_arrive(struct gpu *gpu, uint64_t peers)
{
    for_each_rank (peer, gpu->registrations ? peers & gpu->registrations->importers : 0)
        answer_to(gpu, peer)->arrivals++;
}

/* A peer exports before it arrives, so importing after this leaves it nothing to wait for. */
static uint64_t absent_peers(const struct gpu *gpu, uint64_t peers)
{
    uint64_t absent = 0;
    for_each_rank (peer, peers)
        absent |= (uint64_t)(answer_from(gpu, peer)->arrivals < answer_to(gpu, peer)->arrivals)
                  << peer;
    return absent;
}

void gpu_capture_await(struct gpu *gpu, uint64_t peers)
{
    struct registrations *own = gpu->registrations;
    if (!own || !(peers &= own->importers))
        return;
    const uint64_t time = __atomic_load_n(&own->barrier_time, __ATOMIC_RELAXED);
    const uint64_t deadline = clock_now() + time;
    bool met = false;
    while (!met && clock_now() < deadline &&
           !__atomic_load_n(&gpu_signals_of(gpu)->abort, __ATOMIC_RELAXED)) {
        const bool all_came = !absent_peers(gpu, peers);
        import_news(gpu, true);
        met = all_came && !(peers_with_news(gpu) & peers) &&
              all_have_seen(gpu, peers, own_table(gpu)->version);
        if (!met)
            nanosleep(&(struct timespec){.tv_nsec = BARRIER_PAUSE}, NULL);
    }
    for_each_rank (peer, absent_peers(gpu, peers))
        answer_to(gpu, peer)->arrivals = answer_from(gpu, peer)->arrivals;
    __atomic_store_n(&own->barrier_time,
                     met ? LONGEST_BARRIER : greatest(time / 2, SHORTEST_BARRIER),
                     __ATOMIC_RELAXED);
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
            retire_mappings(gpu, peer, has_failed);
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
        retire_mappings(gpu, peer, true);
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
