/* The calling side of the handshake. */
#include "net/bootstrap/handshake.h"

#include "net/liveness.h"
#include "net/tcp/data_sockets.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

enum {
    /* Of the liveness period's 16. Two, so that what came during a stall is read in between. */
    TICKS_A_TRY = 2,
    TICKS_OF_AN_OUTAGE = 12
};

_Static_assert(MAC_BYTES == crypto_auth_BYTES && KEY_BYTES == crypto_auth_KEYBYTES, "libsodium's");

void handshake_write_mac(struct writer *writer, struct transcript *transcript,
                         enum frame_kind prover, const uint8_t key[KEY_BYTES])
{
    uint8_t mac[MAC_BYTES];
    transcript->prover = (uint8_t)prover;
    crypto_auth(mac, (const uint8_t *)transcript, sizeof *transcript, key);
    write_bytes(writer, mac, sizeof mac);
}

bool handshake_check_mac(struct reader *reader, struct transcript *transcript,
                         enum frame_kind prover, const uint8_t key[KEY_BYTES])
{
    uint8_t mac[MAC_BYTES];
    read_bytes(reader, mac, sizeof mac);
    transcript->prover = (uint8_t)prover;
    return crypto_auth_verify(mac, (const uint8_t *)transcript, sizeof *transcript, key) == 0;
}

struct transcript handshake_transcript_of(const struct wire *wire, const uint8_t *endpoint)
{
    struct transcript transcript = {0};
    const uint8_t *nonce = wire_sharing_of(wire)->nonce;
    memcpy(transcript.endpoint, endpoint, ENDPOINT_NAME_BYTES);
    memcpy(transcript.caller_nonce, nonce, NONCE_BYTES);
    memcpy(transcript.server_nonce, nonce + NONCE_BYTES, NONCE_BYTES);
    memcpy(transcript.channel, &(uint32_t){wire_channel(wire)}, sizeof transcript.channel);
    return transcript;
}

gyre_status handshake_check_user(struct wire *wire, const struct credentials *credentials,
                                 const struct job_tag *job, struct error *error)
{
    struct link *link = wire_link(wire);
    if (!credentials->same_user || !link->transport->check_user || link->is_same_user)
        return GYRE_OK;
    link->is_same_user = link->transport->check_user(link, error) == GYRE_OK;
    if (link->is_same_user)
        return GYRE_OK;
    if (error->status == GYRE_ERR_DENIED && job->seed)
        error->status = GYRE_ERR_CLOSED;
    return error->status;
}

bool dial_is_out(const struct dial *dial)
{
    return dial->wire || loop_timer_is_running(&dial->tick) || list_linked(&dial->node);
}

struct wire *dial_shared_wire(const struct dial *dial)
{
    return dial->is_shared ? dial->wire : NULL;
}

static bool is_for_same_link(const struct dial *one, const struct dial *other)
{
    return one->transport == other->transport && one->peer_name == other->peer_name;
}

static void on_turn(struct loop_timer *timer);

/* Those that waited for its link can use it now, or one of them makes another. */
static void leave_queue(struct dial *dial)
{
    if (!list_linked(&dial->node))
        return;
    list_remove(&dial->node);
    list_for_each (other, &dial->net->sharing_dials, struct dial, node) {
        if (!other->wire && is_for_same_link(dial, other))
            loop_timer_after(dial->loop, &other->tick, 0, on_turn);
    }
}

struct wire *dial_take_proved(struct dial *dial)
{
    struct wire *wire = dial->expected == FRAME_WELCOME ? dial->wire : NULL;
    if (wire)
        dial->wire = NULL;
    return wire;
}

void dial_cancel(struct dial *dial, const struct error *cause)
{
    leave_queue(dial);
    loop_timer_stop(&dial->tick);
    loop_timer_stop(&dial->timer);
    if (dial->wire && cause && dial->expected == FRAME_WELCOME)
        wire_part(dial->wire, cause);
    else if (dial->wire)
        wire_close(dial->wire);
    dial->wire = NULL;
}

static void fail_with(struct dial *dial, const struct error *error)
{
    dial_cancel(dial, NULL);
    dial->done(dial, NULL, error);
}

static void fail(struct dial *dial, gyre_status status, const char *reason)
{
    struct error error;
    error_set(&error, status, "%s %s", address_describe(&dial->address).text, reason);
    fail_with(dial, &error);
}

