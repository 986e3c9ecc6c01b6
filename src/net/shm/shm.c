/* The shared-memory transport: two rings in one segment. A Unix socket carries the segment and each
 * side's doorbell and death mutex, and afterwards only further shared memory and the peer's
 * hang-up. Bytes move with no system call, unless the other side's loop sleeps. */
#include "base/death_mutex.h"
#include "base/descriptor.h"
#include "base/wait.h"
#include "net/acceptor.h"
#include "net/frame.h"
#include "net/shm/fd_message.h"
#include "net/shm/ring.h"

#include <errno.h>
#include <poll.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

/* Of one turn's writing: less than a ring, and no more than a turn reads of the peer's. */
#define WRITE_LIMIT (32 * KIB)

/* A death mutex wakes nobody, so a sleeping loop looks at it this often: soon enough to report a
 * death within 100 ms, and no sooner, since in a virtual machine each waking costs 50 to 200 us. */
#define DEATH_MUTEX_INTERVAL (60 * MILLISECOND)

enum side {
    CALLER,
    ANSWERER
};

/* What a side's loop is to be woken for. */
enum wakes_for {
    WAKES_FOR_NOTHING, /* it is awake, or has been rung */
    WAKES_UNLESS_QUIET,
    WAKES_FOR_ALL
};

struct notice {
    _Atomic uint32_t bytes;
    uint8_t data[NOTICES_BYTES];
};

struct segment {
    uint64_t nonce; /* also sent on the socket: reading it here proves that the memory is shared */
    struct notice notices[2]; /* by their writer's side */
    struct {
        alignas(CACHE_LINE) _Atomic uint32_t wakes_for;
        struct ring outward;
    } sides[2];
};

struct shm_link {
    struct link link;
    struct loop_socket socket;
    struct loop_poller poller;
    enum side side;
    struct shared_mem region, death_mutex;
    struct segment *segment; /* NULL until the greetings are over */
    bool armed;
    bool busy_polled; /* see transport.h */
    struct ring_writer out;
    struct ring_reader in;
    bool gone;
    int gone_code; /* an errno, or 0 for a plain end */

    /* The transfers in progress. */
    struct iovec *parts;
    size_t part_count;
    struct iovec buffer;
    bool send_interrupted, receive_interrupted;
};

static struct shm_link *shm_of(struct link *link)
{
    return container_of(link, struct shm_link, link);
}

/* ---- Moving bytes ---- */

static void wake_peer(const struct shm_link *shm, bool quietly)
{
    _Atomic uint32_t *wakes_for = &shm->segment->sides[!shm->side].wakes_for;
    if (atomic_load(wakes_for) >= (quietly ? WAKES_FOR_ALL : WAKES_UNLESS_QUIET) &&
        atomic_exchange(wakes_for, WAKES_FOR_NOTHING) != WAKES_FOR_NOTHING)
        eventfd_ring(shm->link.doorbell);
}

static bool can_send(struct shm_link *shm)
{
    return shm->parts && (shm->gone || shm->send_interrupted ||
                          (shm->segment && ring_has_room(&shm->out, WRITE_LIMIT)));
}

static enum ring_content incoming(const struct shm_link *shm)
{
    return shm->segment ? ring_peek(&shm->in) : RING_EMPTY;
}

static bool can_receive(const struct shm_link *shm)
{
    return shm->buffer.iov_base &&
           (shm->gone || shm->receive_interrupted || incoming(shm) != RING_EMPTY);
}

static long write_ring(struct shm_link *shm)
{
    if (shm->gone)
        return -EPIPE;
    size_t moved = ring_write(&shm->out, shm->parts, shm->part_count, WRITE_LIMIT, shm->link.quiet);
    wake_peer(shm, shm->link.quiet);
    return (long)moved;
}

/* What the peer wrote before it went is still delivered. */
static long read_ring(struct shm_link *shm)
{
    if (incoming(shm) == RING_EMPTY)
        return -shm->gone_code;
    bool made_room = false;
    size_t moved = ring_read(&shm->in, shm->buffer.iov_base, shm->buffer.iov_len, &made_room);
    if (made_room)
        wake_peer(shm, true);
    return (long)moved;
}

