#include "net/bootstrap/root.h"

#include "net/bootstrap/rank_assignment.h"

#include <errno.h>
#include <stdlib.h>

/* How long an unattended root that has failed stays, to tell the latecomers why. */
#define LINGER_TIME (30 * SECOND)

struct client {
    struct list node;
    struct bootstrap_root *root;
    struct wire *wire; /* NULL once it is closing */
    bool joined;
    bool is_redirected;
    bool is_relay;
    bool is_in_tree;
    struct join_request request;
    struct frame table;
};

enum bootstrap_state {
    BOOTSTRAP_GATHERING,
    BOOTSTRAP_ASSIGNED, /* the table is out */
    BOOTSTRAP_FAILED
};

struct bootstrap_root {
    struct list node; /* in net->bootstraps, if unattended */
    struct net *net;
    struct endpoint endpoint;
    struct loop_timer timer;
    enum bootstrap_state state;
    bool held;           /* by its opener, or by net->bootstraps */
    struct list clients; /* until their wires have closed */
    struct list moved;   /* clients that have gone to their relays */

    bootstrap_trouble trouble;
    void (*failed)(void *owner, const struct error *error); /* NULL unless it is a relay */
    void *owner;

    struct rank_assignment ranks; /* its join requests are good only while gathering */
    int arrivals;
    struct client **tree; /* of a large communicator: its clients, in the order of their coming */
    int tree_size;
    uint8_t *table;
    struct error failure;
};

/* ---- Ending ---- */

static void free_if_over(struct bootstrap_root *root)
{
    if (root->held || !list_empty(&root->clients))
        return;
    for (struct client *client; (client = list_take(&root->moved, struct client, node));)
        free(client);
    free((void *)root->tree);
    free((void *)root->ranks.slots);
    free(root->table);
    free(root);
}

static void send_away(struct client *client, const struct error *error)
{
    struct wire *wire = client->wire;
    client->wire = NULL;
    if (wire)
        wire_part(wire, error);
}

void bootstrap_close(struct bootstrap_root *root, const struct error *error)
{
    list_for_each (client, &root->clients, struct client, node)
        send_away(client, error);
    endpoint_close(&root->endpoint);
    loop_timer_stop(&root->timer);
    list_remove(&root->node);
    root->held = false;
    root->trouble = NULL;
    free_if_over(root);
}

static void on_linger_over(struct loop_timer *timer)
{
    struct bootstrap_root *root = container_of(timer, struct bootstrap_root, timer);
    bootstrap_close(root, &root->failure);
}

/* Call with `failure` set. */
static void fail(struct bootstrap_root *root)
{
    struct loop *loop = root->net->loop;
    root->state = BOOTSTRAP_FAILED;
    list_for_each (client, &root->clients, struct client, node) {
        if (client->joined)
            send_away(client, &root->failure);
    }
    if (root->failed && root->held)
        root->failed(root->owner, &root->failure);
    loop_timer_stop(&root->timer);
    if (list_linked(&root->node))
        loop_timer_start(loop, &root->timer, loop_now(loop) + LINGER_TIME, on_linger_over);
}

/* For a lack of descriptors or memory in this process. */
static void fail_for_trouble(struct bootstrap_root *root, const struct error *trouble)
{
    if (root->state == BOOTSTRAP_FAILED)
        return;
    if (root->trouble) {
        root->trouble(root->owner, trouble, &root->failure);
    } else {
        error_set(&root->failure, trouble->status, "the process that made the id fails: %s",
                  trouble->text);
    }
    fail(root);
}

static void fail_for_lack_of(struct bootstrap_root *root, int code)
{
    struct error trouble;
    error_system(&trouble, code, "cannot host the bootstrap root");
    fail_for_trouble(root, &trouble);
}

static void on_client_closed(void *context)
{
    struct client *client = context;
    struct bootstrap_root *root = client->root;
    list_remove(&client->node);
    root->endpoint.guests -= client->is_redirected;
    if (client->is_redirected || client->is_in_tree)
        list_append(&root->moved, &client->node);
    else
        free(client);
    /* A rank can fail it before any has joined and told the size. */
    bool all_served = root->state != BOOTSTRAP_GATHERING && root->ranks.size > 0 &&
                      root->arrivals >= root->ranks.size;
    if (list_linked(&root->node) && all_served && list_empty(&root->clients))
        bootstrap_close(root, NULL);
    else
        free_if_over(root);
}

static void on_deadline(struct loop_timer *timer)
{
    struct bootstrap_root *root = container_of(timer, struct bootstrap_root, timer);
    rank_assignment_explain_absence(&root->ranks, &root->failure);
    fail(root);
}

/* ---- Gathering ---- */

static struct client *client_of(const struct join_request *request)
{
    return container_of(request, struct client, request);
}

static void send_table_to(struct client *client, size_t bytes)
{
    struct writer head = frame_head(&client->table);
    if (client->wire)
        wire_send(client->wire, &client->table, FRAME_TABLE, &head, client->root->table, bytes);
}

