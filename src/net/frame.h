/* The wire format. A frame is a prefix (u8 kind, u8 zero, u16 length of the head, u32 length of
 * the body), a head of fields, and a body of bulk bytes. A reader ignores fields beyond those that
 * it knows. Any thread. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/op_desc.h"

enum {
    WIRE_VERSION_OLDEST = 3,
    WIRE_VERSION = 3,
    FRAME_PREFIX_BYTES = 8,
    FRAME_HEAD_LIMIT = 1024
};

enum frame_kind {
    /* A wire's last frame. */
    FRAME_BYE = 1,
    FRAME_FAIL = 2,
    /* The handshake. FRAME_HELLO and FRAME_FAIL are the same in every version. */
    FRAME_HELLO = 3,
    FRAME_CHALLENGE = 4,
    FRAME_PROOF = 5,
    FRAME_WELCOME = 6,
    /* The bootstrap. */
    FRAME_JOIN = 7,
    FRAME_TABLE = 8,
    /* A communicator. */
    FRAME_VOTE = 9,
    FRAME_HEARTBEAT = 10,
    FRAME_OP_DESC = 11,
    /* Its messages. */
    FRAME_MESSAGE = 12,
    FRAME_RTS = 13,
    FRAME_CTS = 14,
    FRAME_PIECE = 15,
    FRAME_CREDIT = 16,
    /* Its GPU proxy. */
    FRAME_GPU_OP_DESC = 17,
    FRAME_GPU_SLOT = 18,
    FRAME_GPU_FREED = 19,
    /* Asks for a FRAME_OP_DESC. */
    FRAME_STALL_QUERY = 20,
    /* Its consensus. */
    FRAME_PROPOSAL = 21,
    FRAME_DECISION = 22,
    /* Its puts and gets. */
    FRAME_RMA_REQUEST = 23,
    FRAME_RMA_GRANT = 24,
    FRAME_RMA_CREDIT = 25,
    FRAME_RMA_DATA = 26,
    FRAME_RMA_FINISH = 27,
    FRAME_RMA_DONE = 28,
    FRAME_RMA_KEY = 29,
    /* Its consensus, again. */
    FRAME_REACH = 31,
    /* A path's own message, while it connects. */
    FRAME_PATH = 32,
    /* A shared link's own; see mux.h. */
    FRAME_SWITCH = 64,
    FRAME_OPEN = 65,
    FRAME_CLOSE = 66,
    /* A large communicator's. */
    FRAME_REDIRECT = 67,
    FRAME_DEPARTURE = 68,
    FRAME_LAGGARD = 69,
    FRAME_PING = 70,
    FRAME_PONG = 71
};

/* Whether a frame matters only to a rank that has a send, a receive or a plan pending. */
static inline bool frame_is_quiet(enum frame_kind kind)
{
    return (kind >= FRAME_OP_DESC && kind <= FRAME_CREDIT) || kind == FRAME_SWITCH;
}

/* Whether a peer waits for the answer to such a frame, which comes while no call of ours is
 * pending. */
static inline bool frame_is_urgent(enum frame_kind kind)
{
    return (kind >= FRAME_GPU_OP_DESC && kind <= FRAME_GPU_FREED) ||
           (kind >= FRAME_RMA_REQUEST && kind <= FRAME_RMA_KEY);
}

/* Declares a writer for a head, with its buffer. */
#define HEAD_WRITER(name)                                                                          \
    uint8_t name##_bytes[FRAME_HEAD_LIMIT];                                                        \
    struct writer name = writer_on(name##_bytes, sizeof name##_bytes)

void write_error(struct writer *writer, const struct error *error);
/* Gives a failure whatever it reads; only a vote, which sets `may_be_ok`, can give GYRE_OK. */
void read_error(struct reader *reader, struct error *error, bool may_be_ok);
/* An error's refusal code, where the reader needs it. An unknown one reads as REFUSAL_OTHER. */
enum refusal read_refusal(struct reader *reader);