static void send_some(struct shm_link *shm)
{
    long result = shm->send_interrupted ? -ECANCELED : write_ring(shm);
    shm->parts = NULL;
    shm->send_interrupted = false;
    shm->link.handler->sent(shm->link.owner, result);
}

static void receive_some(struct shm_link *shm)
{
    long result = shm->receive_interrupted ? -ECANCELED : read_ring(shm);
    shm->receive_interrupted = false;
    shm->buffer.iov_base = NULL;
    shm->link.handler->received(shm->link.owner, result);
}

static _Atomic uint32_t *our_wakes_for(const struct shm_link *shm)
{
    return &shm->segment->sides[shm->side].wakes_for;
}

static bool shm_poll(struct loop_poller *poller)
{
    struct shm_link *shm = container_of(poller, struct shm_link, poller);
    bool busy = false;
    if (shm->armed) {
        shm->armed = false;
        atomic_store(our_wakes_for(shm), WAKES_FOR_NOTHING);
    }
    shm->gone |= shm->death_mutex.base && death_mutex_owner_died(&shm->death_mutex);
    if (can_send(shm)) {
        send_some(shm);
        busy = true;
    }
    if (can_receive(shm)) {
        receive_some(shm);
        busy = true;
    }
    return busy;
}

static uint64_t shm_arm(struct loop_poller *poller)
{
    struct shm_link *shm = container_of(poller, struct shm_link, poller);
    if (shm->segment) {
        shm->armed = true;
        atomic_store(our_wakes_for(shm),
                     shm->busy_polled && !shm->parts && !loop_expects_messages(shm->socket.loop)
                         ? WAKES_UNLESS_QUIET
                         : WAKES_FOR_ALL);
    }
    if (can_send(shm) || can_receive(shm))
        return 0;
    if (shm->segment && shm->parts) /* the credit of several communicators can fill a ring */
        wake_peer(shm, false);
    return shm->death_mutex.base ? DEATH_MUTEX_INTERVAL : NEVER;
}

static void shm_send(struct link *link, struct iovec *parts, size_t count)
{
    shm_of(link)->parts = parts;
    shm_of(link)->part_count = count;
}

static bool shm_try_send(struct link *link, const struct iovec parts[2], bool quiet)
{
    struct shm_link *shm = shm_of(link);
    size_t bytes = parts[0].iov_len + parts[1].iov_len;
    if (!shm->segment || shm->gone || !ring_has_room(&shm->out, bytes))
        return false;
    ring_write(&shm->out, parts, 2, bytes, quiet);
    wake_peer(shm, quiet);
    return true;
}

static void shm_receive(struct link *link, void *buffer, size_t bytes)
{
    shm_of(link)->buffer = (struct iovec){buffer, bytes};
}

static void shm_interrupt(struct link *link, bool is_send)
{
    *(is_send ? &shm_of(link)->send_interrupted : &shm_of(link)->receive_interrupted) = true;
}

/* ---- A thread that has borrowed the loop ---- */

/* Unless the peer has rung meanwhile: then the loop is about to arm again. */
static void change_wakes_for(const struct shm_link *shm, uint32_t from, uint32_t to)
{
    if (atomic_load(our_wakes_for(shm)) == from)
        atomic_compare_exchange_strong(our_wakes_for(shm), &from, to);
}

static void end_busy_polling(struct shm_link *shm)
{
    shm->busy_polled = false;
    change_wakes_for(shm, WAKES_UNLESS_QUIET, WAKES_FOR_ALL);
    if (can_send(shm) || can_receive(shm))
        loop_wake(shm->socket.loop);
}

static void shm_leave(struct link *link)
{
    struct shm_link *shm = shm_of(link);
    if (shm->parts || loop_expects_messages(shm->socket.loop))
        end_busy_polling(shm);
}

static bool send_quiet(struct shm_link *shm)
{
    if (!shm->link.quiet || !can_send(shm))
        return false;
    send_some(shm);
    return true;
}

/* Whoever wrote other bytes has rung for the loop. */
static bool receive_quiet(struct shm_link *shm)
{
    if (!shm->buffer.iov_base || incoming(shm) != RING_QUIET)
        return false;
    receive_some(shm);
    return true;
}

