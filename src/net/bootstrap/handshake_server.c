/* The answering side of the handshake. A pending connection costs one wire until it has proved the
 * key, and holds nobody up meanwhile. */
#include "net/bootstrap/handshake.h"

#include "net/tcp/data_sockets.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define PENDING_CONN_TIMEOUT (30 * SECOND)
#define CROWDED_TIMEOUT SECOND
#define SHORTAGE_TIMEOUT (50 * MILLISECOND)

enum {
    MAX_PENDING_CONNS = MAX_RANKS + 64,
    LEAST_CALLERS = 2 * MESH_RANKS
};

struct handshake_server {
    struct list node; /* in net->servers */
    struct net *net;
    const struct transport *transport;
    struct listener *listener;
    struct tree endpoints; /* by name */
    struct list pending;   /* oldest first */
    size_t pending_count;
    size_t silent_count; /* of them, those that have yet to say hello */
};

struct pending_conn {
    struct list node;
    struct handshake_server *server;
    struct wire *wire;
    struct loop_timer timer;
    uint64_t arrived;
    enum frame_kind expected;
    struct transcript transcript;
};

/* Frees it, and returns its wire. */
static struct wire *dismiss(struct pending_conn *conn)
{
    struct wire *wire = conn->wire;
    list_remove(&conn->node);
    conn->server->pending_count--;
    conn->server->silent_count -= conn->expected == FRAME_HELLO;
    loop_timer_stop(&conn->timer);
    free(conn);
    return wire;
}

static struct tree_key key_of(const uint8_t *name)
{
    struct tree_key key;
    _Static_assert(sizeof key == ENDPOINT_NAME_BYTES, "the name is the key");
    memcpy(&key, name, sizeof key);
    return key;
}

static struct endpoint *endpoint_of(struct tree_node *node)
{
    return tree_item(node, struct endpoint, node);
}

/* Declares `endpoint`. */
#define for_each_endpoint(server)                                                                  \
    for (struct endpoint *endpoint = endpoint_of(tree_first(&(server)->endpoints)); endpoint;      \
         endpoint = endpoint_of(tree_next(&endpoint->node)))

static struct endpoint *find_endpoint(const struct handshake_server *server, const uint8_t *name)
{
    struct tree_key key = key_of(name);
    return endpoint_of(tree_find(&server->endpoints, key.major, key.minor));
}

/* Callers must leave the application, and our own ranks, most of the descriptors. */
static size_t most_callers(void)
{
    struct rlimit descriptors = {MAX_PENDING_CONNS, MAX_PENDING_CONNS};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    return descriptors.rlim_cur / 4;
}

/* A caller that has stalled in its handshake makes room first. */
static bool is_crowded(struct handshake_server *server, const struct endpoint *endpoint)
{
    if (!endpoint || !endpoint->callers_retry ||
        server->pending_count - server->silent_count + endpoint->guests <
            greatest(most_callers(), LEAST_CALLERS))
        return false;
    list_for_each (conn, &server->pending, struct pending_conn, node) {
        if (loop_now(server->net->loop) - conn->arrived < CROWDED_TIMEOUT)
            break;
        if (conn->expected == FRAME_PROOF) {
            wire_close(dismiss(conn));
            return false;
        }
    }
    return true;
}