static void end_gathering(struct bootstrap_root *root)
{
    root->state = BOOTSTRAP_ASSIGNED;
    loop_timer_stop(&root->timer);
    endpoint_close(&root->endpoint); /* frees the name for the next communicator */
}

/* A client that has yet to say who it is may have left the root already. */
void bootstrap_pass_on_table(struct bootstrap_root *relay, uint8_t *table, size_t bytes)
{
    if (relay->state != BOOTSTRAP_GATHERING || list_empty(&relay->clients)) {
        free(table);
        endpoint_close(&relay->endpoint);
        return;
    }
    relay->table = table;
    end_gathering(relay);
    list_for_each (client, &relay->clients, struct client, node)
        send_table_to(client, bytes);
}

static gyre_status send_table(struct bootstrap_root *root)
{
    struct rank_assignment *ranks = &root->ranks;
    size_t limit = (size_t)ranks->size * MEMBER_BYTES_LIMIT;
    root->table = malloc(limit);
    if (!root->table)
        return error_no_memory(&root->failure);
    rank_assignment_settle(ranks);
    struct writer table = writer_on(root->table, limit);
    for (int rank = 0; rank < ranks->size; rank++)
        member_write_after(&table, &ranks->slots[rank]->member,
                           rank > 0 ? &ranks->slots[rank - 1]->member : NULL);
    end_gathering(root);
    for (int rank = 0; rank < ranks->size; rank++)
        send_table_to(client_of(ranks->slots[rank]), writer_size(&table));
    return GYRE_OK;
}

static gyre_status place_in_tree(struct bootstrap_root *root, struct client *client)
{
    int fanout = root->net->mesh_ranks, place = root->tree_size;
    if (root->ranks.size <= fanout || place == root->ranks.size)
        return GYRE_OK;
    if (!root->tree)
        root->tree = (struct client **)calloc((size_t)root->ranks.size, sizeof(struct client *));
    if (!root->tree)
        return error_no_memory(&root->failure);
    root->tree[root->tree_size++] = client;
    client->is_in_tree = true;
    struct client *relay = place < fanout ? NULL : root->tree[place / fanout - 1];
    if (!relay || !list_linked(&relay->request.node)) /* or it was turned away */
        return GYRE_OK;
    HEAD_WRITER(head);
    join_request_write(&head, &relay->request);
    wire_post(client->wire, FRAME_REDIRECT, &head);
    relay->is_relay = client->is_redirected = true;
    root->endpoint.guests++;
    return GYRE_OK;
}

/* It harms no other rank. */
static void turn_away(struct client *client, const char *reason)
{
    struct error refusal;
    error_blame(&refusal, GYRE_ERR_MISMATCH, client->request.claim, "%s %s",
                join_request_describe(&client->request).text, reason);
    send_away(client, &refusal);
    client->root->arrivals--;
}

static gyre_status add_request(struct bootstrap_root *root, struct client *client,
                               uint64_t time_left)
{
    struct rank_assignment *ranks = &root->ranks;
    if (rank_assignment_add(ranks, &client->request, &root->failure) != GYRE_OK)
        return root->failure.status;
    for (struct join_request *surplus; (surplus = rank_assignment_take_surplus(ranks));) {
        static const char reason[] = "finds no vacancy in the communicator that grows";
        if (client_of(surplus)->is_redirected || client_of(surplus)->is_relay)
            return error_blame(&root->failure, GYRE_ERR_MISMATCH, surplus->claim, "%s %s",
                               join_request_describe(surplus).text, reason);
        turn_away(client_of(surplus), reason);
    }
    if (ranks->count == ranks->size)
        return send_table(root);
    if (!client->wire)
        return GYRE_OK;

    /* The most impatient rank sets the deadline, so that it too hears who is missing. */
    struct loop *loop = root->net->loop;
    uint64_t due = clock_after(loop_now(loop), time_left);
    if (!loop_timer_is_running(&root->timer) || due < root->timer.due)
        loop_timer_start(loop, &root->timer, due, on_deadline);
    return place_in_tree(root, client);
}

static bool on_join(struct client *client, struct reader *head)
{
    struct bootstrap_root *root = client->root;
    uint64_t time_left = read_u64(head);
    bool would_host = read_u8(head) != 0;
    join_request_read(head, &client->request);
    if (head->broken)
        return false;
    client->joined = true;
    root->arrivals++;
    if (root->failed && root->state != BOOTSTRAP_FAILED)
        return true;
    if (root->state == BOOTSTRAP_ASSIGNED) {
        turn_away(client, "is claimed twice or too many, and the communicator formed without it");
    } else if (would_host && !root->failed && !root->endpoint.job.grows) {
        turn_away(client, "is claimed twice");
    } else if (root->state == BOOTSTRAP_FAILED) {
        send_away(client, &root->failure);
    } else if (add_request(root, client, time_left) != GYRE_OK) {
        if (root->failure.status == GYRE_ERR_NO_MEMORY)
            fail_for_lack_of(root, ENOMEM);
        else
            fail(root);
    }
    return true;
}

