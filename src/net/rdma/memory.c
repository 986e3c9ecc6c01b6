/* The callers' registered memory. Nothing is registered on a guess and cached, so nothing here can
 * outlive the pages that it names. A peer gets in only by a window, or where memory is exposed. */
#include "base/fork.h"
#include "net/rdma/state.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

/* Never held across a call to the device, because the loop takes it. */
static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct tree names, addresses;
static RESET_AT_FORK struct list unused = {&unused, &unused};

static uint64_t space_of(const struct rdma_nic *nic, bool writable)
{
    return (uintptr_t)nic + writable;
}

struct ibv_mr *memory_pin(const struct rdma_nic *nic, const struct rdma_memory *memory,
                          unsigned access)
{
    struct ibv_mr *region = NULL;
    if (memory->gpu && memory->dma_buf >= 0 && verbs.reg_dmabuf_mr) {
        region =
            verbs.reg_dmabuf_mr(nic->domain, memory->offset, memory->bytes, (uintptr_t)memory->base,
                                memory->dma_buf, (int)(access | IBV_ACCESS_RELAXED_ORDERING));
        log_write(LOG_DEBUG, "%s takes GPU memory by dma-buf: %s", nic->port.device,
                  region ? "yes" : error_describe(errno));
    }
    /* This takes a GPU's address if the nvidia-peermem module is loaded. */
    return region ? region : verbs_register_data(nic->domain, memory->base, memory->bytes, access);
}

/* An exposure is found by its name and NIC alone, as it may outlast the buffer by a moment. */
static gyre_status add(struct rdma_nic *nic, const struct rdma_memory *memory, unsigned access,
                       struct error *error)
{
    struct registration *registration = malloc(sizeof *registration);
    if (!registration)
        return error_no_memory(error);
    *registration =
        (struct registration){.region = memory_pin(nic, memory, access), .base = memory->base};
    if (!registration->region) {
        verbs_cannot_pin(error, "a buffer");
        free(registration);
        return error->status;
    }
    bool is_exposure = access & IBV_ACCESS_REMOTE_WRITE;
    pthread_mutex_lock(&lock);
    list_append(&nic->registrations, &registration->node);
    tree_insert(&names, &registration->by_name, (uintptr_t)memory->name,
                is_exposure ? (uintptr_t)nic : 0);
    if (!is_exposure)
        tree_insert_range(&addresses, &registration->by_address,
                          space_of(nic, access & IBV_ACCESS_LOCAL_WRITE), memory->base,
                          memory->bytes);
    pthread_mutex_unlock(&lock);
    return GYRE_OK;
}

gyre_status rdma_nic_register(struct rdma_nic *nic, const void *name, void *base, size_t bytes,
                              struct error *error)
{
    const struct rdma_memory memory = {.name = name, .base = base, .bytes = bytes};
    unsigned writable = IBV_ACCESS_LOCAL_WRITE | (nic->has_windows ? IBV_ACCESS_MW_BIND : 0);
    /* Read-only memory can still be sent from. */
    return add(nic, &memory, writable, &(struct error){0}) == GYRE_OK ? GYRE_OK
                                                                      : add(nic, &memory, 0, error);
}

gyre_status rdma_nic_register_gpu(struct rdma_nic *nic, const struct rdma_memory *memory,
                                  struct error *error)
{
    return memory->gpu == nic->gpu ? add(nic, memory, IBV_ACCESS_LOCAL_WRITE, error) : GYRE_OK;
}

gyre_status memory_expose(struct rdma_nic *nic, const struct rdma_memory *memory,
                          struct error *error)
{
    if (memory_find_exposed(nic, memory->name, &(struct remote_memory){0}))
        return GYRE_OK;
    return add(nic, memory,
               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ, error);
}

bool memory_find_exposed(const struct rdma_nic *nic, const void *name, struct remote_memory *memory)
{
    pthread_mutex_lock(&lock);
    const struct registration *found =
        tree_item(tree_find(&names, (uintptr_t)name, (uintptr_t)nic), struct registration, by_name);
    if (found)
        *memory = (struct remote_memory){(uintptr_t)found->base, found->region->rkey};
    pthread_mutex_unlock(&lock);
    return found;
}

bool rdma_nic_is_fork_safe(void)
{
    return verbs.is_fork_initialized && verbs.is_fork_initialized() != 0;
}

static void retire_if_unused(struct registration *registration)
{
    if (registration->holds > 0 || tree_linked(&registration->by_name))
        return;
    list_remove(&registration->node);
    list_append(&unused, &registration->node);
}

static void withdraw(struct registration *registration)
{
    tree_remove(&registration->by_name);
    tree_remove(&registration->by_address.node);
    retire_if_unused(registration);
}

void rdma_nic_deregister(const void *name)
{
    pthread_mutex_lock(&lock);
    for (struct tree_node *node; (node = tree_lower_bound(&names, (uintptr_t)name, 0)) &&
                                 node->key.major == (uintptr_t)name;)
        withdraw(container_of(node, struct registration, by_name));
    pthread_mutex_unlock(&lock);
}

struct registration *memory_hold(const struct rdma_nic *nic, const void *start, size_t bytes,
                                 bool to_write)
{
    pthread_mutex_lock(&lock);
    struct tree_node *node = tree_find_cover(&addresses, space_of(nic, true), start, bytes);
    if (!node && !to_write)
        node = tree_find_cover(&addresses, space_of(nic, false), start, bytes);
    struct registration *found = tree_item(node, struct registration, by_address.node);
    if (found)
        found->holds++;
    pthread_mutex_unlock(&lock);
    return found;
}

void memory_release(struct registration **registration)
{
    if (!*registration)
        return;
    pthread_mutex_lock(&lock);
    (*registration)->holds--;
    retire_if_unused(*registration);
    pthread_mutex_unlock(&lock);
    *registration = NULL;
}

void memory_sweep(struct rdma_nic *dying)
{
    struct list swept;
    list_init(&swept);
    pthread_mutex_lock(&lock);
    while (dying && !list_empty(&dying->registrations)) {
        struct registration *first = list_first(&dying->registrations, struct registration, node);
        first->holds = 0;
        withdraw(first);
    }
    list_move(&swept, &unused);
    pthread_mutex_unlock(&lock);
    list_for_each (registration, &swept, struct registration, node) {
        verbs.dereg_mr(registration->region);
        free(registration);
    }
}
