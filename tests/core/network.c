#include "network.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_LATENCY (200 * MICROSECOND)
#define LONGEST_DETOUR (3 * MILLISECOND)
#define LONGEST_REPORT (50 * MICROSECOND)

/* The bytes on their way to one end: taken <= arrived <= written. */
struct stream {
    char *ring;
    uint64_t taken, arrived, written;
    bool ending, ended; /* the writer has closed; the reader knows */
    int code;           /* the errno with which it ends, or 0 */
    struct event arrival;
};

struct transfer {
    struct iovec *parts; /* NULL unless it is waiting */
    size_t count;
    long result;
    struct event report;
};

struct end {
    struct link link;
    struct connection *connection;
    struct process *process; /* NULL for an answerer that was never found */
    struct end *other;
    struct port *port; /* at which it waits to be accepted */
    struct stream inward;
    struct transfer send, receive;
    struct iovec buffer;
    bool shut, released;
    struct event work, news;
};

struct connection {
    struct list node;
    struct end caller, answerer;
    struct address destination;
    struct event knock;
    uint64_t began;
    bool knocking; /* it has yet to reach its destination */
};

struct port {
    struct tree_node node;
    unsigned waiting; /* connections that it has yet to accept */
    struct listener listener;
    struct process *process;
};

static struct end *end_of(struct link *link)
{
    return container_of(link, struct end, link);
}

/* The caller's process stands in where the other is unknown. */
static struct process *process_of(const struct end *end)
{
    return end->process ? end->process : end->connection->caller.process;
}

static uint64_t some_delay(const struct end *end, uint64_t longest)
{
    return dice_scale(&process_of(end)->world->dice, longest);
}

static size_t some_of(struct world *world, size_t bytes)
{
    return !world->is_steady && dice_one_in(&world->dice, 3) ? dice_scale(&world->dice, bytes)
                                                             : bytes;
}

static bool is_link_cut(const struct process *from, const struct process *to)
{
    return to->number < 32 && from->unreached >> to->number & 1;
}

static bool reaches(const struct process *from, const struct process *to)
{
    return from->sides == to->sides && !is_link_cut(from, to);
}

bool network_joins(const struct process *one, const struct process *other)
{
    return reaches(one, other) && reaches(other, one);
}

/* ---- Moving bytes ---- */

static void on_work(struct event *event);
static void on_arrival(struct event *event);

static void prod(struct end *end)
{
    if (end->send.parts || end->receive.parts)
        event_schedule(&end->work, end->process, some_delay(end, MICROSECOND), on_work);
}

static void carry_to(struct end *end)
{
    struct process *process = process_of(end);
    struct world *world = process->world;
    if (end->connection->knocking)
        return;
    uint64_t longest = dice_one_in(&world->dice, 16) ? LONGEST_DETOUR : world->latency;
    event_schedule(&end->inward.arrival, process, some_delay(end, longest), on_arrival);
}

static void reset(struct end *end, int code)
{
    struct stream *outward = &end->other->inward;
    if (outward->ended)
        return;
    outward->written = outward->arrived;
    outward->code = outward->code ? outward->code : code;
}

static void shut(struct end *end)
{
    end->shut = end->other->inward.ending = true;
    if (end->inward.taken < end->inward.arrived)
        reset(end, ECONNRESET);
    carry_to(end->other);
    prod(end);
}

static void on_arrival(struct event *event)
{
    struct end *end = container_of(event, struct end, inward.arrival);
    struct stream *stream = &end->inward;
    if (!reaches(process_of(end->other), process_of(end)))
        return;
    if (stream->arrived < stream->written) {
        stream->arrived += some_of(event->process->world, stream->written - stream->arrived);
        if (end->shut)
            reset(end, ECONNRESET);
    }
    if (stream->arrived < stream->written)
        carry_to(end);
    else
        stream->ended = stream->ending;
    prod(end);
}

