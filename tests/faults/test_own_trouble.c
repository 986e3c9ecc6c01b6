/* Rank 1 has trouble of its own on an open wire, and every rank's error names rank 1. */
#include "faults/seam.h"
#include "host/paths.h"
#include "host/tally.h"
#include "messages/payload.h"

#include <sys/mman.h>

enum trouble {
    UNREADABLE_SEND,
    HALF_READABLE_SEND,
    UNWRITABLE_RECEIVE,
    NO_MEMORY_FOR_A_FRAME
};

static void cause(gyre_comm *comm, enum trouble trouble, gyre_result *result)
{
    const gyre_opts *opts = GYRE_OPTS(.result = result);
    char *buffer =
        mmap(NULL, LONG_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    /* The start of a frame's body may be received by memcpy, where a bad buffer is a crash. */
    CHECK(mprotect(buffer + (trouble == UNREADABLE_SEND ? 0 : 128 * KIB), 64 * KIB, PROT_NONE) ==
          0);
    if (trouble == NO_MEMORY_FOR_A_FRAME)
        seam_fail_at(0);
    if (trouble == UNWRITABLE_RECEIVE)
        gyre_recv(comm, buffer, LONG_BYTES, GYRE_U8, 0, 0, opts);
    else
        gyre_send(comm, buffer, LONG_BYTES, GYRE_U8, 0, 0, opts);
    seam_disarm();
    CHECK(munmap(buffer, LONG_BYTES) == 0);
}

static void suffer(const struct rank *self)
{
    enum trouble trouble = self->variant;
    gyre_status status = trouble == NO_MEMORY_FOR_A_FRAME ? GYRE_ERR_NO_MEMORY : GYRE_ERR_INVALID;
    gyre_result result = GYRE_RESULT_INIT;
    struct payload payload = payload_create(LONG_BYTES, 0);
    gyre_comm *comm = paths_create_comm(self);
    CHECK_OK(gyre_barrier(comm, NULL));
    rank_barrier(self);
    if (self->rank == 1) {
        cause(comm, trouble, &result);
    } else {
        if (self->rank == 0 && trouble == UNWRITABLE_RECEIVE)
            payload_send(&payload, comm, 1, 0, NULL);
        else if (self->rank == 0)
            CHECK(payload_receive(&payload, comm, 1, 0, NULL) != GYRE_OK);
        gyre_comm_watch(comm, GYRE_OPTS(.result = &result));
    }
    /* A wire that is left in the middle of a frame cannot carry the cause. */
    bool may_be_untold = self->rank != 1 && trouble == HALF_READABLE_SEND;
    tally_check_blame(
        &result, may_be_untold && result.status == GYRE_ERR_PEER_LOST ? result.status : status, 1);
    CHECK_OK(gyre_comm_destroy(comm));
    payload_discard(&payload);
}

#define TROUBLE(trouble) suffer, 3, .variant = (trouble), .settings = "transport=tcp liveness=none"

TEST_EACH_LOOP(own_trouble, an_unreadable_buffer_is_the_senders, TROUBLE(UNREADABLE_SEND))
TEST_EACH_LOOP(own_trouble, a_buffer_that_ends_early_is_too, TROUBLE(HALF_READABLE_SEND))
TEST_EACH_LOOP(own_trouble, an_unwritable_buffer_is_the_receivers, TROUBLE(UNWRITABLE_RECEIVE))
TEST_ON(own_trouble, a_failed_allocation_is_the_allocators, "loop=uring",
        TROUBLE(NO_MEMORY_FOR_A_FRAME))
