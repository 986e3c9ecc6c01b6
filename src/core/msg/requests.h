/* Host sends and receives, between the threads that submit them and the matcher. */
#pragma once

#include "core/op/request.h"

struct msg_requests {
    /* Fixed. */
    struct matcher *matcher;

    /* Shared. */
    struct inbox submitted;

    /* The loop's. */
    struct loop_poller poller;
    struct list fresh; /* that have yet to begin */
    struct list requests;
    struct expiry expiry;
    bool released;
};

extern const struct request_kind message_kind;

void msg_requests_init(struct msg_requests *msg_requests, struct matcher *matcher);

/* Any thread. The request is of message_kind, and accepted. Its call's record says which way, and
 * its transfer is filled in. */
void msg_requests_submit(struct msg_requests *msg_requests, gyre_request *request);

/* The rest is for the loop's thread, and as for a lane. */
void msg_requests_start(struct msg_requests *msg_requests);
void msg_requests_release(struct msg_requests *msg_requests);
bool msg_requests_is_quiet(
    struct msg_requests *msg_requests); /* after the release; msg_requests_close needs that */
void msg_requests_close(struct msg_requests *msg_requests);
