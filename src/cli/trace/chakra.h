/* The vocabulary of Chakra's execution traces, for the writer and the reader. */
#pragma once

#include "cli/trace/chakra.pb-c.h"
#include "format/trace_format.h"

#define CHAKRA_VERSION "0.0.4"
#define CHAKRA_SCHEMA "1.1.1-chakra." CHAKRA_VERSION
#define CHAKRA_SUFFIX ".et"
#define CHAKRA_GROUPS_SUFFIX ".groups.json"
#define CHAKRA_ALL_RANKS "0" /* the group that needs no definition */

enum chakra_type {
    CHAKRA_INVALID = 0,
    CHAKRA_METADATA = 1,
    CHAKRA_LOAD = 2,
    CHAKRA_STORE = 3,
    CHAKRA_COMPUTE = 4,
    CHAKRA_SEND = 5,
    CHAKRA_RECEIVE = 6,
    CHAKRA_COLLECTIVE = 7
};

/* By the attribute `comm_type`. The second reduce-scatter is the one with equal blocks. */
static const uint8_t chakra_collectives[] = {
    TRACE_ALLREDUCE, TRACE_REDUCE,   TRACE_ALLGATHER,     TRACE_GATHER,        TRACE_SCATTER,
    TRACE_BROADCAST, TRACE_ALLTOALL, TRACE_REDUCESCATTER, TRACE_REDUCESCATTER, TRACE_BARRIER};
