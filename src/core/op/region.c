#include "core/op/region.h"

#include "gpu/gpu.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct index {
    struct tree handles, names, addresses;
} allocations, registrations;
static atomic_size_t count; /* so that a program with none takes no lock */

gyre_region *region_create(int size)
{
    gyre_region *buffer = calloc(1, sizeof *buffer + (size_t)size * sizeof(struct shared_mem));
    if (!buffer)
        return NULL;
    buffer->holds = 1;
    buffer->size = size;
    for (int rank = 0; rank < size; rank++)
        buffer->mappings[rank] = SHARED_MEM_NONE;
    return buffer;
}

void region_drop(gyre_region *buffer)
{
    if (!buffer || atomic_fetch_sub(&buffer->holds, 1) > 1)
        return;
    if (buffer->deregister)
        buffer->deregister(buffer);
    if (buffer->window)
        gpu_window_retire(buffer->window);
    for (int rank = 0; rank < buffer->size; rank++)
        shared_mem_close(&buffer->mappings[rank]);
    free(buffer);
}

static uint64_t space_of(uint64_t cstate, gyre_memory memory)
{
    return cstate * 2 + (memory == GYRE_GPU);
}

void region_publish(gyre_region *buffer)
{
    bool is_allocation = buffer->serial != REGISTERED;
    struct index *index = is_allocation ? &allocations : &registrations;
    const void *handle = is_allocation ? (void *)buffer->base : buffer;
    uint64_t space = space_of(buffer->cstate, buffer->memory);
    pthread_mutex_lock(&lock);
    tree_insert(&index->handles, &buffer->by_handle, 0, (uintptr_t)handle);
    tree_insert_range(&index->addresses, &buffer->by_address, space, buffer->base, buffer->bytes);
    if (is_allocation)
        tree_insert(&index->names, &buffer->by_name, space, buffer->serial);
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

bool region_withdraw_registration(gyre_region *buffer)
{
    return withdraw(&registrations, buffer) != NULL;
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
gyre_region *region_find(uint64_t cstate, gyre_memory memory, const void *start, size_t bytes)
{
    if (count == 0)
        return NULL;
    uint64_t space = space_of(cstate, memory);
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

gyre_region *region_find_serial(uint64_t cstate, gyre_memory memory, uint64_t serial)
{
    return find_name(&allocations, (struct tree_key){space_of(cstate, memory), serial});
}

gyre_region *region_find_token(const uint8_t token[TOKEN_BYTES])
{
    return find_name(&registrations, token_key(token));
}

bool region_export(gyre_region *buffer, const struct exposure *exposure)
{
    struct tree_key name = token_key(exposure->token);
    pthread_mutex_lock(&lock);
    bool first = !buffer->exported;
    if (first) {
        buffer->exposure = *exposure;
        buffer->exported = true;
    }
    if (first && tree_linked(&buffer->by_handle)) /* else it has just been deregistered */
        tree_insert(&registrations.names, &buffer->by_name, name.major, name.minor);
    pthread_mutex_unlock(&lock);
    return first;
}