/* Copies up to `limit` bytes between the ring, from `*place` on, and the transfer's parts. */
static long copy(struct world *world, char *ring, uint64_t *place, const struct transfer *transfer,
                 size_t limit, bool into_ring)
{
    size_t wanted = 0;
    for (size_t i = 0; i < transfer->count; i++)
        wanted += transfer->parts[i].iov_len;
    assert(wanted > 0);
    size_t total = some_of(world, least(wanted, limit)), left = total;
    for (const struct iovec *part = transfer->parts; left > 0; part++) {
        for (size_t done = 0, bytes; done < part->iov_len && left > 0; done += bytes) {
            size_t offset = *place % world->window;
            char *theirs = (char *)part->iov_base + done;
            bytes = least(least(part->iov_len - done, left), world->window - offset);
            memcpy(into_ring ? ring + offset : theirs, into_ring ? theirs : ring + offset, bytes);
            *place += bytes;
            left -= bytes;
        }
    }
    return (long)total;
}

static long try_send(struct world *world, struct end *end)
{
    struct stream *stream = &end->other->inward;
    size_t room = world->window - (stream->written - stream->taken);
    if (end->shut || end->inward.ended)
        return end->inward.code ? -end->inward.code : -EPIPE;
    if (room == 0 || !end->other->process) /* or nobody has answered yet */
        return -EAGAIN;
    carry_to(end->other);
    return copy(world, stream->ring, &stream->written, &end->send, room, true);
}

static long try_receive(struct world *world, struct end *end)
{
    struct stream *stream = &end->inward;
    if (end->shut)
        return -ECONNRESET;
    if (stream->taken == stream->arrived)
        return stream->ended ? -stream->code : -EAGAIN;
    prod(end->other);
    return copy(world, stream->ring, &stream->taken, &end->receive, stream->arrived - stream->taken,
                false);
}

static void on_sent(struct event *event)
{
    struct end *end = container_of(event, struct end, send.report);
    world_note(end->process, "sent", end->send.result);
    end->link.handler->sent(end->link.owner, end->send.result);
}

static void on_received(struct event *event)
{
    struct end *end = container_of(event, struct end, receive.report);
    world_note(end->process, "received", end->receive.result);
    end->link.handler->received(end->link.owner, end->receive.result);
}

static void conclude(struct end *end, struct transfer *transfer, long result,
                     void (*report)(struct event *))
{
    if (result == -EAGAIN)
        return;
    transfer->parts = NULL;
    transfer->result = result;
    event_schedule_on_loop(&transfer->report, end->process, some_delay(end, LONGEST_REPORT),
                           report);
}

static void on_work(struct event *event)
{
    struct end *end = container_of(event, struct end, work);
    if (end->send.parts)
        conclude(end, &end->send, try_send(end->process->world, end), on_sent);
    if (end->receive.parts)
        conclude(end, &end->receive, try_receive(end->process->world, end), on_received);
}

static void begin(struct end *end, struct transfer *transfer, struct iovec *parts, size_t count)
{
    assert(!transfer->parts && !event_is_pending(&transfer->report));
    *transfer = (struct transfer){.parts = parts, .count = count};
    prod(end);
}

static void simulated_send(struct link *link, struct iovec *parts, size_t count)
{
    end_of(link)->process->sends++;
    begin(end_of(link), &end_of(link)->send, parts, count);
}

static void simulated_receive(struct link *link, void *buffer, size_t bytes)
{
    struct end *end = end_of(link);
    end->buffer = (struct iovec){buffer, bytes};
    begin(end, &end->receive, &end->buffer, 1);
}

static void simulated_interrupt(struct link *link, bool is_send)
{
    struct end *end = end_of(link);
    struct transfer *transfer = is_send ? &end->send : &end->receive;
    if (transfer->parts)
        conclude(end, transfer, -ECANCELED, is_send ? on_sent : on_received);
}

