/* Host sends and receives, between the threads that submit them and the matcher. The loop's thread,
 * except where it says otherwise. */
#pragma once

#include "core/msg/drive.h"

struct msg_requests {
    struct request_queue queue;
    struct matcher *matcher;
    struct drive drive;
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

/* Any thread. The inline path: sends a short message at once with no request, which would be most
 * of its time, or else does nothing. */
bool msg_requests_try_inline_send(struct msg_requests *requests, const struct call *call, int peer,
                                  int tag);
