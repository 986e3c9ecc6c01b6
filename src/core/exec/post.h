/* Host sends and receives, between the threads that submit them and the mailbox. */
#pragma once

#include "core/exec/request.h"

struct post {
    /* Fixed. */
    struct mailbox *mailbox;
    bool (*connect_self)(struct post *post); /* gives this rank a wire to itself */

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

void post_init(struct post *post, struct mailbox *mailbox, bool (*connect_self)(struct post *));

/* Any thread. The request is of message_kind, and accepted. Its call's record says which way, and
 * its transfer is filled in. */
void post_submit(struct post *post, gyre_request *request);

/* The rest is for the loop's thread, and as for a lane. */
void post_start(struct post *post);
void post_release(struct post *post);
bool post_is_quiet(struct post *post); /* after the release; post_close needs that */
void post_close(struct post *post);
