/* The settings snapshot: read once on the application's thread, then kept in read-only pages. */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "base/rank_set.h"

#include <stdbool.h>

enum loop_choice {
    LOOP_AUTO,
    LOOP_URING,
    LOOP_EPOLL
};

enum transport_choice {
    TRANSPORT_AUTO,
    TRANSPORT_SHM,
    TRANSPORT_TCP,
    TRANSPORT_RDMA
};

enum {
    CONFIG_TEXT_BYTES = 320,
    CONFIG_UNSET = -1,
    DERIVED_PORTS = 3
};

typedef char config_text[CONFIG_TEXT_BYTES];

/* X(ID, C type, name, the rest of its `struct setting`) makes SETTING_ID, the variable GYRE_ID and
 * a field of `struct config`. Durations are nanoseconds or NEVER. An unset text is "", and an unset
 * int CONFIG_UNSET. */
/* clang-format off */
#define SETTING_TABLE(X) \
    X(RANK, int, rank, TYPE_INTEGER, NULL, 0, MAX_RANKS - 1, \
      .help = "This process's rank in the job") \
    X(SIZE, int, size, TYPE_INTEGER, NULL, 1, MAX_RANKS, \
      .help = "The number of ranks in the job") \
    X(LOCAL_RANK, int, local_rank, TYPE_INTEGER, NULL, 0, MAX_RANKS - 1, \
      .help = "This process's number among the job's ranks on this host") \
    X(LOCAL_SIZE, int, local_size, TYPE_INTEGER, NULL, 1, MAX_RANKS, \
      .help = "The number of the job's ranks on this host") \
    X(ADDRESS, config_text, address, TYPE_ADDRESS, \
      .help = "Where rank 0 listens and the ranks meet") \
    X(KEY, config_text, key, TYPE_SECRET, \
      .help = "The job's secret; without one Gyre stays on loopback, and none trusts the network") \
    X(HOSTID, config_text, hostid, TYPE_TEXT, \
      .help = "This host's identity, in place of the kernel's boot id") \
    X(INTERFACE, config_text, interface, TYPE_TEXT, \
      .help = "The network interfaces that TCP may use between hosts, as eth0, ib,eth or ^docker") \
    X(LOOP, enum loop_choice, loop, TYPE_CHOICE, "auto", .choices = loops, \
      .help = "What the progress thread runs on; auto falls back from io_uring to epoll") \
    X(TRANSPORT, enum transport_choice, transport, TYPE_CHOICE, "auto", .choices = transports, \
      .help = "Forces a path for host buffers; it is an error if that path fails") \
    X(LOG, enum log_level, log, TYPE_CHOICE, "warn", .choices = levels, \
      .help = "How much Gyre writes to stderr") \
    X(TRACE, config_text, trace, TYPE_TEXT, \
      .help = "Records every operation, in a file for each rank whose path begins with this") \
    X(SHM, bool, shm, TYPE_SWITCH, "on", .choices = parse_switches, \
      .help = "Whether ranks may use shared memory") \
    X(GPU_PEER, bool, gpu_peer, TYPE_SWITCH, "on", .choices = parse_switches, \
      .help = "Whether ranks may use GPU peer memory") \
    X(GPU_OVERLAP, bool, gpu_overlap, TYPE_SWITCH, "on", .choices = parse_switches, \
      .help = "Whether a kernel may start while the one before it in its stream is ending") \
    X(GPU_GRAPH_REGISTER, bool, gpu_graph_register, TYPE_SWITCH, "on", .choices = parse_switches, \
      .help = "Whether a host's ranks map the large inputs of a graph when they capture it") \
    X(RDMA, bool, rdma, TYPE_SWITCH, "on", .choices = parse_switches, \
      .help = "Whether ranks may use InfiniBand or RoCE") \
    X(RDMA_DEVICE, config_text, rdma_device, TYPE_TEXT, \
      .help = "The RDMA ports to choose from, as mlx5, mlx5_0:1,mlx5_1:1 or ^mlx5_2") \
    X(RDMA_GID_INDEX, int, rdma_gid_index, TYPE_INTEGER, NULL, 0, 255, \
      .help = "The GID that a RoCE port uses, in place of one that reaches the peer") \
    X(RDMA_SERVICE_LEVEL, int, rdma_service_level, TYPE_INTEGER, NULL, 0, 15, \
      .help = "The service level of InfiniBand packets, and the priority of RoCE's") \
    X(RDMA_TRAFFIC_CLASS, int, rdma_traffic_class, TYPE_INTEGER, NULL, 0, 255, \
      .help = "The traffic class of RoCE packets: four times the DSCP, plus the ECN bits") \
    X(GPUDIRECT, bool, gpudirect, TYPE_SWITCH, "off", .choices = parse_switches, \
      .help = "Whether the NIC may read and write GPU memory, where a trial succeeds") \
    X(SPIN, uint64_t, spin, TYPE_DURATION, "200us", 0, 60 * SECOND, \
      .help = "How long a thread polls after activity before it sleeps") \
    X(CREATE_TIMEOUT, uint64_t, create_timeout, TYPE_DURATION, "5min", MILLISECOND, NEVER, \
      .help = "The default time-out for creating a communicator") \
    X(DEADLINE, uint64_t, deadline, TYPE_DURATION, "none", MILLISECOND, NEVER, \
      .help = "The default time-out for a collective") \
    X(WARN_AFTER, uint64_t, warn_after, TYPE_DURATION, "1min", 100 * MILLISECOND, NEVER, \
      .help = "How long a collective waits before it logs, once, which ranks have not entered it") \
    X(LIVENESS, uint64_t, liveness, TYPE_DURATION, "10s", MIN_LIVENESS_MS * MILLISECOND, NEVER, \
      .help = "The silence after which a peer counts as dead") \
    X(SCRATCH, size_t, scratch, TYPE_SIZE, "9MiB", MIN_SCRATCH, MAX_SCRATCH, \
      .help = "Host staging memory for each rank of a communicator") \
    X(GPU_SCRATCH, size_t, gpu_scratch, TYPE_SIZE, "48MiB", 4 * MIB, 1024 * MIB, \
      .help = "GPU staging memory for each rank; between hosts it also sizes the pinned memory") \
    X(GPU_MAX_BLOCKS, int, gpu_max_blocks, TYPE_INTEGER, NULL, 2, 65536, \
      .help = "The most thread blocks that a kernel keeps while it waits for peers")
