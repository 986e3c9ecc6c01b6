/* The wire's decoder, fed by hand through a link that goes nowhere. */
#include "dice.h"

#include "loop/backend.h"
#include "net/wire.h"

#include <criterion/criterion.h>
#include <string.h>

struct bytes {
    size_t size;
    uint8_t data[128 * KIB];
};

static struct {
    struct loop loop;
    struct link link;
    struct wire *wire;
    struct iovec wanted; /* by the wire's receive */
    bool closing;

    size_t keep; /* of each body, at most */
    bool refuse;
    struct bytes heard; /* each frame's kind, head and kept body, and a dot after that */
    size_t kept;
    int losses;
    char reason[128];
} rig;

static void append(struct bytes *bytes, const void *data, size_t size)
{
    cr_assert_leq(size, sizeof bytes->data - bytes->size);
    memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    (void)owner;
    cr_assert(rig.losses == 0 && head->end - head->at <= FRAME_HEAD_LIMIT);
    append(&rig.heard, &(uint8_t){(uint8_t)kind}, 1);
    append(&rig.heard, head->at, (size_t)(head->end - head->at));
    rig.kept = least(body_bytes, rig.keep);
    if (rig.kept > 0)
        wire_expect_body(rig.wire, rig.heard.data + rig.heard.size, rig.kept);
    return !rig.refuse;
}

static void on_body(void *owner)
{
    (void)owner;
    rig.heard.size += rig.kept;
    append(&rig.heard, ".", 1);
}

static void on_lost(void *owner, const char *reason)
{
    (void)owner;
    rig.losses++;
    strncpy(rig.reason, reason, sizeof rig.reason - 1);
}

static void note_receive(struct link *link, void *buffer, size_t bytes)
{
    (void)link;
    cr_assert(bytes > 0 && !rig.closing && !rig.wanted.iov_base);
    rig.wanted = (struct iovec){buffer, bytes};
}

static void note_close(struct link *link)
{
    (void)link;
    cr_assert_not(rig.closing);
    rig.closing = true;
}

static void deliver(long result)
{
    rig.wanted.iov_base = NULL;
    rig.link.handler->received(rig.link.owner, result);
}

/* Gives a new wire `stream` in pieces of `piece` bytes, and then the stream's end. */
static void decode(const struct bytes *stream, size_t piece)
{
    static const struct transport by_hand = {.receive = note_receive, .close = note_close};
    static const struct wire_handler handler = {
        .frame = on_frame, .body = on_body, .lost = on_lost};

    loop_init(&rig.loop, NULL);
    rig.link = (struct link){.transport = &by_hand};
    rig.closing = false;
    rig.heard.size = rig.losses = 0;
    rig.wire = wire_open(&rig.loop, &rig.link, &handler, NULL);
    for (size_t at = 0, bytes; !rig.closing; at += bytes) {
        bytes = least(least(piece, stream->size - at), rig.wanted.iov_len);
        memcpy(rig.wanted.iov_base, stream->data + at, bytes);
        deliver((long)bytes);
    }
    rig.link.handler->closed(rig.link.owner);
    cr_assert_eq(rig.losses, 1);
}

static void append_random(struct bytes *stream, struct dice *dice, size_t size)
{
    for (size_t i = 0; i < size; i++)
        stream->data[stream->size++] = (uint8_t)dice_roll(dice);
}

static void append_prefix(struct bytes *stream, unsigned kind, size_t head, uint64_t body)
{
    uint64_t prefix = kind | head << 16 | body << 32;
    for (int i = 0; i < FRAME_PREFIX_BYTES; i++)
        stream->data[stream->size++] = (uint8_t)(prefix >> 8 * i);
}

static struct bytes stream, expected;

static void append_frame(uint8_t kind, size_t head, size_t body)
{
    append_prefix(&stream, kind, head, body);
    const uint8_t *start = stream.data + stream.size;
    append_random(&stream, &(struct dice){stream.size}, head + body);
    size_t kept = least(body, rig.keep);
    append(&expected, &kind, 1);
    append(&expected, start, head + kept);
    append(&expected, ".", kept > 0);
}

static void assert_decodes(size_t piece, const char *reason)
{
    decode(&stream, piece);
    cr_assert_eq(rig.heard.size, expected.size, "in pieces of %zu", piece);
    cr_assert(memcmp(rig.heard.data, expected.data, expected.size) == 0, "in pieces of %zu", piece);
    cr_assert_str_eq(rig.reason, reason);
}

Test(wire, frames_are_the_same_however_they_are_split_and_whatever_is_skipped)
{
    static const size_t keeps[] = {0, 5, 35000, SIZE_MAX};
    static const size_t pieces[] = {1, 3, 7, 8, 9, 1031, 1032, 32 * KIB - 1, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(keeps); i++) {
        rig.keep = keeps[i];
        stream.size = expected.size = 0;
        append_frame(FRAME_HEARTBEAT, 0, 0);
        append_frame(FRAME_MESSAGE, 33, 32 * KIB - 100); /* the next head straddles the buffer */
        append_frame(FRAME_VOTE, FRAME_HEAD_LIMIT, 0);
        append_frame(FRAME_PIECE, 0, 40000);
        append_frame(FRAME_MESSAGE, 1, 1);
        for (size_t j = 0; j < COUNT_OF(pieces); j++)
            assert_decodes(pieces[j], "closed its connection");
    }
}

Test(wire, an_oversized_head_ends_the_wire_before_it_is_read)
{
    append_frame(FRAME_VOTE, 4, 0);
    append_prefix(&stream, FRAME_VOTE, FRAME_HEAD_LIMIT + 1, 0);
    assert_decodes(1, "does not speak Gyre's protocol");
    assert_decodes(SIZE_MAX, "does not speak Gyre's protocol");
}

Test(wire, a_body_that_is_cut_short_is_never_reported)
{
    rig.keep = 10;
    append_prefix(&stream, FRAME_PIECE, 0, UINT32_MAX);
    append_random(&stream, &(struct dice){1}, 100000);
    append(&expected, &(uint8_t){FRAME_PIECE}, 1);
    assert_decodes(999, "closed its connection");
}

Test(wire, nothing_is_heard_after_a_last_frame_or_a_refused_one)
{
    append_frame(FRAME_BYE, 8, 0);
    append_prefix(&stream, FRAME_HEARTBEAT, 0, 0);
    assert_decodes(SIZE_MAX, "closed its connection");
    stream.data[0] = expected.data[0] = FRAME_VOTE;
    rig.refuse = true;
    assert_decodes(SIZE_MAX, "broke Gyre's protocol");
}

Test(wire, an_http_request_is_no_frame)
{
    static const char request[] = "GET /health HTTP/1.1\r\n\r\n";
    append(&stream, request, sizeof request - 1);
    assert_decodes(1, "does not speak Gyre's protocol");
}

Test(wire, garbage_ends_in_one_loss_and_reads_the_same_however_it_is_split)
{
    rig.keep = 64;
    for (struct dice dice = {0}, seeds = {0}; seeds.state < 300; dice.state = ++seeds.state) {
        stream.size = 0;
        /* Mostly zeros, or the first prefix would end it. */
        while (stream.size < 2000)
            stream.data[stream.size++] = dice_one_in(&dice, 16) ? (uint8_t)dice_roll(&dice) : 0;
        decode(&stream, SIZE_MAX);
        expected.size = 0;
        append(&expected, rig.heard.data, rig.heard.size);
        char reason[sizeof rig.reason];
        assert_decodes(dice_scale(&dice, 100), memcpy(reason, rig.reason, sizeof reason));
    }
}
