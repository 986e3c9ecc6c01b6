/* A thread that waits for a message or a plan borrows the sleeping loop, and busy-polls the links
 * itself. They stay so after it, so that a message which comes between two blocking calls wakes
 * nobody, until one is pending for which no thread polls. The loop's thread, except where it says
 * otherwise. */
#pragma once

#include "core/msg/tag_match.h"
#include "core/op/request_queue.h"

struct drive {
    /* Fixed before the communicator opens. */
    struct matcher *matcher;
    struct request_queue *messages;
    struct loop_poller *plans; /* the collective queue's */
    bool shares_memory;        /* all ranks do, so there are no plans */
    bool needs_loop;           /* nobody drives: some link cannot be busy-polled, or not cheaply */

    uint64_t busy_polled; /* a set like the matcher's `needed` */
    size_t longest_send;  /* of those that are driven, since a thread last left */
};

/* Once the paths are chosen. */
void drive_study_paths(struct drive *drive, bool shares_memory);

/* Any thread. Whether a thread that is about to wait should drive. Beside the loop's own work on
 * sockets it should not: the two would keep handing them to each other. */
static inline bool drive_is_worthwhile(const struct drive *drive)
{
    return !drive->needs_loop &&
           (drive->shares_memory || !loop_has_background(drive->matcher->cstate->loop));
}

/* Any thread, before it submits a request that is left to the loop. */
static inline void drive_leave_to_loop(const struct drive *drive, gyre_request *request)
{
    request->is_background = !request->has_waiter && !drive->shares_memory;
    if (request->is_background)
        loop_count_background(request->loop, 1);
    request->has_waiter = false;
}

/* An application's thread. Advances the communicator's messages and plans until `request` has
 * finished, or sleeping is better, or `end` has come, which is from wait_end. The rest is left to
 * the loop. */
void drive_until_done(struct drive *drive, const gyre_request *request, uint64_t end);

/* Before a send: credit that has come since the last call may still lie in a busy-polled link. */
void drive_look_for_credit(const struct drive *drive, const struct msg *msg);

/* Ends the busy polling of links that have messages pending. If there were any, they must arm
 * again, and it returns true. */
bool drive_take_links_back(struct drive *drive);
