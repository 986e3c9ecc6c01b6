#include "core/coll/moe_rows.h"

#include "base/util.h"
#include "core/reduce/quantise.h"
#include "core/reduce/reduce.h"

#include <string.h>

/* Of one step, as the progress thread may have other work. */
#define UNPACKED_BYTES (512 * KIB)

static char *at(const struct moe_work *work, uint64_t offset)
{
    return (char *)work->header + offset;
}

/* ---- A dispatch ---- */

static void fill_record(const struct moe_work *work, char *record, size_t token)
{
    const struct moe_layout *layout = work->layout;
    const char *row = work->call.in + token * layout->token_bytes;
    char *scales = record + layout->row_bytes;
    if (layout->casts)
        quantise_groups(layout->dtype, row, record, (float *)(void *)scales,
                        layout->row_bytes / GYRE_FP8_GROUP, GYRE_FP8_GROUP);
    else
        memcpy(record, row, layout->row_bytes);
    if (!layout->casts && layout->scale_bytes > 0)
        memcpy(scales, work->call.in_scales + token * layout->scale_bytes, layout->scale_bytes);
    memcpy(record + moe_record_routes(layout), moe_routes(work->header) + token * layout->top_k,
           layout->top_k * sizeof(uint32_t));
}

static void pack_token(const struct moe_work *work, uint32_t token)
{
    const struct moe_layout *layout = work->layout;
    struct moe_header *header = work->header;
    const uint32_t first = token * layout->top_k;
    uint32_t *routes = moe_routes(header), ranks[MOE_MAX_TOP_K], rank_count = 0;
    for (uint32_t choice = first; choice < first + layout->top_k; choice++) {
        const uint32_t slot = moe_slot_of(layout, &work->call, choice, &(struct moe_fault){0});
        const uint32_t alike = moe_first_alike(&work->call, first, choice);
        if (slot == MOE_NONE || alike < choice) {
            routes[choice] = slot == MOE_NONE ? MOE_NONE : routes[alike];
            continue;
        }
        routes[choice] = moe_route(slot, header->sent[slot]++);
        uint32_t seen = 0;
        for (ranks[rank_count] = slot / layout->local_experts; ranks[seen] != ranks[rank_count];)
            seen++;
        rank_count += seen == rank_count;
    }
    const char *filled = NULL;
    for (uint32_t i = 0; i < rank_count; i++) {
        char *record = moe_batch(layout, header, layout->outbox, ranks[i]) +
                       moe_record(layout, header->records[ranks[i]]++);
        if (filled)
            memcpy(record, filled, layout->record_bytes);
        else
            fill_record(work, record, token);
        filled = record;
    }
}

static struct moe_fault pack_tokens(const struct moe_work *work)
{
    const struct moe_layout *layout = work->layout;
    const struct moe_call *call = &work->call;
    struct moe_header *header = work->header;
    const uint32_t tokens = call->live_tokens ? (uint32_t)*call->live_tokens : call->tokens;
    if (tokens > call->tokens)
        return (struct moe_fault){MOE_FAULT_COUNT, call->tokens, (int32_t)tokens};
    struct moe_fault fault = {0};
    for (uint32_t choice = 0; choice < tokens * layout->top_k && !fault.kind; choice++)
        moe_slot_of(layout, call, choice, &fault);
    if (fault.kind)
        return fault;

    header->given_tokens = call->tokens;
    header->live_tokens = tokens;
    memset(header->sent, 0, moe_slots(layout) * sizeof *header->sent);
    memset(header->records, 0, layout->ranks * sizeof *header->records);
    for (uint32_t token = 0; token < tokens; token++)
        pack_token(work, token);
    for (size_t rank = 0; rank < layout->ranks; rank++) {
        char *batch = moe_batch(layout, header, layout->outbox, rank);
        memcpy(batch, &header->sent[rank * layout->local_experts],
               layout->local_experts * sizeof *header->sent);
        header->in_counts[rank] = (int32_t)(moe_record(layout, header->records[rank]) / GPU_LINE);
        header->blocks[rank] = (struct gpu_block){
            batch, moe_batch(layout, header, layout->inbox, rank), layout->batch_bytes};
    }
    return fault;
}

struct moe_fault moe_group_rows(const struct moe_work *work)
{
    const struct moe_layout *layout = work->layout;
    struct moe_header *header = work->header;
    const size_t local = layout->local_experts;
    for (size_t sender = 0; sender < layout->ranks; sender++)
        memcpy(&header->received[sender * local], header->blocks[sender].out,
               local * sizeof *header->received);
    int64_t start = 0;
    for (size_t expert = 0; expert < local; expert++) {
        int64_t rows = 0;
        for (size_t i = expert; i < moe_slots(layout); i += local) {
            header->first_rows[i] = (uint32_t)(start + rows);
            rows += header->received[i];
        }
        if (layout->expert_rows && rows > layout->expert_rows)
            return (struct moe_fault){MOE_FAULT_EXPERT_ROWS, layout->expert_rows, rows};
        work->call.counts[expert] = (int32_t)rows;
        if (work->call.offsets)
            work->call.offsets[expert] = (int32_t)start;
        start += moe_expert_span(layout, (uint32_t)least((uint64_t)rows, INT32_MAX));
    }
    if (work->call.offsets)
        work->call.offsets[local] = (int32_t)start;
    return (struct moe_fault){start > layout->capacity ? MOE_FAULT_ROWS : MOE_FAULT_NONE,
                              layout->capacity, start};
}

