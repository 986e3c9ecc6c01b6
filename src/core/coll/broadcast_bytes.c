#include "core/coll/broadcast_bytes.h"

#include <stdlib.h>

struct broadcast_state {
    void **data;
    size_t *bytes;
    void *source; /* the root's */
    uint64_t length;
};

static struct call broadcast_of(void *buffer, size_t bytes, int root)
{
    return (struct call){
        .desc = {.count = bytes, .call = op_desc_call(KIND_BROADCAST, GYRE_U8, GYRE_SUM, root)},
        .in = buffer,
        .out = buffer,
        .bytes = bytes};
}

void broadcast_bytes_prepare(gyre_request *request, void **data, size_t *bytes, int root)
{
    bool is_root = root == request->cstate->rank;
    struct broadcast_state *state = request_state(request, struct broadcast_state);
    state->data = data;
    state->bytes = bytes;
    state->source = is_root ? *data : NULL;
    state->length = is_root ? *bytes : 0;
    request->call = broadcast_of(&state->length, sizeof state->length, root);
    request->call.desc.call |= CALL_LENGTH;
}

static bool go_on(gyre_request *request)
{
    const struct broadcast_state *state = request_state(request, struct broadcast_state);
    int root = op_desc_root(&request->call.desc);
    size_t length = state->length;
    if (!(request->call.desc.call & CALL_LENGTH))
        return false;
    if (length > BROADCAST_BYTES_LIMIT)
        comm_state_blame(request->cstate, GYRE_ERR_PEER_LOST, root,
                         "%s announced a broadcast of over 4 GiB",
                         comm_state_who(request->cstate, root).text);
    else if (root != request->cstate->rank && !(request->owned = malloc(greatest(length, 1))))
        comm_state_blame_self(request->cstate, GYRE_ERR_NO_MEMORY,
                              "has no memory for a broadcast's bytes");
    request->call = broadcast_of(request->owned ? request->owned : state->source, length, root);
    return true;
}

static void hand_over(gyre_request *request, bool succeeded)
{
    const struct broadcast_state *state = request_state(request, struct broadcast_state);
    if (!succeeded || !request->owned)
        return;
    *state->data = request->owned;
    *state->bytes = state->length;
    request->owned = NULL;
}

const struct request_kind broadcast_bytes_kind = {.help = coll_queue_help,
                                                  .go_on = go_on,
                                                  .on_finish = hand_over,
                                                  .binding = true,
                                                  .in_groups = true};
