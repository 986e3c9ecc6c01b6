/* A communicator's puts and gets: those that this rank asks for, and those on the regions that it
 * keeps. The loop's thread, except where it says otherwise. */
#pragma once

#include "core/exec/buffer.h"
#include "core/exec/post.h"

/* What a request for a put or a get owns. Its call has the buffer as `out`. */
struct consignment {
    int peer;
    bool on_gpu;
    bool indirect; /* its region has proved to be out of reach */
    uint8_t token[TOKEN_BYTES];
    struct gpu_event *ready; /* held: the caller's stream has reached the call; or NULL */
    char *notice;            /* or NULL */
    size_t notice_bytes;
    int notice_tag;
    size_t count;
    struct extent blocks[]; /* ours, then as many of the peer's, then the notice; none is empty */
};

struct dock {
    /* Fixed. */
    struct team *team;
    struct post *post;

    /* Shared. */
    struct inbox submitted;

    /* The loop's. */
    struct list node; /* among the docks that have a berth */
    struct loop_poller poller;
    struct list fresh;      /* requests that have yet to be taken in */
    struct berth **by_peer; /* NULL until there is any */
    struct list berths;
    struct list notifying; /* requests whose notices are on their way */
    struct expiry expiry;
    bool released;
};

/* With a GPU, even a transfer of host memory may wait behind another's errands. */
extern const struct request_kind plain_transfer_kind, attended_transfer_kind;

void dock_init(struct dock *dock, struct post *post);

/* Any thread. The request is of one of those kinds, and accepted. */
void dock_submit(struct dock *dock, gyre_request *request);

/* Any thread. Finishes `request` when no transfer uses the region any more, which has left the
 * register. Takes over a hold. */
void dock_revoke(gyre_region *region, gyre_request *request);

/* As for a lane. */
void dock_start(struct dock *dock);
void dock_release(struct dock *dock);

/* After the release; and once that is true. */
bool dock_is_quiet(struct dock *dock);
void dock_close(struct dock *dock);

/* As for the relay. */
bool dock_on_frame(struct dock *dock, int peer, enum frame_kind kind, struct reader *head,
                   size_t body_bytes);
bool dock_on_body(struct dock *dock, int peer);
void dock_on_closed(struct dock *dock, int peer);