static void send_proof(struct dial *dial, enum frame_kind kind)
{
    HEAD_WRITER(proof);
    if (kind == FRAME_OPEN)
        write_bytes(&proof, dial->credentials.endpoint, ENDPOINT_NAME_BYTES);
    handshake_write_mac(&proof, &dial->transcript, FRAME_PROOF, dial->credentials.key);
    write_u32(&proof, (uint32_t)dial->rank);
    write_text(&proof, dial->note ? dial->note : "");
    write_u8(&proof, (uint8_t)dial->refusal);
    write_u64(&proof, dial->job.launch);
    write_u64(&proof, dial->job.seed);
    write_u8(&proof, dial->job.grows);
    write_u64(&proof, dial->own_name);
    wire_post(dial->wire, kind, &proof);
    dial->expected = FRAME_WELCOME;
}

static bool on_challenge(struct dial *dial, struct reader *head)
{
    struct transcript *transcript = &dial->transcript;
    transcript->chosen = read_u8(head);
    read_bytes(head, transcript->server_nonce, NONCE_BYTES);
    if (head->broken || transcript->chosen < WIRE_VERSION_OLDEST ||
        transcript->chosen > WIRE_VERSION)
        return false;
    send_proof(dial, FRAME_PROOF);
    return true;
}

static void on_welcome(struct dial *dial, struct reader *head)
{
    if (!handshake_check_mac(head, &dial->transcript, FRAME_WELCOME, dial->credentials.key)) {
        fail(dial, GYRE_ERR_DENIED, "does not know this job's key");
        return;
    }
    struct error refusal;
    if (handshake_check_user(dial->wire, &dial->credentials, &dial->job, &refusal) != GYRE_OK) {
        dial->troubled = error_is_shortage(&refusal);
        if (dial->troubled)
            fail_with(dial, &refusal);
        else
            fail(dial, refusal.status, refusal.text);
        return;
    }
    struct wire *wire = dial->wire;
    dial->wire = NULL;
    dial_cancel(dial, NULL);
    if (dial->may_stripe && !dial->is_shared)
        data_sockets_allow(wire_link(wire), dial);
    if (dial->net && !dial->is_shared)
        handshake_share_link(wire, dial->net, &dial->transcript, dial->peer_name, true);
    dial->done(dial, wire, NULL);
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct dial *dial = owner;
    if (kind == FRAME_FAIL) {
        struct error refusal;
        read_error(head, &refusal, false);
        fail(dial, refusal.status, refusal.text);
        return true;
    }
    if (kind != dial->expected || body_bytes > 0)
        return false;
    if (kind == FRAME_CHALLENGE)
        return on_challenge(dial, head);
    on_welcome(dial, head);
    return true;
}

static void fail_for_trouble(struct dial *dial)
{
    struct error error;
    error_system(&error, dial->trouble, "cannot call %s", address_describe(&dial->address).text);
    dial->troubled = true;
    fail_with(dial, &error);
}

static bool may_try_again(const struct dial *dial)
{
    return dial->liveness != 0 && dial->liveness != NEVER && dial->ticks <= TICKS_OF_AN_OUTAGE;
}

/* The peer may just have closed the link, having no other wire on it. */
static void try_own_link(struct dial *dial)
{
    dial->wire = NULL;
    dial->needs_own_link = true;
    loop_timer_after(dial->loop, &dial->tick, 0, on_turn);
}

static void on_lost(void *owner, const char *reason)
{
    struct dial *dial = owner;
    int code = wire_errno(dial->wire);
    bool lacks_route = code == EHOSTUNREACH || code == ENETUNREACH || code == EHOSTDOWN;
    dial->was_answered = !wire_is_connecting(dial->wire);
    if (dial->trouble)
        fail_for_trouble(dial);
    else if (dial->is_shared)
        try_own_link(dial);
    else if (lacks_route && wire_is_connecting(dial->wire) && may_try_again(dial))
        dial->wire = NULL;
    else
        fail(dial, GYRE_ERR_PEER_LOST, reason);
}

static void on_timer(struct loop_timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, timer);
    if (dial->trouble)
        fail_for_trouble(dial);
    else
        fail(dial, GYRE_ERR_TIMEOUT, "did not answer");
}

/* It may come inside dial_start. */
static void on_trouble(void *owner, int code)
{
    struct dial *dial = owner;
    dial->trouble = code;
    loop_timer_after(dial->loop, &dial->timer, 0, on_timer);
}

