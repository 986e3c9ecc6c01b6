/* Requests that only wait: for a point in a GPU stream. The vigil also works the relay, and passes
 * a kernel's verdict on to the team. A GPU cannot wake the loop, so this polls. */
#pragma once

#include "core/exec/relay.h"
#include "core/exec/request.h"
#include "core/record/logbook.h"
#include "gpu/gpu.h"

struct vigil {
    struct team *team;

    /* Shared. */
    struct inbox submitted;
    atomic_size_t launching;
    atomic_bool closing;
    _Atomic(struct gpu_event *) noticed; /* held: follows the last launch that has no request */
    struct logbook logbook;

    /* The loop's. */
    struct loop_poller poller;
    struct relay relay;
    struct list collectives; /* on the GPU, and so finishing in order */
    struct list others;
    uint64_t last_news, last_look, last_notes;
    uint64_t hold_end; /* NEVER until a kernel holds its stream */
};

extern const struct request_kind gpu_collective_kind, gpu_message_kind, notify_kind;

void vigil_init(struct vigil *vigil, struct team *team);

/* Any thread. Between these the vigil stays open, and works the relay: the launch may block until
 * its kernel has ended. `awaited` says that a request will follow. Gives false if it is too late.
 */
bool vigil_begin_launch(struct vigil *vigil, bool awaited);
void vigil_end_launch(struct vigil *vigil);

/* Any thread. The request is of one of those kinds, and accepted, and its `gpu` is filled in. */
void vigil_submit(struct vigil *vigil, gyre_request *request);

/* Any thread: a kernel was launched for no request. Takes over the event; a capture has none. */
void vigil_notice(struct vigil *vigil, struct gpu_event *event);

/* An application's thread. The first is for a team that has just got its GPU. The second brings the
 * recorder up to date with the kernels that have ended. */
gyre_status vigil_open_logbook(struct vigil *vigil, struct error *error);
void vigil_fetch_notes(struct vigil *vigil);

/* Any thread. The same, but only with what the kernels have spilled; says whether there was any. */
bool vigil_read_logbook(struct vigil *vigil);

/* The rest is for the loop's thread. */
void vigil_start(struct vigil *vigil);
void vigil_on_departure(struct vigil *vigil, int rank);

/* Returns false while requests remain. */
bool vigil_close(struct vigil *vigil);

/* Any thread, when nothing uses the team any more. */
void vigil_free(struct vigil *vigil);
