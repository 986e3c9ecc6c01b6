#include "core/op/region.h"

#include "base/fork.h"
#include "base/handle.h"
#include "gpu/gpu.h"

#include <pthread.h>
#include <stdlib.h>

static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct index {
    struct tree handles, names, addresses;
} allocations, registrations;
static RESET_AT_FORK atomic_size_t count; /* so that a program with none takes no lock */

gyre_region *region_create(int size)
{
    gyre_region *region = calloc(1, sizeof *region + (size_t)size * sizeof(struct shared_mem));
    if (!region)
        return NULL;
    region->holds = 1;
    region->size = size;
    for (int rank = 0; rank < size; rank++)
        region->mappings[rank] = SHARED_MEM_NONE;
    return region;
}

void region_drop(gyre_region *region)
{
    if (!region || atomic_fetch_sub(&region->holds, 1) > 1)
        return;
    if (region->deregister)
        region->deregister(region);
    if (region->window)
        gpu_window_retire(region->window);
    for (int rank = 0; rank < region->size; rank++)
        shared_mem_close(&region->mappings[rank]);
    handle_close(region->handle);
    free(region->owned);
    free(region);
}

static uint64_t space_of(uint64_t comm_serial, gyre_memory memory)
{
    return comm_serial * 2 + (memory == GYRE_GPU);
}

void region_publish(gyre_region *region)
{
    bool is_allocation = region->serial != REGISTERED;
    struct index *index = is_allocation ? &allocations : &registrations;
    const void *handle = is_allocation ? (void *)region->base : region;
    uint64_t space = space_of(region->cstate, region->memory);
    pthread_mutex_lock(&lock);
    tree_insert(&index->handles, &region->by_handle, 0, (uintptr_t)handle);
    tree_insert_range(&index->addresses, &region->by_address, space, region->base, region->bytes);
    if (is_allocation)
        tree_insert(&index->names, &region->by_name, space, region->serial);
    count++;
    pthread_mutex_unlock(&lock);
}

/* The handle is not read, as it may be a wrong pointer. */
static gyre_region *withdraw(const struct index *index, const void *handle)
{
    pthread_mutex_lock(&lock);
    gyre_region *found =
        tree_item(tree_find(&index->handles, 0, (uintptr_t)handle), gyre_region, by_handle);
    if (found) {
        tree_remove(&found->by_handle);
        tree_remove(&found->by_name);
        tree_remove(&found->by_address.node);
        count--;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

bool region_withdraw_registration(gyre_region *region)
{
    return withdraw(&registrations, region) != NULL;
}

gyre_region *region_withdraw_allocation(const void *base)
{
    return withdraw(&allocations, base);
}

static gyre_region *hold_and_unlock(gyre_region *found)
{
    if (found)
        atomic_fetch_add(&found->holds, 1);
    pthread_mutex_unlock(&lock);
    return found;
}

/* An allocation wins over a registration of the same memory. */
gyre_region *region_find(uint64_t comm_serial, gyre_memory memory, const void *start, size_t bytes)
{
    if (count == 0)
        return NULL;
    uint64_t space = space_of(comm_serial, memory);
    pthread_mutex_lock(&lock);
    struct tree_node *node = tree_find_cover(&allocations.addresses, space, start, bytes);
    if (!node)
        node = tree_find_cover(&registrations.addresses, space, start, bytes);
    return hold_and_unlock(tree_item(node, gyre_region, by_address.node));
}

static gyre_region *find_name(const struct index *index, struct tree_key name)
{
    pthread_mutex_lock(&lock);
    return hold_and_unlock(
        tree_item(tree_find(&index->names, name.major, name.minor), gyre_region, by_name));
}

gyre_region *region_find_serial(uint64_t comm_serial, gyre_memory memory, uint64_t serial)
{
    return find_name(&allocations, (struct tree_key){space_of(comm_serial, memory), serial});
}

gyre_region *region_find_token(const uint8_t token[TOKEN_BYTES])
{
    return find_name(&registrations, token_key(token));
}

gyre_region *region_next_export(gyre_region *region)
{
    struct tree_key name = region ? token_key(region->exposure.token) : (struct tree_key){0};
    pthread_mutex_lock(&lock);
    struct tree_node *node = tree_lower_bound(&registrations.names, name.major, name.minor);
    if (region && node == &region->by_name)
        node = tree_next(node);
    gyre_region *next = hold_and_unlock(tree_item(node, gyre_region, by_name));
    region_drop(region);
    return next;
}

bool region_export(gyre_region *region, const struct exposure *exposure)
{
    struct tree_key name = token_key(exposure->token);
    pthread_mutex_lock(&lock);
    bool first = !region->exported;
    if (first) {
        region->exposure = *exposure;
        memcpy(region->guard, exposure->token, TOKEN_BYTES);
        region->exported = true;
    }
    if (first && tree_linked(&region->by_handle)) /* else it has just been deregistered */
        tree_insert(&registrations.names, &region->by_name, name.major, name.minor);
    pthread_mutex_unlock(&lock);
    return first;
}
