#include "core/rma/rkey.h"

#include "core/rma/gpu_map.h"

#include <stdlib.h>

enum word {
    QUERY,
    ANSWER,
    REVOKE,
    RELEASE
};

struct lease {
    struct tree_node node;
    gyre_region *region; /* held and used, if the key can write; else NULL */
    struct confirmation confirmation;
};

static void post(const struct rma_peer *peer, enum word word, const void *token)
{
    HEAD_WRITER(head);
    write_u8(&head, word);
    write_bytes(&head, token, TOKEN_BYTES);
    conn_post(peer->cstate, peer->rank, FRAME_RMA_KEY, &head);
}

static struct tree_node *find(const struct tree *tree, const uint8_t *token)
{
    struct tree_key key = token_key(token);
    return tree_find(tree, key.major, key.minor);
}

static void insert(struct tree *tree, struct tree_node *node, const uint8_t *token)
{
    struct tree_key key = token_key(token);
    tree_insert(tree, node, key.major, key.minor);
}

/* ---- The origin ---- */

struct rkey *rkey_take(struct rma_peer *peer, const uint8_t token[TOKEN_BYTES])
{
    struct rkey *rkey = tree_item(find(&peer->origin.rkeys, token), struct rkey, node);
    if (!rkey) {
        if (!(rkey = calloc(1, sizeof *rkey)))
            return NULL;
        insert(&peer->origin.rkeys, &rkey->node, token);
        post(peer, QUERY, token);
    }
    rkey->users++;
    return rkey;
}

static void free_if_unused(struct rma_peer *peer, struct rkey *rkey)
{
    if (rkey->users > 0 || !rkey_is_revoked(rkey))
        return;
    if (rkey->kind == RKEY_RDMA)
        post(peer, RELEASE, &rkey->node.key);
    free(rkey);
}

void rkey_give_back(struct rma_peer *peer, struct rkey *rkey)
{
    if (!rkey)
        return;
    rkey->users--;
    free_if_unused(peer, rkey);
}

static void forget(struct rma_peer *peer, struct rkey *rkey)
{
    tree_remove(&rkey->node);
    free_if_unused(peer, rkey);
}

static bool on_answer(struct rma_peer *peer, struct rkey *rkey, struct reader *head)
{
    if (!rkey || rkey->kind != RKEY_PENDING)
        return false;
    bool is_leased = read_u8(head);
    uint8_t kind = read_u8(head);
    rkey->bytes = read_u64(head);
    rkey->memory.address = read_u64(head);
    rkey->memory.key = read_u32(head);
    rkey->guard = read_u64(head);
    if (head->broken || kind == RKEY_PENDING || kind > RKEY_PROCESS)
        return false;
    rkey->kind = kind;
    if (!is_leased)
        forget(peer, rkey);
    return true;
}

/* ---- The target ---- */

static void end_lease(struct lease *lease)
{
    tree_remove(&lease->node);
    loop_timer_stop(&lease->confirmation.timer);
    if (lease->region)
        target_release(lease->region);
    free(lease);
}

static enum rkey_kind find_way_in(const struct rma_peer *peer, const gyre_region *region,
                                  struct remote_memory *memory)
{
    struct link *link = wire_link(conn_wire(peer->cstate, peer->rank));
    if (link->transport->find_exposed)
        return link->transport->find_exposed(link, region, memory) ? RKEY_RDMA : RKEY_NONE;
    memory->address = (uintptr_t)region->base;
    return link->transport->get && region->memory == GYRE_HOST ? RKEY_PROCESS : RKEY_NONE;
}

/* A query can pass the release of a revoked key, but the region is gone by then. */
static bool answer(struct rma_peer *peer, const uint8_t *token, bool has_lease)
{
    gyre_region *region = region_find_token(token);
    if (region && has_lease) {
        region_drop(region);
        return false;
    }
    struct lease *lease = region ? calloc(1, sizeof *lease) : NULL;
    struct remote_memory memory = {0};
    enum rkey_kind kind = lease ? find_way_in(peer, region, &memory) : RKEY_NONE;
    HEAD_WRITER(head);
    write_u8(&head, ANSWER);
    write_bytes(&head, token, TOKEN_BYTES);
    write_u8(&head, lease != NULL);
    write_u8(&head, kind);
    write_u64(&head, lease ? region->bytes : 0);
    write_u64(&head, memory.address);
    write_u32(&head, memory.key);
    write_u64(&head, kind == RKEY_PROCESS ? (uintptr_t)region->guard : 0);
    if (lease)
        insert(&peer->target.leases, &lease->node, token);
    if (kind == RKEY_RDMA) {
        lease->region = region;
        region->users++;
    } else {
        region_drop(region);
    }
    conn_post(peer->cstate, peer->rank, FRAME_RMA_KEY, &head);
    return true;
}

void rkey_revoke(struct rma_peer *peer, const gyre_region *region)
{
    const uint8_t *token = region->exposure.token;
    struct lease *lease = tree_item(find(&peer->target.leases, token), struct lease, node);
    if (lease || (peer->target.ever_lent && region->memory == GYRE_GPU))
        post(peer, REVOKE, token);
    if (lease && lease->region)
        rma_await_confirmation(peer, &lease->confirmation);
    else if (lease)
        end_lease(lease);
}

/* ---- Both ---- */

bool rkey_on_frame(struct rma_peer *peer, struct reader *head)
{
    uint8_t word = read_u8(head), token[TOKEN_BYTES];
    read_bytes(head, token, sizeof token);
    if (head->broken)
        return false;
    struct rkey *rkey = tree_item(find(&peer->origin.rkeys, token), struct rkey, node);
    struct lease *lease = tree_item(find(&peer->target.leases, token), struct lease, node);
    switch (word) {
    case QUERY:
        return answer(peer, token, lease);
    case ANSWER:
        return on_answer(peer, rkey, head);
    case REVOKE:
        gpu_map_forget(&peer->origin, token);
        if (rkey && rkey->kind != RKEY_PENDING)
            forget(peer, rkey);
        return true;
    case RELEASE:
        if (lease)
            end_lease(lease);
        return lease;
    default:
        return false;
    }
}

/* The peer's NIC reaches nothing through a link that has closed. */
void rkey_on_closed(struct rma_peer *peer)
{
    for (struct tree_node *node; (node = tree_first(&peer->target.leases));)
        end_lease(container_of(node, struct lease, node));
    for (struct tree_node *node; (node = tree_first(&peer->origin.rkeys));)
        forget(peer, container_of(node, struct rkey, node));
}