static bool shm_busy_poll(struct link *link)
{
    struct shm_link *shm = shm_of(link);
    if (shm->gone || (shm->parts && !link->quiet)) {
        end_busy_polling(shm);
        return false;
    }
    shm->busy_polled = true;
    change_wakes_for(shm, WAKES_FOR_ALL, WAKES_UNLESS_QUIET);
    bool sent = send_quiet(shm);
    if (!receive_quiet(shm))
        return sent;
    send_quiet(shm); /* the answer, if there is one */
    return true;
}

/* ---- Connecting: each side greets with its doorbell, the segment and its death mutex ---- */

static void on_hangup(struct loop_socket *socket, long result)
{
    struct shm_link *shm = container_of(socket, struct shm_link, socket);
    shm->gone = true;
    shm->gone_code = (int)-result;
}

static int greet(struct shm_link *shm)
{
    const struct segment *segment = shm->region.base;
    const struct loop *loop = shm->socket.loop;
    int code = fd_message_send(
        shm->socket.fd,
        &(struct fd_message){.words = {segment->nonce},
                             .fds = {loop_doorbell(loop), shm->region.fd, loop_death_mutex(loop)}});
    descriptor_close(&shm->region.fd);
    return code;
}

static int take_greeting(struct shm_link *shm)
{
    struct fd_message fd_message;
    int code = fd_message_receive(shm->socket.fd, &fd_message);
    if (code != 0)
        return code;
    shm->link.doorbell = fd_message.fds[0];
    shm->region.fd = fd_message.fds[1];
    shm->region.bytes = sizeof(struct segment);

    struct error error;
    if ((fd_message.fds[2] >= 0 &&
         death_mutex_import(&shm->death_mutex, fd_message.fds[2], &error) != GYRE_OK) ||
        (shm->side == ANSWERER &&
         shared_mem_map(&shm->region, sizeof(struct segment), &error) != GYRE_OK))
        return error.status == GYRE_ERR_MISMATCH ? EPROTO : errno;
    const struct segment *segment = shm->region.base;
    if (segment->nonce != fd_message.words[0] || shm->link.doorbell < 0)
        return EPROTO;
    if (shm->side == ANSWERER)
        return greet(shm);
    descriptor_close(&shm->region.fd);
    return 0;
}