static bool on_hello(struct pending_conn *conn, struct reader *head)
{
    struct transcript *transcript = &conn->transcript;
    uint32_t magic = read_u32(head);
    transcript->oldest = read_u8(head);
    transcript->newest = read_u8(head);
    read_bytes(head, transcript->endpoint, ENDPOINT_NAME_BYTES);
    read_bytes(head, transcript->caller_nonce, NONCE_BYTES);
    if (head->broken || magic != HANDSHAKE_MAGIC)
        return false;

    transcript->chosen = (uint8_t)least(transcript->newest, WIRE_VERSION);
    if (transcript->chosen < greatest(transcript->oldest, WIRE_VERSION_OLDEST)) {
        struct error refusal;
        error_set(&refusal, GYRE_ERR_MISMATCH,
                  "speaks wire versions %d to %d, and this rank %d to %d; run one release of Gyre "
                  "on all ranks",
                  WIRE_VERSION_OLDEST, WIRE_VERSION, transcript->oldest, transcript->newest);
        wire_part(dismiss(conn), &refusal);
        return true;
    }
    if (is_crowded(conn->server, find_endpoint(conn->server, transcript->endpoint))) {
        wire_close(dismiss(conn));
        return true;
    }
    randombytes_buf(transcript->server_nonce, NONCE_BYTES);
    HEAD_WRITER(challenge);
    write_u8(&challenge, transcript->chosen);
    write_bytes(&challenge, transcript->server_nonce, NONCE_BYTES);
    wire_post(conn->wire, FRAME_CHALLENGE, &challenge);
    conn->expected = FRAME_PROOF;
    conn->server->silent_count--;
    return true;
}

static bool is_one_job(const struct job_tag *a, const struct job_tag *b)
{
    bool is_invited = (a->grows || b->grows) && (!a->seed || !b->seed);
    return (a->seed == b->seed || is_invited) &&
           (a->launch == b->launch || !a->launch || !b->launch);
}

/* The job comes before the key, as another job's key is no mistake. */
static gyre_status judge(struct wire *wire, const struct endpoint *endpoint, bool has_key,
                         const struct job_tag *job, struct error *refusal)
{
    if (!is_one_job(&endpoint->job, job))
        return error_set(refusal, GYRE_ERR_CLOSED,
                         "belongs to another job; give each job an address of its own");
    if (!has_key)
        return error_set(refusal, GYRE_ERR_DENIED,
                         "refused this rank's key; all ranks need the same GYRE_KEY");
    return handshake_check_user(wire, &endpoint->credentials, &endpoint->job, refusal);
}

struct proof {
    int rank;
    char note[ERROR_TEXT_BYTES];
    enum refusal code;
    uint64_t name; /* on shared links */
};

/* Welcomes the caller, or fails. `endpoint` may be NULL. */
static gyre_status check_proof(struct wire *wire, struct endpoint *endpoint,
                               struct transcript *transcript, struct reader *head,
                               struct proof *proof, struct error *refusal)
{
    if (!endpoint)
        return error_set(refusal, GYRE_ERR_CLOSED, "is not forming a communicator of this name");
    bool has_key = handshake_check_mac(head, transcript, FRAME_PROOF, endpoint->credentials.key);
    struct job_tag job;
    proof->rank = (int)read_u32(head);
    read_text(head, proof->note, sizeof proof->note);
    proof->code = read_refusal(head);
    job.launch = read_u64(head);
    job.seed = read_u64(head);
    job.grows = read_u8(head) != 0;
    proof->name = read_u64(head);
    if (head->broken)
        return error_set(refusal, GYRE_ERR_PEER_LOST, "could not read this rank's proof");
    if (judge(wire, endpoint, has_key, &job, refusal) != GYRE_OK ||
        (endpoint->screen && endpoint->screen(endpoint, proof->rank, refusal) != GYRE_OK))
        return refusal->status;

    HEAD_WRITER(welcome);
    handshake_write_mac(&welcome, transcript, FRAME_WELCOME, endpoint->credentials.key);
    wire_post(wire, FRAME_WELCOME, &welcome);
    return GYRE_OK;
}

static void refuse(struct wire *wire, struct endpoint *endpoint, const struct error *refusal)
{
    if (!error_is_shortage(refusal)) {
        wire_part(wire, refusal);
        return;
    }
    wire_close(wire);
    endpoint->trouble(endpoint, refusal);
}