/* clang-format on */

enum setting_id {
#define ID(id, ...) SETTING_##id,
    SETTING_TABLE(ID)
#undef ID
    SETTING_COUNT
};

/* What tells the jobs on a host apart. A number that is not known is 0. */
struct job_identity {
    uint64_t launch; /* a hash of the launcher's name for the job that gave `rank` and `size` */
    uint64_t seed;   /* a hash of what the port of `address` was derived from */
    uint16_t ports[DERIVED_PORTS]; /* with a seed: that port, and those to try if it is taken */
    /* The address is a node's, which may not be rank 0's, so that node's first task listens. */
    bool root_is_by_node, is_first_task;
};

struct config {
#define DECLARE(id, declared, name, ...) declared name;
    SETTING_TABLE(DECLARE)
#undef DECLARE
    struct job_identity job;

    /* Where each value came from, as static text: "GYRE_LOOP", "WORLD_SIZE", "the settings string";
     * NULL for a default. */
    const char *origins[SETTING_COUNT];
};

#define MIN_SCRATCH ((size_t)256 << 10)
#define MAX_SCRATCH ((size_t)1 << 30)
#define MIN_LIVENESS_MS 100

/* Reads defaults, then the launcher's and NCCL's variables, then GYRE_*, then `settings` (which
 * may be NULL). `environment` has the form of `environ`. Sets the log level. */
gyre_status config_load(char *const *environment, const char *settings,
                        const struct config **config, struct error *error);

/* Succeeds if `settings` is well formed and would change nothing in `config`. */
gyre_status config_check(const struct config *config, const char *settings, struct error *error);

void config_free(const struct config *config);
