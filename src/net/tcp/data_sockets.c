#include "base/fork.h"
#include "net/tcp/link.h"

#include <assert.h>
#include <netinet/tcp.h>
#include <string.h>

/* Moving this much takes about as long as the handshakes do. */
#define BYTES_BEFORE_STRIPING (8 * MIB)
#define DIAL_TIMEOUT (30 * SECOND)

enum {
    /* A data socket has no heartbeats between its stripes, and firewalls forget an idle flow. */
    KEEPALIVE_SECONDS = 60,
    KEEPALIVE_PROBES = 127 /* the most, so that the liveness period decides who is dead */
};

static_assert((int)NONCE_BYTES == (int)ENDPOINT_NAME_BYTES, "a nonce names the endpoint");

struct data_sockets {
    struct tcp_link *tcp;
    bool is_counted; /* in `striped_links` */
    size_t count;

    /* The answering side's. */
    struct endpoint endpoint;
    struct list node; /* in `offers`, until the first call */

    /* The calling side's. It dials one socket at a time. */
    struct dial dial;
    uint64_t large_bytes;

    struct stripes stripes;
};

static RESET_AT_FORK size_t striped_links;
static RESET_AT_FORK struct list offers = {&offers, &offers};

static struct data_sockets *prepare(struct link *link)
{
    if (link->transport != &tcp_transport || striped_links == MAX_STRIPED_LINKS)
        return NULL;
    struct data_sockets *sockets = calloc(1, sizeof *sockets);
    if (sockets)
        sockets->tcp = tcp_of(link);
    return tcp_of(link)->data_sockets = sockets;
}

/* A caller may rely on a socket once it is welcomed, so at the limit the other offers go first. */
static void count_link(struct data_sockets *sockets)
{
    list_remove(&sockets->node);
    sockets->is_counted = true;
    if (++striped_links < MAX_STRIPED_LINKS)
        return;
    for (struct data_sockets *other; (other = list_take(&offers, struct data_sockets, node));)
        endpoint_close(&other->endpoint);
}

static void keep_alive(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){KEEPALIVE_PROBES}, sizeof(int));
}

/* Takes the socket from a wire that has read the handshake's last frame, and nothing beyond it. */
static void adopt(struct data_sockets *sockets, struct wire *wire)
{
    static const struct wire_handler unowned = {0};
    struct tcp_link *tcp = sockets->tcp, *added = tcp_of(wire_link(wire));
    added->parent = tcp;
    tcp->open_sockets++;
    wire_hand_over(wire, &unowned, NULL);
    wire_close(wire);
    keep_alive(added->socket.fd);
    sockets->stripes.sockets[sockets->count++] = &added->socket;
    if (sockets->count < DATA_SOCKETS)
        return;
    stripes_init(&sockets->stripes, tcp);
    tcp->stripes = &sockets->stripes;
}

void data_sockets_close(struct tcp_link *tcp)
{
    struct data_sockets *sockets = tcp->data_sockets;
    if (!sockets)
        return;
    list_remove(&sockets->node);
    endpoint_close(&sockets->endpoint);
    dial_cancel(&sockets->dial, NULL);
    stripes_stop(&sockets->stripes);
    while (sockets->count > 0)
        tcp_close_socket(sockets->stripes.sockets[--sockets->count]);
    striped_links -= sockets->is_counted;
    sockets->is_counted = false;
}

/* ---- Answering ---- */

static void on_admitted(struct endpoint *endpoint, struct wire *wire, int index, const char *note,
                        enum refusal refusal)
{
    (void)note, (void)refusal;
    struct data_sockets *sockets = endpoint->owner;
    if ((size_t)index != sockets->count) {
        wire_close(wire);
        return;
    }
    if (!sockets->is_counted)
        count_link(sockets);
    adopt(sockets, wire);
    if (sockets->count == DATA_SOCKETS)
        endpoint_close(endpoint);
}

static void ignore_trouble(struct endpoint *endpoint, const struct error *error)
{
    (void)endpoint, (void)error;
}

void data_sockets_offer(struct link *link, struct net *net, const struct endpoint *endpoint,
                        const struct transcript *transcript)
{
    struct data_sockets *sockets = prepare(link);
    if (!sockets)
        return;
    sockets->endpoint = (struct endpoint){.credentials = endpoint->credentials,
                                          .admit = on_admitted,
                                          .trouble = ignore_trouble,
                                          .owner = sockets};
    memcpy(sockets->endpoint.credentials.endpoint, transcript->server_nonce, NONCE_BYTES);
    if (endpoint_open(&sockets->endpoint, net, &tcp_transport, &endpoint->address,
                      &(struct error){0}) == GYRE_OK)
        list_append(&offers, &sockets->node);
}

/* ---- Calling ---- */

static void give_up(struct data_sockets *sockets, const struct error *error)
{
    log_write(LOG_INFO, "the connection to %s keeps to one socket: %s",
              address_describe(&sockets->dial.address).text, error->text);
    data_sockets_close(sockets->tcp);
}

static void dial_next(struct data_sockets *sockets)
{
    struct dial *dial = &sockets->dial;
    struct error error;
    dial->rank = (int)sockets->count;
    if (dial_start(dial, sockets->tcp->socket.loop, &tcp_transport, &dial->address, DIAL_TIMEOUT,
                   &error) != GYRE_OK)
        give_up(sockets, &error);
}

static void on_answer(struct dial *dial, struct wire *wire, const struct error *error)
{
    struct data_sockets *sockets = container_of(dial, struct data_sockets, dial);
    if (!wire) {
        give_up(sockets, error);
        return;
    }
    adopt(sockets, wire);
    if (sockets->count < DATA_SOCKETS) {
        dial_next(sockets);
        return;
    }
    log_write(LOG_INFO, "the connection to %s is striped over %d sockets",
              address_describe(&dial->address).text, DATA_SOCKETS);
    sockets->stripes.may_send = true;
    stripes_begin_sending(&sockets->stripes);
}

void data_sockets_allow(struct link *link, const struct dial *dial)
{
    struct data_sockets *sockets = prepare(link);
    if (!sockets)
        return;
    sockets->dial = (struct dial){
        .credentials = dial->credentials, .done = on_answer, .address = dial->address};
    memcpy(sockets->dial.credentials.endpoint, dial->transcript.server_nonce, NONCE_BYTES);
}

void data_sockets_count(struct tcp_link *tcp, size_t bytes)
{
    struct data_sockets *sockets = tcp->data_sockets;
    if (!sockets || !sockets->dial.done || sockets->large_bytes >= BYTES_BEFORE_STRIPING ||
        striped_links == MAX_STRIPED_LINKS)
        return;
    sockets->large_bytes += bytes;
    if (sockets->large_bytes < BYTES_BEFORE_STRIPING)
        return;
    count_link(sockets);
    dial_next(sockets);
}
