/* Host sends and receives, between the threads that submit them and the matcher. The loop's thread,
 * except for the submission. */
#pragma once

#include "core/msg/tag_match.h"
#include "core/op/request_queue.h"

struct msg_requests {
    struct request_queue queue;
    struct matcher *matcher;
};

/* Where a receive of unknown length puts its message. Zero for any other. */
struct msg_destination {
    void **data;
    size_t *bytes;
};

extern const struct request_kind message_kind;

void msg_requests_init(struct msg_requests *requests, struct matcher *matcher);

/* Any thread. The request is of message_kind, and accepted. Its call gives the direction and the
 * buffer. */
void msg_requests_submit(struct msg_requests *requests, gyre_request *request, int peer, int tag,
                         struct msg_destination destination);
