/* The two ends of a link, each with a real loop that the test turns by hand. */
#pragma once

#include "dice.h"

#include "loop/backend.h"
#include "net/transport.h"

#define TIMEOUT (30 * SECOND)
#define STREAM_BYTES (3 * MIB + 17) /* several times what a ring holds */

struct side {
    struct loop loop;
    struct link *link;
    struct dice dice;
    bool calling; /* a transport's function is running */

    /* It sends the first `to_send` bytes of the pattern, and receives until the end. */
    size_t to_send, sent, received;
    struct iovec parts[3];
    uint8_t inbox[100 * KIB];
    bool send_failed, ended, closing, closed;
    long end; /* the last receive's result */
};

extern struct side caller, answerer;
extern uint8_t pattern[STREAM_BYTES + 1];

/* Between these two the test makes links, has each side take one, and hangs up. */
void ends_open(const struct loop_backend *backend);
void ends_close(void);

void take(struct side *side, struct link *link);
void start_sending(struct side *side, size_t bytes);
void receive_more(struct side *side);
void hang_up(struct side *side);

void turn(uint64_t deadline);

#define TURN_UNTIL(condition)                                                                      \
    for (uint64_t deadline = clock_now() + TIMEOUT; !(condition);)                                 \
    turn(deadline)
