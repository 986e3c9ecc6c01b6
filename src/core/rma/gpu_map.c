#include "core/rma/gpu_map.h"

#include "core/plan/p2p_domain.h"
#include <stdlib.h>

#define IPC(name) FIELD_OF(struct gpu_ipc_handle, name)
static const struct wire_field ipc_handle_fields[] = {IPC(token),  IPC(address), IPC(has_handle),
                                                      IPC(offset), IPC(handle),  {0}};

struct cached_mapping {
    struct tree_node node; /* by the token, if it is to be kept */
    struct peer_mapping peer_mapping;
    bool is_in_use;
};

bool gpu_map_reaches(const struct rma_peer *peer)
{
    const struct gpu_geometry *geometry = &peer->cstate->geometry;
    return peer->cstate->gpu && is_in_p2p_domain(geometry, &peer->cstate->layout, peer->rank) &&
           (geometry->link != GPU_LINK_HOST || peer->rank == geometry->rank);
}

void gpu_map_describe(struct writer *head, const struct comm_state *cstate,
                      const gyre_region *region)
{
    write_fields(head, ipc_handle_fields, &region->exposure.ipc);
    gyre_region *around = region_find(cstate->serial, GYRE_GPU, region->base, region->bytes);
    bool mapped = around && around->window && gpu_reaches_all_peers(&cstate->geometry);
    write_u64(head, mapped ? around->serial : 0);
    write_u64(head, mapped ? (uint64_t)(region->base - around->base) : 0);
    region_drop(around);
}

static void free_mapping(struct cached_mapping *cached)
{
    tree_remove(&cached->node);
    gpu_mapping_retire(cached->peer_mapping.mapping);
    free(cached);
}

static struct cached_mapping *find(const struct rma_origin *origin, const uint8_t *token)
{
    struct tree_key key = token_key(token);
    return tree_item(tree_find(&origin->maps, key.major, key.minor), struct cached_mapping, node);
}

/* One that is in use may be opening on another thread, so it is not shared. */
static struct cached_mapping *find_unused(const struct rma_origin *origin, const uint8_t *token)
{
    struct tree_key key = token_key(token);
    for (struct cached_mapping *cached = find(origin, token);
         cached && memcmp(&cached->node.key, &key, sizeof key) == 0;
         cached = tree_item(tree_next(&cached->node), struct cached_mapping, node)) {
        if (!cached->is_in_use)
            return cached;
    }
    return NULL;
}

struct peer_mapping *gpu_map_open(struct gpu_map *map, struct rma_peer *peer, const uint8_t *token,
                                  struct reader *head)
{
    struct gpu_ipc_handle ipc;
    read_fields(head, ipc_handle_fields, &ipc);
    uint64_t serial = read_u64(head), place = read_u64(head);
    if (head->broken)
        return NULL;
    if ((map->neighbour = region_find_token(token)))
        map->neighbour->users++;
    else if (ipc.token == gpu_ipc_token(peer->cstate->gpu))
        return NULL; /* it has just been deregistered */
    if ((map->cached = find_unused(&peer->origin, token))) {
        map->cached->is_in_use = true;
        return &map->cached->peer_mapping;
    }
    struct cached_mapping *cached = map->cached = calloc(1, sizeof *cached);
    if (!cached)
        return NULL;
    cached->is_in_use = true;
    cached->peer_mapping.ipc = ipc;
    map->allocation = serial ? region_find_serial(peer->cstate->serial, GYRE_GPU, serial) : NULL;
    if (map->allocation && map->allocation->window) {
        struct gpu_open_buffer span = gpu_window_span(map->allocation->window);
        cached->peer_mapping.base = span.window + (size_t)peer->rank * span.stride + place;
    } else {
        struct tree_key key = token_key(token);
        tree_insert(&peer->origin.maps, &cached->node, key.major, key.minor);
    }
    return &cached->peer_mapping;
}

void gpu_map_close(struct gpu_map *map)
{
    if (map->cached && map->cached->peer_mapping.base && tree_linked(&map->cached->node))
        map->cached->is_in_use = false;
    else if (map->cached)
        free_mapping(map->cached);
    if (map->neighbour)
        target_release(map->neighbour);
    region_drop(map->allocation);
    *map = (struct gpu_map){0};
}

void gpu_map_forget(struct rma_origin *origin, const uint8_t *token)
{
    for (struct cached_mapping *cached; (cached = find(origin, token));) {
        if (cached->is_in_use)
            tree_remove(&cached->node);
        else
            free_mapping(cached);
    }
}

void gpu_map_free_all(struct rma_origin *origin)
{
    for (struct cached_mapping *cached;
         (cached = tree_take(&origin->maps, struct cached_mapping, node));)
        free_mapping(cached);
}
