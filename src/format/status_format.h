/* A process's answer to `gyre status`. Whoever of the same user connects to its socket gets a
 * status_process and that many status_communicator, and sends nothing. The two ends share a machine
 * and nothing is stored, so these are plain structs; a change to them raises the version. */
#pragma once

#include "base/op_desc.h"
#include "config/config.h"
#include "format/trace_format.h"

#include <sys/socket.h>
#include <sys/un.h>

enum {
    STATUS_VERSION = 2,
    STATUS_MESSAGES = 16,
    STATUS_RECENT = 16
};

struct status_process {
    uint32_t version;
    uint32_t communicator_bytes;
    uint32_t communicator_count;
    uint64_t now; /* on the clock of the operations' times */
    char library[16];
    char loop[16];
    char hostname[72];
};

enum status_state {
    STATE_BOOTSTRAP, /* it does not know the other ranks yet */
    STATE_FORMING,
    STATE_WORKING,
    STATE_FAILED,
    STATE_CLOSING,
    STATES
};

struct status_collective {
    struct trace_operation op; /* of kind 0 if there is none; its times are 0 where not known */
    struct rank_set awaited;
    uint8_t all_entered; /* so it waits for data, from `awaited` if that is known */
};

struct status_communicator {
    char name[64];
    uint64_t token; /* 0 during the bootstrap */
    int32_t rank, size;
    uint8_t state;
    uint8_t has_gpu;
    uint8_t status;
    int32_t culprit;
    char cause[ERROR_TEXT_BYTES];
    struct rank_set lagging; /* while it is forming */

    /* By gyre_memory. */
    struct status_collective collectives[GYRE_GPU + 1];
    gyre_counters counters[GYRE_GPU + 1];
    uint32_t peers[GYRE_GPU + 1][TRACE_PATHS]; /* how many have each path, while it is working */

    uint64_t message_count; /* that are pending, with puts and gets; the first few are listed */
    struct trace_operation messages[STATUS_MESSAGES];
    uint32_t recent_count;
    struct trace_operation recent[STATUS_RECENT]; /* the latest first */

    char trace[CONFIG_TEXT_BYTES + 32]; /* the file of its rank, while that is being written */
    uint64_t trace_dropped;
};

/* The socket is abstract, so that not even a killed process leaves it behind. Its name has the
 * process's id as the process knows it, and the namespace of that, as containers may share a
 * network. `folder` is the process's in /proc. Returns the address's length. */
socklen_t status_address(const char *folder, long own_pid, struct sockaddr_un *address);

/* "GPU allreduce #118 (4096 bytes of f32, sum)"; "send to rank 2, tag 7 (16 bytes of u8)". */
struct phrase status_describe(const struct trace_operation *op);

/* "12.5 us", "3.2 s". */
struct phrase status_show_time(uint64_t nanoseconds);