static size_t simulated_backlog(struct link *link)
{
    const struct stream *outward = &end_of(link)->other->inward;
    return outward->written - outward->arrived;
}

/* ---- Closing ---- */

static void release(struct end *end)
{
    struct connection *connection = end->connection;
    end->released = true;
    if (!end->other->released)
        return;
    event_cancel(&connection->caller.inward.arrival);
    event_cancel(&connection->answerer.inward.arrival);
    list_remove(&connection->node);
    free(connection->caller.inward.ring);
    free(connection->answerer.inward.ring);
    free(connection);
}

static void on_closed(struct event *event)
{
    struct end *end = container_of(event, struct end, news);
    world_note(end->process, "closed", 0);
    end->process->links--;
    end->link.handler->closed(end->link.owner);
    release(end);
}

static void simulated_close(struct link *link)
{
    struct end *end = end_of(link);
    end->send.parts = end->receive.parts = NULL;
    event_cancel(&end->work);
    event_cancel(&end->send.report);
    event_cancel(&end->receive.report);
    shut(end);
    event_schedule_on_loop(&end->news, end->process, some_delay(end, LONGEST_REPORT), on_closed);
}

static void turn_away(struct end *answerer, int code)
{
    answerer->port = NULL;
    event_cancel(&answerer->news);
    reset(answerer, code);
    shut(answerer);
    release(answerer);
}

/* ---- Connecting ---- */

static void count_link(struct process *process)
{
    process->links++;
    process->most_links = (unsigned)greatest(process->most_links, process->links);
}

static void on_accepted(struct event *event)
{
    struct end *end = container_of(event, struct end, news);
    const struct listener *listener = &end->port->listener;
    end->port->waiting--;
    end->port = NULL;
    count_link(end->process);
    world_note(end->process, "accepted process", end->other->process->number);
    listener->accepted(listener->owner, &end->link, NULL);
}

static struct port *find_port(const struct world *world, const struct address *address)
{
    for (struct tree_node *node =
             tree_find(&world->ports, address->v4.sin_addr.s_addr, address_port(address));
         node; node = tree_next(node)) {
        struct port *port = container_of(node, struct port, node);
        if (!address_equal(&port->listener.address, address))
            break;
        if (!port->process->unplugged)
            return port;
    }
    return NULL;
}

static void on_knock(struct event *event)
{
    struct connection *connection = container_of(event, struct connection, knock);
    struct end *end = &connection->answerer;
    struct port *port = find_port(event->process->world, &connection->destination);
    const struct process *caller = event->process;
    int refusal = port && is_link_cut(caller, port->process) ? caller->refusal : 0;
    if (port && !refusal && !network_joins(caller, port->process))
        return;
    connection->knocking = false;
    end->port = port;
    if (!end->port || caller->unplugged || refusal) {
        turn_away(end, refusal ? refusal : ECONNREFUSED);
        return;
    }
    end->process = end->port->process;
    end->port->waiting++;
    event_schedule_on_loop(&end->news, end->process, some_delay(end, LONGEST_REPORT), on_accepted);
    carry_to(end);
    prod(&connection->caller);
}

static void init_end(struct end *end, struct connection *connection, struct end *other,
                     size_t window)
{
    *end = (struct end){.link = {.transport = &simulated_transport, .doorbell = -1},
                        .connection = connection,
                        .other = other,
                        .inward.ring = malloc(window)};
    assert(end->inward.ring);
}

static gyre_status simulated_connect(struct loop *loop, const struct address *address,
                                     struct link **link, struct error *error)
{
    struct process *process = loop->state;
    struct world *world = process->world;
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return error_no_memory(error);
    struct end *caller = &connection->caller;
    init_end(caller, connection, &connection->answerer, world->window);
    init_end(&connection->answerer, connection, caller, world->window);
    caller->process = process;
    count_link(process);
    caller->link.local = network_address(process->host, 1);
    connection->destination = *address;
    connection->began = world->now;
    connection->knocking = true;
    list_append(&world->connections, &connection->node);
    event_schedule(&connection->knock, process, some_delay(caller, world->latency), on_knock);
    world_note(process, "calls port", address_port(address));
    *link = &caller->link;
    return GYRE_OK;
}