static void on_lost(void *owner, const char *reason)
{
    struct client *client = owner;
    struct bootstrap_root *root = client->root;
    client->wire = NULL;
    /* A goodbye can be lost, and a redirected rank that has died is missed by its neighbours. */
    if (!client->joined || client->is_redirected || root->state == BOOTSTRAP_FAILED)
        return;
    error_blame(&root->failure, GYRE_ERR_PEER_LOST, client->request.claim, "%s %s during creation",
                join_request_describe(&client->request).text, reason);
    fail(root);
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct client *client = owner;
    struct bootstrap_root *root = client->root;
    if (body_bytes > 0)
        return false;
    if (kind == FRAME_JOIN && !client->joined)
        return on_join(client, head);
    if (kind == FRAME_HEARTBEAT && client->joined) {
        wire_post(client->wire, FRAME_HEARTBEAT, NULL);
        return true;
    }
    bool may_go = root->state == BOOTSTRAP_ASSIGNED || client->is_redirected;
    if (kind != FRAME_FAIL && (kind != FRAME_BYE || !may_go))
        return false;

    wire_close(client->wire);
    client->wire = NULL;
    if (kind == FRAME_FAIL && root->state != BOOTSTRAP_FAILED) {
        read_error(head, &root->failure, false);
        fail(root);
    }
    return true;
}

static void on_client_trouble(void *owner, int code)
{
    struct client *client = owner;
    if (!client->wire)
        return;
    fail_for_lack_of(client->root, code);
    send_away(client, &client->root->failure);
}

static void on_admitted(struct endpoint *endpoint, struct wire *wire, int rank, const char *note,
                        enum refusal refusal)
{
    static const struct wire_handler handler = {on_frame, NULL, on_lost, on_client_trouble,
                                                on_client_closed};

    (void)refusal;
    (void)rank;
    (void)note;
    struct bootstrap_root *root = endpoint->owner;
    struct client *client = malloc(sizeof *client);
    if (!client) {
        fail_for_lack_of(root, ENOMEM);
        wire_part(wire, &root->failure);
        return;
    }
    *client = (struct client){.root = root, .wire = wire};
    list_append(&root->clients, &client->node);
    wire_hand_over(wire, &handler, client);
}

static void on_trouble(struct endpoint *endpoint, const struct error *error)
{
    struct bootstrap_root *root = endpoint->owner;
    if (root->state == BOOTSTRAP_GATHERING)
        fail_for_trouble(root, error);
}

/* ---- Opening ---- */

gyre_status bootstrap_open(struct net *net, const struct credentials *credentials,
                           const struct job_tag *job, const struct address *address,
                           bootstrap_trouble trouble, void *owner, struct bootstrap_root **opened,
                           struct error *error)
{
    struct bootstrap_root *root = calloc(1, sizeof *root);
    if (!root)
        return error_no_memory(error);
    root->net = net;
    root->held = true;
    root->trouble = trouble;
    root->owner = owner;
    list_init(&root->ranks.requests);
    root->endpoint = (struct endpoint){.credentials = *credentials,
                                       .job = *job,
                                       .admit = on_admitted,
                                       .callers_retry = true,
                                       .trouble = on_trouble,
                                       .owner = root};
    list_init(&root->clients);
    list_init(&root->moved);
    gyre_status status = endpoint_open(&root->endpoint, net, net->tcp, address, error);
    if (status == GYRE_OK)
        *opened = root;
    else
        free(root);
    return status;
}

struct credentials bootstrap_relay_credentials(const struct credentials *to_member)
{
    struct credentials credentials = *to_member;
    credentials.endpoint[0] ^= 2;
    return credentials;
}

gyre_status bootstrap_open_relay(struct net *net, const struct endpoint *beside,
                                 bootstrap_trouble trouble,
                                 void (*failed)(void *owner, const struct error *error),
                                 void *owner, struct bootstrap_root **opened, struct error *error)
{
    struct credentials credentials = bootstrap_relay_credentials(&beside->credentials);
    if (bootstrap_open(net, &credentials, &(struct job_tag){0}, &beside->address, trouble, owner,
                       opened, error) != GYRE_OK)
        return error->status;
    (*opened)->failed = failed;
    return GYRE_OK;
}

gyre_status bootstrap_open_unattended(struct net *net, const struct credentials *credentials,
                                      uint16_t *port, struct error *error)
{
    struct bootstrap_root *root = NULL;
    struct address anywhere = address_wildcard(0);
    gyre_status status =
        bootstrap_open(net, credentials, &(struct job_tag){0}, &anywhere, NULL, NULL, &root, error);
    if (root) {
        list_append(&net->bootstraps, &root->node);
        *port = address_port(&root->endpoint.address);
    }
    return status;
}

void bootstrap_close_unattended(struct net *net)
{
    struct error error;
    error_set(&error, GYRE_ERR_CLOSED, "the process that made the id called gyre_finalize");
    list_for_each (root, &net->bootstraps, struct bootstrap_root, node)
        bootstrap_close(root, root->state == BOOTSTRAP_ASSIGNED ? NULL : &error);
}
