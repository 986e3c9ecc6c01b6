/* Host sends and receives, between the threads that submit them and the matcher. The loop's thread,
 * except where it says otherwise.
 *
 * Where all ranks share memory, a thread that waits for its message borrows the sleeping loop and
 * busy-polls the links itself. They stay so after it, so that a message which comes between two
 * blocking calls wakes nobody, until a request is pending for which no thread polls. */
#pragma once

#include "core/msg/tag_match.h"
#include "core/op/request_queue.h"

struct msg_requests {
    struct request_queue queue;
    struct matcher *matcher;
    /* Sets of links, with a bit for all ranks that are equal modulo 64. Both may have too many. */
    uint64_t needed; /* by a pending request */
    uint64_t busy_polled;
    size_t longest_send; /* of those that are driven, since a thread last left */
};

/* Where a receive of unknown length puts its message. Zero for any other. */
struct msg_destination {
    void **data;
    size_t *bytes;
};

extern const struct request_kind message_kind;

void msg_requests_init(struct msg_requests *requests, struct matcher *matcher);

/* Any thread. The request is of message_kind, and accepted. Its call gives the direction and the
 * buffer. With `shares_memory` all ranks do. */
void msg_requests_submit(struct msg_requests *requests, gyre_request *request, int peer, int tag,
                         struct msg_destination destination, bool shares_memory);

/* An application's thread. Moves the communicator's messages until `request` has finished, or
 * sleeping is better, or `end` has come, which is from wait_end. The rest is left to the loop. */
void msg_requests_drive(struct msg_requests *requests, const gyre_request *request, uint64_t end);
