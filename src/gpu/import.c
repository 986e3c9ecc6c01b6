/* Mapping the allocations that the peers have registered. */
#include "gpu/registration.h"
#include "gpu/registration_table.h"

#define SHORTEST_BARRIER MILLISECOND
#define BARRIER_PAUSE (20 * MICROSECOND)

void gpu_retire_imports(struct gpu *gpu, int peer, bool all)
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

static char *map_export(const struct gpu *gpu, const struct ipc_export *export,
                        struct gpu_mapping **mapping)
{
    return export->window_key
               ? gpu_ipc_map_window(gpu, export->window_key, export->window_rank, mapping)
               : gpu_ipc_map(gpu, &export->ipc, mapping);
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
        answer->imports[slot].address = (uintptr_t)map_export(gpu, &theirs->exports[slot], mapping);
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
        gpu_retire_imports(gpu, peer, false);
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