static bool on_proof(struct pending_conn *conn, struct reader *head)
{
    struct transcript *transcript = &conn->transcript;
    struct endpoint *endpoint = find_endpoint(conn->server, transcript->endpoint);
    struct proof proof = {0};
    struct error refusal;
    if (check_proof(conn->wire, endpoint, transcript, head, &proof, &refusal) != GYRE_OK) {
        if (!head->broken)
            refuse(dismiss(conn), endpoint, &refusal);
        return !head->broken;
    }
    if (wire_errno(conn->wire))
        return true;
    if (endpoint->may_stripe)
        data_sockets_offer(wire_link(conn->wire), conn->server->net, endpoint, transcript);
    if (endpoint->shares_links)
        handshake_share_link(conn->wire, conn->server->net, transcript, proof.name, false);
    endpoint->admit(endpoint, dismiss(conn), proof.rank, proof.note, proof.code);
    return true;
}

/* ---- Further wires on a shared link ---- */

/* At whatever listener, as the caller needs none. */
static struct endpoint *find_sharing_endpoint(const struct net *net, const uint8_t *name)
{
    list_for_each (server, &net->servers, struct handshake_server, node) {
        struct endpoint *endpoint = find_endpoint(server, name);
        if (endpoint && endpoint->shares_links)
            return endpoint;
    }
    return NULL;
}

/* The wire's errno tells of it. */
static void ignore_trouble(void *owner, int code)
{
    (void)owner, (void)code;
}

static void on_opened(const struct wire_sharing *sharing, struct wire *wire, struct reader *head)
{
    static const struct wire_handler handler = {.troubled = ignore_trouble};

    uint8_t name[ENDPOINT_NAME_BYTES];
    read_bytes(head, name, sizeof name);
    struct endpoint *endpoint = find_sharing_endpoint(sharing->net, name);
    struct proof proof = {0};
    struct error refusal;
    if (!wire) {
        error_system(&refusal, ENOMEM, "cannot answer a call");
        if (endpoint)
            endpoint->trouble(endpoint, &refusal);
        return;
    }
    struct transcript transcript = handshake_transcript_of(wire, name);
    wire_hand_over(wire, &handler, NULL);
    gyre_status status = check_proof(wire, endpoint, &transcript, head, &proof, &refusal);
    if (status == GYRE_OK && wire_errno(wire))
        status = error_system(&refusal, wire_errno(wire), "cannot answer a call");
    if (status == GYRE_OK)
        endpoint->admit(endpoint, wire, proof.rank, proof.note, proof.code);
    else
        refuse(wire, endpoint, &refusal);
}

void handshake_share_link(struct wire *wire, struct net *net, const struct transcript *transcript,
                          uint64_t peer, bool is_caller)
{
    _Static_assert(LINK_NONCE_BYTES == 2 * NONCE_BYTES, "it is both sides'");
    struct wire_sharing sharing = {
        .net = net, .peer = peer, .is_caller = is_caller, .opened = on_opened};
    memcpy(sharing.nonce, transcript->caller_nonce, NONCE_BYTES);
    memcpy(sharing.nonce + NONCE_BYTES, transcript->server_nonce, NONCE_BYTES);
    wire_share(wire, &sharing);
}

/* ---- Listening ---- */

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct pending_conn *conn = owner;
    if (kind != conn->expected || body_bytes > 0)
        return false;
    return kind == FRAME_HELLO ? on_hello(conn, head) : on_proof(conn, head);
}

static void on_lost(void *owner, const char *reason)
{
    log_write(LOG_DEBUG, "dropped a caller that %s", reason);
    dismiss(owner);
}

static void on_silence(struct loop_timer *timer)
{
    wire_close(dismiss(container_of(timer, struct pending_conn, timer)));
}

static void report_dropped_call(struct handshake_server *server, int code)
{
    struct error trouble;
    error_system(&trouble, code, "cannot answer a call");
    for_each_endpoint (server) {
        if (!endpoint->has_fallback)
            endpoint->trouble(endpoint, &trouble);
    }
}

/* It may come inside a wire_post of ours, so the connection ends a moment later. */
static void on_conn_trouble(void *owner, int code)
{
    struct pending_conn *conn = owner;
    report_dropped_call(conn->server, code);
    loop_timer_start(conn->server->net->loop, &conn->timer, 0, on_silence);
}