static void say_hello(struct dial *dial)
{
    struct transcript *transcript = &dial->transcript;
    *transcript = (struct transcript){.oldest = WIRE_VERSION_OLDEST, .newest = WIRE_VERSION};
    memcpy(transcript->endpoint, dial->credentials.endpoint, ENDPOINT_NAME_BYTES);
    randombytes_buf(transcript->caller_nonce, NONCE_BYTES);

    HEAD_WRITER(hello);
    write_u32(&hello, HANDSHAKE_MAGIC);
    write_u8(&hello, transcript->oldest);
    write_u8(&hello, transcript->newest);
    write_bytes(&hello, transcript->endpoint, ENDPOINT_NAME_BYTES);
    write_bytes(&hello, transcript->caller_nonce, NONCE_BYTES);
    dial->expected = FRAME_CHALLENGE;
    wire_post(dial->wire, FRAME_HELLO, &hello);
}

static bool is_link_coming(const struct dial *dial)
{
    list_for_each (other, &dial->net->sharing_dials, struct dial, node) {
        if (other->wire && is_for_same_link(dial, other))
            return true;
    }
    return false;
}

static const struct wire_handler handler = {
    .frame = on_frame, .lost = on_lost, .troubled = on_trouble};

static gyre_status prove_on_shared_link(struct dial *dial, struct error *error)
{
    leave_queue(dial);
    dial->troubled = !dial->wire;
    if (dial->troubled)
        return error_no_memory(error);
    wire_hand_over(dial->wire, &handler, dial);
    dial->transcript = handshake_transcript_of(dial->wire, dial->credentials.endpoint);
    send_proof(dial, FRAME_OPEN);
    return GYRE_OK;
}

/* A transport that fails at once with GYRE_ERR_PEER_LOST has no route. */
static gyre_status try_once(struct dial *dial, struct error *error)
{
    bool may_share = dial->net && !dial->needs_own_link;
    dial->is_shared =
        may_share && wire_open_shared(dial->net, dial->transport, dial->peer_name, &dial->wire);
    if (dial->is_shared)
        return prove_on_shared_link(dial, error);
    if (dial->net && !list_linked(&dial->node))
        list_append(&dial->net->sharing_dials, &dial->node);
    /* Another dial may call a port that is blocked, so it gets only one try's time. */
    if (dial->net && may_share && dial->ticks < TICKS_A_TRY && is_link_coming(dial))
        return GYRE_OK;

    struct link *link = NULL;
    gyre_status status = dial->transport->connect(dial->loop, &dial->address, &link, error);
    if (status == GYRE_ERR_PEER_LOST)
        return may_try_again(dial) ? GYRE_OK : status;
    if (status == GYRE_OK && !(dial->wire = wire_open(dial->loop, link, &handler, dial)))
        status = error_no_memory(error);
    dial->troubled = status != GYRE_OK;
    if (dial->troubled)
        return status;
    say_hello(dial);
    return GYRE_OK;
}

/* TCP repeats a call too, but after ever longer pauses. */
static void on_tick(struct loop_timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, tick);
    struct error error;
    if (dial->trouble || (dial->wire && !wire_is_connecting(dial->wire)))
        return;
    liveness_schedule(dial->loop, &dial->tick, dial->liveness, on_tick);
    if (++dial->ticks % TICKS_A_TRY != 0)
        return;
    if (dial->wire)
        wire_close(dial->wire);
    dial->wire = NULL;
    if (try_once(dial, &error) != GYRE_OK)
        fail_with(dial, &error);
}

static gyre_status begin_trying(struct dial *dial, struct error *error)
{
    if (may_try_again(dial))
        liveness_schedule(dial->loop, &dial->tick, dial->liveness, on_tick);
    return try_once(dial, error);
}

static void on_turn(struct loop_timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, tick);
    struct error error;
    if (begin_trying(dial, &error) != GYRE_OK)
        fail_with(dial, &error);
}

gyre_status dial_start(struct dial *dial, struct loop *loop, const struct transport *transport,
                       const struct address *address, uint64_t timeout, struct error *error)
{
    dial->loop = loop;
    dial->transport = transport;
    dial->address = *address;
    loop_timer_after(loop, &dial->timer, timeout, on_timer);
    gyre_status status = begin_trying(dial, error);
    if (status != GYRE_OK)
        dial_cancel(dial, NULL);
    return status;
}
