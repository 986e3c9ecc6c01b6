/* The calling side of the handshake. */
#include "net/handshake.h"

#include <sodium.h>
#include <string.h>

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

gyre_status handshake_check_user(struct wire *wire, const struct pass *pass,
                                 const struct job_tag *job, struct error *error)
{
    struct link *link = wire_link(wire);
    if (!pass->same_user || !link->transport->check_user ||
        link->transport->check_user(link, error) == GYRE_OK)
        return GYRE_OK;
    if (error->status == GYRE_ERR_DENIED && job->seed)
        error->status = GYRE_ERR_CLOSED;
    return error->status;
}

void dial_cancel(struct dial *dial, const struct error *cause)
{
    loop_timer_stop(&dial->timer);
    if (dial->wire && cause && dial->expected == FRAME_WELCOME)
        wire_part(dial->wire, cause);
    else if (dial->wire)
        wire_close(dial->wire);
    dial->wire = NULL;
}

static void fail(struct dial *dial, gyre_status status, const char *reason)
{
    struct error error;
    error_set(&error, status, "%s %s", address_describe(&dial->address).text, reason);
    dial_cancel(dial, NULL);
    dial->done(dial, NULL, &error);
}

static bool on_challenge(struct dial *dial, struct reader *head)
{
    struct transcript *transcript = &dial->transcript;
    transcript->chosen = read_u8(head);
    read_bytes(head, transcript->gate_nonce, NONCE_BYTES);
    if (head->broken || transcript->chosen < WIRE_VERSION_OLDEST ||
        transcript->chosen > WIRE_VERSION)
        return false;

    HEAD_WRITER(proof);
    handshake_write_mac(&proof, transcript, FRAME_PROOF, dial->pass.key);
    write_u32(&proof, (uint32_t)dial->rank);
    write_text(&proof, dial->note ? dial->note : "");
    write_u64(&proof, dial->job.launch);
    write_u64(&proof, dial->job.seed);
    write_u8(&proof, dial->job.grows);
    wire_post(dial->wire, FRAME_PROOF, &proof);
    dial->expected = FRAME_WELCOME;
    return true;
}

static void on_welcome(struct dial *dial, struct reader *head)
{
    if (!handshake_check_mac(head, &dial->transcript, FRAME_WELCOME, dial->pass.key)) {
        fail(dial, GYRE_ERR_DENIED, "does not know this job's key");
        return;
    }
    struct error refusal;
    if (handshake_check_user(dial->wire, &dial->pass, &dial->job, &refusal) != GYRE_OK) {
        fail(dial, refusal.status, refusal.text);
        return;
    }
    struct wire *wire = dial->wire;
    dial->wire = NULL;
    loop_timer_stop(&dial->timer);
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

static void on_lost(void *owner, const char *reason)
{
    fail(owner, GYRE_ERR_PEER_LOST, reason);
}

static void on_silence(struct loop_timer *timer)
{
    fail(container_of(timer, struct dial, timer), GYRE_ERR_TIMEOUT, "did not answer");
}

gyre_status dial_start(struct dial *dial, struct loop *loop, const struct transport *transport,
                       const struct address *address, uint64_t patience, struct error *error)
{
    static const struct wire_handler handler = {.frame = on_frame, .lost = on_lost};

    struct link *link = NULL;
    if (transport->connect(loop, address, &link, error) != GYRE_OK)
        return error->status;
    dial->wire = wire_open(loop, link, &handler, dial);
    if (!dial->wire)
        return error_no_memory(error);
    dial->address = *address;
    dial->expected = FRAME_CHALLENGE;
    loop_timer_start(loop, &dial->timer, clock_after(loop_now(loop), patience), on_silence);

    struct transcript *transcript = &dial->transcript;
    *transcript = (struct transcript){.oldest = WIRE_VERSION_OLDEST, .newest = WIRE_VERSION};
    memcpy(transcript->door, dial->pass.door, DOOR_NAME_BYTES);
    randombytes_buf(transcript->caller_nonce, NONCE_BYTES);

    HEAD_WRITER(hello);
    write_u32(&hello, HANDSHAKE_MAGIC);
    write_u8(&hello, transcript->oldest);
    write_u8(&hello, transcript->newest);
    write_bytes(&hello, transcript->door, DOOR_NAME_BYTES);
    write_bytes(&hello, transcript->caller_nonce, NONCE_BYTES);
    wire_post(dial->wire, FRAME_HELLO, &hello);
    return GYRE_OK;
}
