/* The link from a rank to itself: what it sends, it receives. So a message to oneself needs no
 * special case above. */
#include "net/transport.h"

#include <stdlib.h>
#include <string.h>

#define BYTES_A_TURN (512 * KIB)

struct self_link {
    struct link link;
    struct loop *loop;
    struct loop_poller poller;
    struct loop_task closing;
    bool closed;
    struct iovec *parts;
    size_t part_count;
    struct iovec buffer;
};

static struct self_link *self_of(struct link *link)
{
    return container_of(link, struct self_link, link);
}

static bool self_poll(struct loop_poller *poller)
{
    struct self_link *self = container_of(poller, struct self_link, poller);
    if (!self->parts || !self->buffer.iov_base)
        return false;
    size_t room = least(self->buffer.iov_len, BYTES_A_TURN), moved = 0;
    for (size_t i = 0; i < self->part_count && moved < room; i++) {
        size_t bytes = least(self->parts[i].iov_len, room - moved);
        memcpy((char *)self->buffer.iov_base + moved, self->parts[i].iov_base, bytes);
        moved += bytes;
    }
    self->parts = NULL;
    self->buffer.iov_base = NULL;
    self->link.handler->sent(self->link.owner, (long)moved);
    if (!self->closed)
        self->link.handler->received(self->link.owner, (long)moved);
    return true;
}

static uint64_t self_arm(struct loop_poller *poller)
{
    const struct self_link *self = container_of(poller, struct self_link, poller);
    return self->parts && self->buffer.iov_base ? 0 : NEVER;
}

static bool self_is_idle(struct loop_poller *poller)
{
    return !container_of(poller, struct self_link, poller)->parts;
}

struct link *self_link_open(struct loop *loop)
{
    struct self_link *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self =
        (struct self_link){.link = {.transport = &self_transport, .doorbell = -1},
                           .loop = loop,
                           .poller = {.poll = self_poll, .arm = self_arm, .is_idle = self_is_idle}};
    loop_add_poller(loop, &self->poller);
    return &self->link;
}

static void self_send(struct link *link, struct iovec *parts, size_t count)
{
    self_of(link)->parts = parts;
    self_of(link)->part_count = count;
    loop_unpark(self_of(link)->loop, &self_of(link)->poller);
    loop_wake(self_of(link)->loop); /* in case it is borrowed */
}

static void self_receive(struct link *link, void *buffer, size_t bytes)
{
    self_of(link)->buffer = (struct iovec){buffer, bytes};
}

static void on_closed(struct loop_task *task)
{
    struct self_link *self = container_of(task, struct self_link, closing);
    self->link.handler->closed(self->link.owner);
    free(self);
}

static void self_close(struct link *link)
{
    struct self_link *self = self_of(link);
    self->closed = true;
    loop_remove_poller(self->loop, &self->poller);
    loop_post(self->loop, &self->closing, on_closed);
}

const struct transport self_transport = {
    .name = "self",
    .send = self_send,
    .receive = self_receive,
    .close = self_close,
};
