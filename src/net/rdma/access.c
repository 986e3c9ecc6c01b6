/* One-sided access to a peer's exposed memory: a WRITE or a READ for each block, posted in chains
 * of which only the last completes. Accesses take turns, a chain at a time. */
#include "net/rdma/state.h"

static struct rdma_link *link_of(struct link *base)
{
    return container_of(base, struct rdma_link, link);
}

bool access_find_exposed(struct link *base, const void *name, struct remote_memory *memory)
{
    return memory_find_exposed(link_of(base)->nic, name, memory);
}

bool access_is_possible(struct link *base, const void *start, size_t bytes, bool is_write)
{
    const struct rdma_link *link = link_of(base);
    struct registration *local = is_write || link->reads_in_flight > 0
                                     ? memory_hold(link->nic, start, bytes, !is_write)
                                     : NULL;
    bool is_possible = local != NULL;
    memory_release(&local);
    return is_possible;
}

static bool has_more(const struct remote_access *access)
{
    return access->local && !access->is_stopped && access->block < access->count;
}

static void post_chain(struct rdma_link *link, struct remote_access *access)
{
    struct access_state *state = &link->accesses;
    const struct registration *local = access->local;
    struct ibv_send_wr works[CHAIN_WORK], *refused;
    struct ibv_sge parts[CHAIN_WORK];
    struct chain chain = {.access = access};
    size_t limit = least(WINDOW_WRITE_BYTES, link->nic->write_limit);
    for (; has_more(access) && chain.works < CHAIN_WORK && chain.bytes < limit; chain.works++) {
        struct extent block = access->blocks[access->block];
        uint64_t far = access->region.address + access->far_blocks[access->block].offset;
        size_t bytes = least(block.bytes - access->into, limit - chain.bytes);
        parts[chain.works] =
            (struct ibv_sge){(uintptr_t)access->buffer + block.offset + access->into,
                             (uint32_t)bytes, local->region->lkey};
        works[chain.works] =
            (struct ibv_send_wr){.wr_id = work_id(link, 0, WORK_UNSIGNALED),
                                 .next = &works[chain.works + 1],
                                 .sg_list = &parts[chain.works],
                                 .num_sge = 1,
                                 .opcode = access->is_write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                                 .wr.rdma = {far + access->into, access->region.key}};
        chain.bytes += bytes;
        access->into = (access->into + bytes) % block.bytes;
        access->block += access->into == 0;
    }
    struct ibv_send_wr *last = &works[chain.works - 1];
    last->wr_id = work_id(link, 0, WORK_CHAIN);
    last->next = NULL;
    last->send_flags = IBV_SEND_SIGNALED;
    int code = ibv_post_send(link->pair, works, &refused);
    if (code != 0) {
        link_break(link, code);
        return;
    }
    state->chains[state->chains_posted++ % CHAINS] = chain;
    state->works_out += chain.works;
    state->bytes_out += chain.bytes;
    access->chains_out++;
}

static bool has_room(const struct rdma_link *link)
{
    const struct access_state *state = &link->accesses;
    return !link->broken && state->chains_posted - state->chains_completed < CHAINS &&
           state->works_out + CHAIN_WORK <= ACCESS_WORK &&
           state->bytes_out < WINDOW_WRITES * WINDOW_WRITE_BYTES;
}

static void post_all(struct rdma_link *link)
{
    struct access_state *state = &link->accesses;
    struct remote_access *access;
    while (has_room(link) && (access = list_take(&state->posting, struct remote_access, node))) {
        if (has_more(access))
            post_chain(link, access);
        list_append(has_more(access) ? &state->posting : &state->posted, &access->node);
    }
}

/* A buffer that has been deregistered meanwhile leaves it incomplete. */
void access_start(struct link *base, struct remote_access *access)
{
    struct rdma_link *link = link_of(base);
    access->local = memory_hold(link->nic, access->buffer + access->span.offset, access->span.bytes,
                                !access->is_write);
    list_append(&link->accesses.posting, &access->node);
    post_all(link);
    link_activate(link);
}

void access_on_completion(struct rdma_link *link)
{
    struct access_state *state = &link->accesses;
    const struct chain *chain = &state->chains[state->chains_completed++ % CHAINS];
    state->works_out -= chain->works;
    state->bytes_out -= chain->bytes;
    chain->access->chains_out--;
}

static void release(struct remote_access *access)
{
    struct registration *local = access->local;
    list_remove(&access->node);
    memory_release(&local);
}

/* On a broken link any chain may have failed, so nothing is reported. */
void access_advance(struct rdma_link *link)
{
    if (link->state != LINK_OPEN || link->broken)
        return;
    post_all(link);
    list_for_each (access, &link->accesses.posted, struct remote_access, node) {
        if (access->chains_out > 0 || link->broken)
            continue;
        release(access);
        access->done(access, access->block == access->count);
    }
}

void access_let_go(struct rdma_link *link)
{
    list_move(&link->accesses.posted, &link->accesses.posting);
    list_for_each (access, &link->accesses.posted, struct remote_access, node)
        release(access);
}
