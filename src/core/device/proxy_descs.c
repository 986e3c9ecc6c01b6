/* The acquires and releases here pair with the LL packets of kernels/prims/op_sync.cuh. */
#include "core/device/hierarchical.h"
#include "core/device/proxy.h"
#include "gpu/gpu.h"

/* Far shorter than a deadline, and longer than most gaps between a model's collectives. */
#define SEND_TO_ALL_AFTER (10 * MILLISECOND)

#define WAIT_FOR_SLOTS (25 * MICROSECOND)

static struct proxy_header *header_of(const struct proxy *proxy)
{
    return (struct proxy_header *)gpu_proxy_of(proxy->cstate->gpu);
}

static bool is_after(uint32_t round, uint32_t other)
{
    return (int32_t)(round - other) > 0;
}

static uint32_t round_in(const uint64_t *half)
{
    return (uint32_t)(__atomic_load_n(half, __ATOMIC_ACQUIRE) >> 32);
}

/* Takes the descriptor that follows round `*last`. A rank that sends for nobody is waited for by
 * nobody, so its kernels may have written a later one over that. */
static bool take_next(const struct op_desc_box boxes[2], uint32_t *last, struct proxy_desc *desc)
{
    const struct op_desc_box *box = &boxes[(*last + 1) % 2];
    desc->round = round_in(&box->words[0].low);
    if (!is_after(desc->round, *last))
        return false;
    for (size_t i = 0; i < COUNT_OF(desc->words); i++) {
        const uint64_t low = __atomic_load_n(&box->words[i].low, __ATOMIC_ACQUIRE);
        const uint64_t high = __atomic_load_n(&box->words[i].high, __ATOMIC_ACQUIRE);
        if (low >> 32 != desc->round || high >> 32 != desc->round)
            return false;
        desc->words[i] = high << 32 | (uint32_t)low;
    }
    *last = desc->round;
    return true;
}

static void send_desc(struct proxy *proxy, const struct proxy_desc *desc, bool is_for_host)
{
    const struct comm_state *cstate = proxy->cstate;
    const struct layout *layout = &cstate->layout;
    const int local_size = layout_local_size(layout, layout->host_of[cstate->rank]);
    HEAD_WRITER(head);
    write_u8(&head, is_for_host);
    write_u32(&head, desc->round);
    for (size_t i = 0; i < COUNT_OF(desc->words); i++)
        write_u64(&head, desc->words[i]);
    for (int peer = 0; peer < cstate->size; peer++) {
        if (is_in_p2p_domain(&cstate->geometry, layout, peer) ||
            (is_for_host &&
             layout->local_rank_of[peer] % local_size != layout->local_rank_of[cstate->rank]))
            continue;
        struct wire *wire = proxy_wire_to(proxy, peer);
        if (wire)
            wire_post(wire, FRAME_GPU_OP_DESC, &head);
    }
}

/* No peer is more than one round behind. */
static void send_to_all(struct proxy *proxy)
{
    struct proxy_descs *descs = &proxy->descs;
    for (uint32_t round = descs->last_entered - 1; round != descs->last_entered + 1; round++) {
        const struct proxy_desc *desc = &descs->entered[round % 2];
        if (desc->round == round && round != descs->last_sent_to_all)
            send_desc(proxy, desc, false);
    }
    descs->last_sent_to_all = descs->last_entered;
    descs->due = 0;
}

static void expect_slots(struct proxy *proxy, const struct proxy_desc *sent)
{
    const struct comm_state *cstate = proxy->cstate;
    const int *host_of = cstate->layout.host_of;
    const struct op_desc desc = {.count = sent->words[WORD_COUNT], .call = sent->words[WORD_CALL]};
    const bool sends_to_all = desc.count > 0 && op_desc_kind(&desc) != KIND_DISPATCH &&
                              hierarchical_serves(&desc, &cstate->layout) &&
                              !op_desc_has(&desc, OP_TO_ROOT) &&
                              (!op_desc_has(&desc, OP_FROM_ROOT) ||
                               host_of[op_desc_root(&desc)] == host_of[cstate->rank]);
    proxy->descs.slots_due = sends_to_all ? clock_after(loop_now(cstate->loop), WAIT_FOR_SLOTS) : 0;
}

bool proxy_descs_send(struct proxy *proxy, bool is_leaving)
{
    const struct comm_state *cstate = proxy->cstate;
    const struct proxy_header *header = header_of(proxy);
    const bool is_alone = cstate->geometry.fifo_ranks == 1;
    struct proxy_descs *descs = &proxy->descs;
    struct proxy_desc desc;
    bool any = false;
    for (; take_next(header->entered, &descs->last_entered, &desc); any = true) {
        descs->entered[desc.round % 2] = desc;
        descs->due = clock_after(loop_now(cstate->loop), SEND_TO_ALL_AFTER);
        if (is_alone) {
            send_to_all(proxy);
            expect_slots(proxy, &desc);
        }
    }
    for (; !is_alone && take_next(header->agreed, &descs->last_agreed, &desc); any = true) {
        send_desc(proxy, &desc, true);
        expect_slots(proxy, &desc);
    }
    if (descs->due && (is_leaving || loop_now(cstate->loop) >= descs->due))
        send_to_all(proxy);
    return any;
}

static void store_desc(struct proxy *proxy, int rank, const struct proxy_desc *desc)
{
    struct op_desc_box *box = &header_of(proxy)->incoming[desc->round % 2][rank];
    const uint64_t stamp = (uint64_t)desc->round << 32;
    if (!is_after(desc->round, round_in(&box->words[0].low)))
        return;
    for (size_t i = 0; i < COUNT_OF(desc->words); i++) {
        __atomic_store_n(&box->words[i].low, stamp | (uint32_t)desc->words[i], __ATOMIC_RELEASE);
        __atomic_store_n(&box->words[i].high, stamp | desc->words[i] >> 32, __ATOMIC_RELEASE);
    }
}

/* The scale of a host's descriptor is the sender's alone, but no other host's kernel uses it. */
bool proxy_descs_on_frame(struct proxy *proxy, int peer, struct reader *head)
{
    const struct layout *layout = &proxy->cstate->layout;
    const int host = layout->host_of[peer];
    const bool is_for_host = read_u8(head);
    struct proxy_desc desc = {.round = read_u32(head)};
    for (size_t i = 0; i < COUNT_OF(desc.words); i++)
        desc.words[i] = read_u64(head);
    if (head->broken)
        return false;
    store_desc(proxy, peer, &desc);
    for (int i = 0; is_for_host && i < layout_local_size(layout, host); i++)
        store_desc(proxy, layout_rank(layout, host, i), &desc);
    return true;
}