static gyre_status simulated_listen(struct loop *loop, const struct address *address,
                                    struct listener **listener, struct error *error)
{
    struct process *process = loop->state;
    struct world *world = process->world;
    uint16_t number = address_port(address) ? address_port(address) : ++world->last_port;
    struct address own = network_address(process->host, number);
    struct address asked = address_with_port(address, number);
    if (!address_equal(&asked, &own) || find_port(world, &own))
        return error_system(error, EADDRNOTAVAIL, "cannot listen at %s",
                            address_describe(address).text);
    struct port *port = malloc(sizeof *port);
    if (!port)
        return error_no_memory(error);
    *port = (struct port){.listener.address = own, .process = process};
    tree_insert(&world->ports, &port->node, own.v4.sin_addr.s_addr, number);
    world_note(process, "listens at port", number);
    *listener = &port->listener;
    return GYRE_OK;
}

static void simulated_unlisten(struct listener *listener)
{
    struct port *port = container_of(listener, struct port, listener);
    list_for_each (connection, &port->process->world->connections, struct connection, node) {
        if (port->waiting == 0)
            break;
        if (connection->answerer.port == port) {
            port->waiting--;
            turn_away(&connection->answerer, ECONNRESET);
        }
    }
    tree_remove(&port->node);
    free(port);
}

const struct transport simulated_transport = {
    .name = "simulated",
    .listen = simulated_listen,
    .unlisten = simulated_unlisten,
    .connect = simulated_connect,
    .send = simulated_send,
    .receive = simulated_receive,
    .interrupt = simulated_interrupt,
    .backlog = simulated_backlog,
    .close = simulated_close,
};

/* ---- The whole network ---- */

void network_init(struct world *world)
{
    world->latency = dice_scale(&world->dice, LONGEST_LATENCY);
    world->window = 4 * KIB << dice_below(&world->dice, 6);
    world->last_port = 40000;
    list_init(&world->connections);
}

struct address network_address(int host, uint16_t port)
{
    struct address address = address_loopback(port);
    address.v4.sin_addr.s_addr = htonl(0xc0000201 + (uint32_t)host); /* from 192.0.2.1 on */
    return address;
}

void network_unplug(struct process *process)
{
    process->unplugged = true;
    list_for_each (connection, &process->world->connections, struct connection, node) {
        if (connection->caller.process == process)
            shut(&connection->caller);
        if (connection->answerer.process == process)
            shut(&connection->answerer);
    }
}

static void resend_to(struct end *end)
{
    const struct stream *stream = &end->inward;
    if (stream->arrived < stream->written || stream->ended != stream->ending)
        event_schedule(&end->inward.arrival, process_of(end), some_delay(end, LONGEST_RESEND),
                       on_arrival);
}

static uint64_t time_to_knock_again(const struct world *world, const struct connection *connection)
{
    if (!world->syn_timeout || connection->caller.shut)
        return some_delay(&connection->caller, LONGEST_RESEND);
    uint64_t due = connection->began;
    for (uint64_t pause = world->syn_timeout; due <= world->now; pause *= 2)
        due += pause;
    return due - world->now;
}

void network_resend(struct world *world)
{
    list_for_each (connection, &world->connections, struct connection, node) {
        struct end *caller = &connection->caller;
        if (connection->knocking) {
            event_schedule(&connection->knock, caller->process,
                           time_to_knock_again(world, connection), on_knock);
        } else {
            resend_to(caller);
            resend_to(&connection->answerer);
        }
    }
}

bool network_is_empty(const struct world *world)
{
    return list_empty(&world->connections) && tree_empty(&world->ports);
}