/* A rank says hello as it connects, so the caller that has been silent longest is a stray. */
static void drop_silent(struct handshake_server *server, size_t keep, uint64_t timeout)
{
    uint64_t now = loop_now(server->net->loop);
    list_for_each (conn, &server->pending, struct pending_conn, node) {
        if (server->silent_count <= keep || now - conn->arrived < timeout)
            return;
        if (conn->expected == FRAME_HELLO)
            wire_close(dismiss(conn));
    }
}

static void on_accepted(void *owner, struct link *link, const struct error *trouble)
{
    static const struct wire_handler handler = {
        .frame = on_frame, .lost = on_lost, .troubled = on_conn_trouble};

    struct handshake_server *server = owner;
    if (trouble) {
        /* A lack of descriptors comes again if it was not the strays'. */
        if (server->silent_count > 0 && trouble->status != GYRE_ERR_NO_MEMORY)
            drop_silent(server, 0, SHORTAGE_TIMEOUT);
        else
            for_each_endpoint (server)
                endpoint->trouble(endpoint, trouble);
        return;
    }
    if (server->pending_count == MAX_PENDING_CONNS)
        wire_close(dismiss(list_first(&server->pending, struct pending_conn, node)));
    else
        drop_silent(server, most_callers(), 0);

    struct loop *loop = server->net->loop;
    struct pending_conn *conn = malloc(sizeof *conn);
    struct wire *wire = wire_open(loop, link, &handler, conn);
    if (!conn || !wire) {
        free(conn);
        if (wire)
            wire_close(wire);
        report_dropped_call(server, ENOMEM);
        return;
    }
    *conn = (struct pending_conn){
        .server = server, .wire = wire, .arrived = loop_now(loop), .expected = FRAME_HELLO};
    list_append(&server->pending, &conn->node);
    server->pending_count++;
    server->silent_count++;
    loop_timer_start(loop, &conn->timer, conn->arrived + PENDING_CONN_TIMEOUT, on_silence);
}

static struct handshake_server *open_server(struct net *net, const struct transport *transport,
                                            const struct address *address, struct error *error)
{
    list_for_each (server, &net->servers, struct handshake_server, node) {
        if (address_equal(&server->listener->address, address))
            return server;
    }
    struct handshake_server *server = malloc(sizeof *server);
    if (!server) {
        error_no_memory(error);
        return NULL;
    }
    *server = (struct handshake_server){.net = net, .transport = transport};
    if (transport->listen(net->loop, address, &server->listener, error) != GYRE_OK) {
        free(server);
        return NULL;
    }
    server->listener->accepted = on_accepted;
    server->listener->owner = server;
    list_init(&server->pending);
    list_append(&net->servers, &server->node);
    return server;
}

gyre_status endpoint_open(struct endpoint *endpoint, struct net *net,
                          const struct transport *transport, const struct address *address,
                          struct error *error)
{
    struct handshake_server *server = open_server(net, transport, address, error);
    if (!server)
        return error->status;
    if (find_endpoint(server, endpoint->credentials.endpoint))
        return error_set(error, GYRE_ERR_USAGE,
                         "this process is forming a communicator of the same name at %s already",
                         address_describe(address).text);
    endpoint->server = server;
    endpoint->address = server->listener->address;
    struct tree_key key = key_of(endpoint->credentials.endpoint);
    tree_insert(&server->endpoints, &endpoint->node, key.major, key.minor);
    return GYRE_OK;
}

void endpoint_close(struct endpoint *endpoint)
{
    struct handshake_server *server = endpoint->server;
    endpoint->server = NULL;
    tree_remove(&endpoint->node);
    if (!server || !tree_empty(&server->endpoints))
        return;
    list_for_each (conn, &server->pending, struct pending_conn, node)
        wire_close(dismiss(conn));
    server->transport->unlisten(server->listener);
    list_remove(&server->node);
    free(server);
}
