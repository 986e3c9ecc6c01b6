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

/* The rows of the table in setting.c. */
enum setting_id {
    SETTING_RANK,
    SETTING_SIZE,
    SETTING_LOCAL_RANK,
    SETTING_LOCAL_SIZE,
    SETTING_ADDRESS,
    SETTING_KEY,
    SETTING_HOSTID,
    SETTING_INTERFACE,
    SETTING_LOOP,
    SETTING_TRANSPORT,
    SETTING_LOG,
    SETTING_TRACE,
    SETTING_SHM,
    SETTING_GPU_PEER,
    SETTING_GPU_OVERLAP,
    SETTING_RDMA,
    SETTING_RDMA_DEVICE,
    SETTING_RDMA_TRAFFIC_CLASS,
    SETTING_GPUDIRECT,
    SETTING_SPIN,
    SETTING_CREATE_TIMEOUT,
    SETTING_DEADLINE,
    SETTING_WARN_AFTER,
    SETTING_LIVENESS,
    SETTING_SCRATCH,
    SETTING_GPU_SCRATCH,
    SETTING_GPU_MAX_BLOCKS,
    SETTING_COUNT
};

/* What tells the jobs on a host apart. A number that is not known is 0. */
struct job_identity {
    uint64_t launch; /* a hash of the launcher's name for the job that gave `rank` and `size` */
    uint64_t seed;   /* a hash of what the port of `address` was derived from */
    uint16_t ports[DERIVED_PORTS]; /* with a seed: that port, and those to try if it is taken */
};

/* Durations are nanoseconds or NEVER. An unset text is "". */
struct config {
    /* This process's place in a launcher's job, or CONFIG_UNSET. */
    int rank;
    int size;
    int local_rank;
    int local_size; /* how many of the job's ranks the launcher put on this host */
    char address[CONFIG_TEXT_BYTES];
    struct job_identity job;
    char key[CONFIG_TEXT_BYTES];
    char hostid[CONFIG_TEXT_BYTES];
    char interface[CONFIG_TEXT_BYTES];
    char trace[CONFIG_TEXT_BYTES]; /* the files' prefix */

    enum loop_choice loop;
    enum transport_choice transport;
    enum log_level log;
    bool shm;         /* may use shared memory */
    bool gpu_peer;    /* may use GPU peer memory */
    bool gpu_overlap; /* may use programmatic dependent launch */
    bool rdma;        /* may use InfiniBand or RoCE */

    char rdma_device[CONFIG_TEXT_BYTES];
    int rdma_traffic_class; /* or CONFIG_UNSET */
    bool gpudirect;

    uint64_t spin;           /* how long a thread polls after activity before it sleeps */
    uint64_t create_timeout; /* the default for gyre_comm_create */
    uint64_t deadline;       /* the default for collectives */
    uint64_t warn_after;     /* how long a collective waits before it logs for whom */
    uint64_t liveness;

    size_t scratch;     /* host staging bytes for a rank of a communicator */
    size_t gpu_scratch; /* the same on the GPU */
    int gpu_max_blocks; /* or CONFIG_UNSET */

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