static void on_greeting(struct loop_socket *socket, long result)
{
    struct shm_link *shm = container_of(socket, struct shm_link, socket);
    if (result == 0)
        result = -take_greeting(shm);
    if (result < 0) {
        on_hangup(socket, result);
        return;
    }
    struct ucred peer = {0};
    getsockopt(socket->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    shm->link.process = peer.pid;
    shm->segment = shm->region.base;
    shm->out.ring = &shm->segment->sides[shm->side].outward;
    shm->in.ring = &shm->segment->sides[!shm->side].outward;
    loop_await(socket, POLLRDHUP, on_hangup);
}

static struct link *wrap(struct loop *loop, int fd)
{
    struct shm_link *shm = malloc(sizeof *shm);
    if (!shm) {
        descriptor_close(&fd);
        return NULL;
    }
    *shm = (struct shm_link){.link = {.transport = &shm_transport, .doorbell = -1},
                             .poller = {.poll = shm_poll, .arm = shm_arm},
                             .side = ANSWERER,
                             .region = SHARED_MEM_NONE,
                             .death_mutex = SHARED_MEM_NONE};
    loop_socket_open(loop, &shm->socket, fd);
    loop_await(&shm->socket, POLLIN, on_greeting);
    loop_add_poller(loop, &shm->poller);
    return &shm->link;
}

static gyre_status shm_listen(struct loop *loop, const struct address *address,
                              struct listener **listener, struct error *error)
{
    gyre_status status = acceptor_open(loop, address, SOCK_SEQPACKET, wrap, listener, error);
    return status == GYRE_OK ? GYRE_OK : error_classify(error, REFUSAL_SHM_LISTEN);
}

static gyre_status shm_connect(struct loop *loop, const struct address *address, struct link **made,
                               struct error *error)
{
    struct shared_mem region;
    if (shared_mem_create(&region, sizeof(struct segment), error) != GYRE_OK)
        return error->status;
    randombytes_buf(&((struct segment *)region.base)->nonce, sizeof(uint64_t));

    struct link *link = NULL;
    int fd = descriptor_open(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0 || connect(fd, &address->any, address_length(address)) < 0) {
        int code = errno;
        error_system(error, code, "cannot connect to %s", address_describe(address).text);
        error_classify(error, REFUSAL_SHM_CONNECT);
        if (fd >= 0 && code != ENOMEM && code != ENOBUFS)
            error->status = GYRE_ERR_PEER_LOST;
        descriptor_close(&fd);
    } else if (!(link = wrap(loop, fd))) {
        error_no_memory(error);
    }
    if (!link) {
        shared_mem_close(&region);
        return error->status;
    }

    struct shm_link *shm = shm_of(link);
    shm->side = CALLER;
    shm->region = region;
    int code = greet(shm);
    if (code != 0)
        on_hangup(&shm->socket, -code);
    *made = link;
    return GYRE_OK;
}

/* ---- Passing memory, and closing ---- */

static gyre_status shm_export(struct link *link, const struct shared_mem *region,
                              struct error *error)
{
    struct fd_message fd_message = {.words = {region->memory, region->bytes, region->serial},
                                    .fds = {region->fd, -1, -1}};
    int code = fd_message_send(shm_of(link)->socket.fd, &fd_message);
    return code == 0 ? GYRE_OK : error_system(error, code, "cannot pass a region to a peer");
}

static gyre_status shm_import(struct link *link, struct shared_mem *region, struct error *error)
{
    struct fd_message fd_message;
    int code = fd_message_receive(shm_of(link)->socket.fd, &fd_message);
    if (code != 0)
        return error_system(error, code, "cannot take a region from a peer");
    descriptor_close(&fd_message.fds[1]);
    descriptor_close(&fd_message.fds[2]);
    *region = (struct shared_mem){(gyre_memory)fd_message.words[0], fd_message.fds[0], NULL,
                                  fd_message.words[1], fd_message.words[2]};
    return GYRE_OK;
}

static bool shm_get(struct link *link, void *to, uint64_t address, size_t bytes)
{
    if (process_read(link->process, to, address, bytes))
        return true;
    link->process = 0;
    return false;
}

static void shm_send_notice(struct link *link, size_t offset, const void *data, size_t bytes)
{
    const struct shm_link *shm = shm_of(link);
    if (!shm->segment)
        return;
    struct notice *notice = &shm->segment->notices[shm->side];
    atomic_store(&notice->bytes, (uint32_t)offset); /* in case this process dies meanwhile */
    memcpy(notice->data + offset, data, bytes);
    atomic_store(&notice->bytes, (uint32_t)(offset + bytes));
}

static size_t shm_find_notices(struct link *link, const void **data)
{
    const struct shm_link *shm = shm_of(link);
    if (!shm->segment)
        return 0;
    const struct notice *notice = &shm->segment->notices[!shm->side];
    *data = notice->data;
    return least(atomic_load(&notice->bytes), sizeof notice->data);
}

static void on_closed(struct loop_socket *socket)
{
    struct shm_link *shm = container_of(socket, struct shm_link, socket);
    shm->link.handler->closed(shm->link.owner);
    descriptor_close(&shm->link.doorbell);
    shared_mem_close(&shm->region);
    shared_mem_close(&shm->death_mutex);
    free(shm);
}

static void shm_close(struct link *link)
{
    struct shm_link *shm = shm_of(link);
    shm->parts = NULL;
    shm->buffer.iov_base = NULL;
    loop_remove_poller(shm->socket.loop, &shm->poller);
    loop_socket_close(&shm->socket, on_closed);
}

const struct transport shm_transport = {
    .name = "shm",
    .listen = shm_listen,
    .unlisten = acceptor_close,
    .connect = shm_connect,
    .send = shm_send,
    .try_send = shm_try_send,
    .receive = shm_receive,
    .interrupt = shm_interrupt,
    .export_memory = shm_export,
    .import_memory = shm_import,
    .get = shm_get,
    .busy_poll = shm_busy_poll,
    .leave = shm_leave,
    .send_notice = shm_send_notice,
    .find_notices = shm_find_notices,
    .close = shm_close,
};
