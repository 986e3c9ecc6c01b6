/* Posting a link's work, and taking its completions. A control message's head is its kind, with
 * FOLLOWS_PUT, the credits and the bytes of the ring that it gives back, and its count of bytes. */
#include "net/rdma/state.h"

#include <errno.h>

enum {
    FOLLOWS_PUT = 0x80 /* it is the first of the stream since a put */
};

uint64_t work_id(const struct rdma_link *link, size_t slot, enum work_kind kind)
{
    return (uint64_t)link->peer << 16 | slot << 8 | kind;
}

bool work_post_receive(struct rdma_link *link, size_t slot)
{
    struct ibv_sge part = {(uintptr_t)(link->slots_in + slot * SLOT_BYTES), SLOT_BYTES,
                           link->own_region->lkey};
    struct ibv_recv_wr *refused,
        work = {.wr_id = work_id(link, slot, WORK_RECEIVE), .sg_list = &part, .num_sge = 1};
    errno = ibv_post_recv(link->pair, &work, &refused);
    link->receives_posted += errno == 0;
    return errno == 0;
}

bool work_has_room(const struct rdma_link *link)
{
    return !link->broken && link->controls_posted - link->controls_completed < SLOTS;
}

char *work_next_body(const struct rdma_link *link)
{
    return link->slots_out + link->controls_posted % SLOTS * SLOT_BYTES + CONTROL_HEAD_BYTES;
}

static struct ibv_sge write_control(struct rdma_link *link, const struct control *control)
{
    struct writer writer = writer_on(work_next_body(link) - CONTROL_HEAD_BYTES, SLOT_BYTES);
    bool follows_put = link->out.has_put && control->kind <= CONTROL_PLACED;
    link->out.has_put &= !follows_put;
    write_u8(&writer, (uint8_t)(control->kind | (follows_put ? FOLLOWS_PUT : 0)));
    write_u8(&writer, (uint8_t)link->in.credits_owed);
    write_u32(&writer, (uint32_t)link->in.ring_owed);
    write_u32(&writer, (uint32_t)control->bytes);
    link->in.credits_owed = link->in.ring_owed = 0;
    if (control->kind == CONTROL_GRANT) {
        write_u64(&writer, control->window.address);
        write_u32(&writer, control->window.key);
    }
    size_t bytes = writer_size(&writer) + (control->kind == CONTROL_BYTES ? control->bytes : 0);
    return (struct ibv_sge){(uintptr_t)writer.start, (uint32_t)bytes, link->own_region->lkey};
}

void work_post_control(struct rdma_link *link, const struct control *control,
                       struct ibv_send_wr *first)
{
    size_t slot = link->controls_posted % SLOTS;
    struct ibv_sge part = write_control(link, control);
    struct ibv_send_wr *refused, work = {.wr_id = work_id(link, slot, WORK_CONTROL),
                                         .sg_list = &part,
                                         .num_sge = 1,
                                         .opcode = IBV_WR_SEND,
                                         .send_flags = IBV_SEND_SIGNALED};
    if (part.length <= link->inline_bytes)
        work.send_flags |= IBV_SEND_INLINE;
    if (control->kind == CONTROL_PLACED || control->kind == CONTROL_FILLED) {
        work.opcode = IBV_WR_SEND_WITH_INV;
        work.invalidate_rkey = control->window.key;
    }
    if (first) {
        first->wr_id = work_id(link, slot, WORK_UNSIGNALED);
        first->next = &work;
    }
    link->out.ring_marks[slot] = link->out.ring_written;
    int code = ibv_post_send(link->pair, first ? first : &work, &refused);
    if (code == 0)
        link->controls_posted++;
    else
        link_break(link, code);
}

/* Returns false for a breach of the protocol. */
static bool read_control(struct rdma_link *link, size_t slot, const struct ibv_wc *completion)
{
    struct reader reader = reader_on(link->slots_in + slot * SLOT_BYTES, completion->byte_len);
    uint8_t kind = read_u8(&reader);
    struct control control = {.kind = kind & ~FOLLOWS_PUT, .follows_put = kind & FOLLOWS_PUT};
    size_t credits = read_u8(&reader), ring_bytes = read_u32(&reader);
    control.bytes = read_u32(&reader);
    if (control.kind == CONTROL_GRANT) {
        control.window.address = read_u64(&reader);
        control.window.key = read_u32(&reader);
    }
    /* By the key, because Soft-RoCE does not set IBV_WC_WITH_INV. */
    bool shut_the_window = link->window && completion->invalidated_rkey == link->window->rkey;
    if (reader.broken || (control.kind == CONTROL_PLACED && !shut_the_window) ||
        (size_t)(reader.end - reader.at) != (control.kind == CONTROL_BYTES ? control.bytes : 0) ||
        !link_send_on_credit(link, credits, ring_bytes))
        return false;
    if (control.kind < CONTROL_GRANT || control.kind > CONTROL_FILLED)
        return link_recv_on_control(link, slot, &control);
    if (!link->broken && !work_post_receive(link, slot))
        link_break(link, errno);
    if (control.kind == CONTROL_FILLED)
        return window_on_shut(link, completion->invalidated_rkey, control.bytes > 0);
    return control.kind == CONTROL_CREDIT || link_send_on_grant(link, &control);
}

static void on_failure(struct rdma_link *link, enum ibv_wc_status status)
{
    if (!link->broken)
        log_write(LOG_INFO, "RDMA from rank %d to rank %d failed: %s", link->nic->rank, link->peer,
                  verbs.wc_status_str(status));
    int failure = status == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : EIO;
    link_break(link, status == IBV_WC_LOC_PROT_ERR ? EFAULT : failure);
}

void work_on_completion(struct rdma_nic *nic, const struct ibv_wc *completion)
{
    struct rdma_link *link = &nic->links[completion->wr_id >> 16];
    size_t slot = (uint8_t)(completion->wr_id >> 8);
    enum work_kind kind = (uint8_t)completion->wr_id;
    if (link->state == LINK_UNUSED ||
        (kind != WORK_FLUSH && completion->qp_num != link->endpoint.queue_pair))
        return;
    link->receives_posted -= kind == WORK_RECEIVE;
    link->controls_completed += kind == WORK_CONTROL;
    link->puts_posted -= kind == WORK_PUT;
    link->windows.writes_posted -= kind == WORK_WINDOW_WRITE;
    link->windows.bindings_posted -= kind == WORK_WINDOW_BINDING;
    if (kind == WORK_CHAIN)
        access_on_completion(link);
    link_activate(link);

    if (completion->status != IBV_WC_SUCCESS) {
        link->in.flush_failed |= kind == WORK_FLUSH;
        on_failure(link, completion->status);
    } else if (kind == WORK_FLUSH) {
        link->in.flushes_done++;
    } else if (kind == WORK_CONTROL) {
        link->out.controls_delivered++;
        link->out.ring_delivered = link->out.ring_marks[slot];
    } else if (kind == WORK_RECEIVE && link->failure != EPROTO &&
               !read_control(link, slot, completion)) {
        link_break(link, EPROTO);
        link->failure = EPROTO; /* even if it was broken already: nothing more is read */
    }
}