static void unpack_record(const struct moe_work *work, const char *record)
{
    const struct moe_layout *layout = work->layout;
    const uint32_t local = layout->local_experts;
    const uint32_t *routes = (const void *)(record + moe_record_routes(layout));
    for (uint32_t k = 0; k < layout->top_k; k++) {
        const uint32_t expert = moe_route_slot(routes[k]) - (uint32_t)work->rank * local;
        const size_t run = (size_t)work->sender * local + expert;
        if (expert >= local || moe_route_index(routes[k]) >= work->header->received[run])
            continue;
        const size_t row = work->header->first_rows[run] + moe_route_index(routes[k]);
        memcpy(work->call.out + row * layout->row_bytes, record, layout->row_bytes);
        if (layout->scale_bytes > 0)
            memcpy(work->call.out_scales + row * layout->scale_bytes, record + layout->row_bytes,
                   layout->scale_bytes);
    }
}

static bool unpack_next_record(struct moe_work *work)
{
    const struct moe_layout *layout = work->layout;
    const struct moe_header *header = work->header;
    for (; work->sender < layout->ranks; work->sender++, work->done = 0) {
        if (work->done < moe_records_in(layout, header->out_counts[work->sender])) {
            unpack_record(work,
                          header->blocks[work->sender].out + moe_record(layout, work->done++));
            return true;
        }
    }
    return false;
}

/* ---- A combine ---- */

/* Both boxes hold results by rank, then by expert, with no gaps. */
static void pack_results(const struct moe_work *work)
{
    const struct moe_layout *layout = work->layout;
    struct moe_header *header = work->header;
    const size_t row = layout->result_bytes, local = layout->local_experts;
    char *outbox = at(work, layout->outbox), *inbox = at(work, layout->inbox);
    uint32_t outgoing = 0, incoming = 0;
    for (size_t rank = 0; rank < layout->ranks; rank++) {
        struct gpu_block *block = &header->blocks[rank];
        *block = (struct gpu_block){outbox + outgoing * row, inbox + incoming * row, 0};
        header->in_counts[rank] = 0;
        for (size_t i = rank * local; i < (rank + 1) * local; i++) {
            memcpy(outbox + outgoing * row, work->call.in + header->first_rows[i] * row,
                   header->received[i] * row);
            header->in_counts[rank] += (int32_t)header->received[i];
            outgoing += header->received[i];
            header->first_results[i] = incoming;
            block->bytes += header->sent[i] * row;
            incoming += header->sent[i];
        }
    }
}

static bool sum_next_token(struct moe_work *work)
{
    const struct moe_layout *layout = work->layout;
    const size_t token = work->done++, row = layout->result_bytes;
    if (token >= work->call.tokens)
        return false;
    const void *terms[MOE_MAX_TOP_K];
    uint64_t weights[MOE_MAX_TOP_K];
    size_t count = 0;
    for (size_t k = 0; k < layout->top_k && token < work->header->live_tokens; k++) {
        const size_t choice = token * layout->top_k + k;
        const uint32_t route = moe_routes(work->header)[choice];
        if (route == MOE_NONE)
            continue;
        const size_t index =
            work->header->first_results[moe_route_slot(route)] + moe_route_index(route);
        const float weight = work->call.weights ? work->call.weights[choice] : 1;
        uint32_t bits = 0; /* not through a double, which the thread's mode could flush */
        memcpy(&bits, &weight, sizeof bits);
        weights[count] = bits;
        terms[count++] = at(work, layout->inbox + index * row);
    }
    char *out = work->call.out + token * row;
    if (count == 0)
        memset(out, 0, row);
    else
        reduce_inputs_scaled(&(struct reduction){layout->dtype, GYRE_SUM, false, false, 1}, out,
                             terms, weights, count, row / layout->element_bytes);
    return true;
}

/* ---- Either ---- */

struct moe_fault moe_pack(const struct moe_work *work)
{
    if (!work->call.combines)
        return pack_tokens(work);
    pack_results(work);
    return (struct moe_fault){0};
}

bool moe_unpack_some(struct moe_work *work)
{
    const struct moe_layout *layout = work->layout;
    const size_t most = (size_t)layout->top_k * greatest(layout->row_bytes, layout->result_bytes);
    for (size_t bytes = 0; bytes < UNPACKED_BYTES; bytes += most) {
        if (!(work->call.combines ? sum_next_token(work) : unpack_next_record(work)))
            return false;
    }
    return true;
}
