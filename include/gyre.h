/* Gyre: collective communication for inference servers.
 *
 * Unless a function says otherwise, any thread may call it, it does not block, it concerns the
 * calling rank alone, it keeps no pointer that it is given, and it puts nothing on a CUDA stream.
 * A call that fails leaves its outputs alone and its explanation in gyre_last_error().
 * A handle that has been destroyed or released, or an impossible struct_size, gives
 * GYRE_ERR_INVALID. Only gyre_cancel and gyre_comm_abort may race with the call that ends their
 * handle.
 *
 * A forked child starts as if Gyre had never run, and calls gyre_init itself. Its parent's handles
 * give GYRE_ERR_USAGE there, and its parent's descriptors and memory from gyre_alloc are gone. A
 * child that is forked inside a callback must not return from it.
 */
#ifndef GYRE_H
#define GYRE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GYRE_API __attribute__((visibility("default")))

#define GYRE_VERSION_MAJOR 0
#define GYRE_VERSION_MINOR 1
#define GYRE_VERSION_PATCH 0

/* ---- Values ---------------------------------------------------------------------------------- */

typedef enum gyre_status {
    GYRE_OK = 0,
    GYRE_PENDING = 1,         /* not complete yet: the answer to a test or a timed wait */
    GYRE_ERR_INVALID = 2,     /* a bad argument or setting */
    GYRE_ERR_USAGE = 3,       /* a call at the wrong time or on the wrong thread */
    GYRE_ERR_NO_MEMORY = 4,   /* an allocation failed */
    GYRE_ERR_SYSTEM = 5,      /* the operating system refused */
    GYRE_ERR_CUDA = 6,        /* the CUDA driver refused */
    GYRE_ERR_UNSUPPORTED = 7, /* this build, machine or communicator cannot do that */
    GYRE_ERR_BUSY = 8,        /* no room now, or still in use; nothing was changed */
    GYRE_ERR_TIMEOUT = 9,     /* a deadline passed */
    GYRE_ERR_PEER_LOST = 10,  /* a peer died, fell silent or broke the protocol */
    GYRE_ERR_MISMATCH = 11,   /* ranks disagree */
    GYRE_ERR_DENIED = 12,     /* the key is missing or wrong, or a region is closed */
    GYRE_ERR_ABORTED = 13,    /* a rank called gyre_comm_abort */
    GYRE_ERR_CANCELLED = 14,  /* gyre_cancel or gyre_comm_destroy ended the operation */
    GYRE_ERR_CLOSED = 15,     /* a rank destroyed the communicator: a clean end, not a death */
    GYRE_ERR_TRUNCATED = 16,  /* a message was longer than its receive */
    GYRE_ERR_EXCLUDED = 17,   /* a shrink goes on without this rank */
    GYRE_ERR_NO_QUORUM = 18   /* too few ranks are left to shrink to */
} gyre_status;

typedef enum gyre_dtype {
    GYRE_I8 = 0,
    GYRE_U8 = 1,
    GYRE_I32 = 2,
    GYRE_U32 = 3,
    GYRE_I64 = 4,
    GYRE_U64 = 5,
    GYRE_F16 = 6,
    GYRE_F32 = 7,
    GYRE_F64 = 8,
    GYRE_BF16 = 9,
    GYRE_F8E4M3 = 10,
    GYRE_F8E5M2 = 11,
    GYRE_BOOL = 12, /* a byte, true unless it is 0 */
    GYRE_I16 = 13,
    GYRE_U16 = 14
} gyre_dtype;

/* Every rank gets the same bits, on the CPU and on the GPU; docs/numerics.md has the rules.
 * For GYRE_BOOL a sum and a maximum are "or", a product and a minimum are "and", results are 0 or
 * 1, and an average or a scale is refused. */
typedef enum gyre_op {
    GYRE_SUM = 0,
    GYRE_PROD = 1,
    GYRE_MAX = 2,
    GYRE_MIN = 3,
    GYRE_AVG = 4,
    GYRE_AND = 5, /* these three are bitwise, and refused for floats */
    GYRE_OR = 6,
    GYRE_XOR = 7
} gyre_op;

typedef enum gyre_memory {
    GYRE_HOST = 0,
    GYRE_GPU = 1
} gyre_memory;

#define GYRE_FOREVER UINT64_MAX
#define GYRE_ANY_PEER (-1)
#define GYRE_NO_COLOR (-1)
#define GYRE_ANY_RANK (-32768)

typedef struct gyre_comm gyre_comm;
typedef struct gyre_moe gyre_moe;
typedef struct gyre_queue gyre_queue;
typedef struct gyre_region gyre_region;
typedef struct gyre_request gyre_request;

/* ---- Completion ------------------------------------------------------------------------------ */

typedef struct gyre_result {
    size_t struct_size; /* set by GYRE_RESULT_INIT; 0 is an error */
    gyre_status status;
    int peer;     /* the sender of a message, or the rank at fault; else -1 */
    size_t bytes; /* written to the output, or sent by gyre_send; 0 after any other failure
                   * than GYRE_ERR_TRUNCATED, which gives the message's whole length */
    /* What failed, where, and what to try; "" on success. Gyre owns the text. It lasts until the
     * callback has returned and the request is released, and then for 1,024 further failures in
     * this process: copy it to keep it. */
    const char *message;
} gyre_result;

/* clang-format off */
#define GYRE_RESULT_INIT {sizeof(gyre_result), GYRE_PENDING, -1, 0, ""}
/* clang-format on */

/* `result` is valid until the callback returns. On the progress thread a callback must be brief.
 * It may submit host operations with a callback or a request, abort and destroy; a blocking call
 * or a GPU submission there fails with GYRE_ERR_USAGE. From a queue it may do anything. */
typedef void (*gyre_callback)(const gyre_result *result, void *user);

/* How an operation runs and reports. Zero means the default, and NULL means all defaults.
 *
 * With a callback or a request, a call either returns an error and never completes, or returns
 * GYRE_OK and completes exactly once, never inside that call unless `will_wait` allows it. With
 * neither, a host operation blocks and returns its status, and a GPU operation is just enqueued on
 * its stream, and so has no `result`.
 *
 * After completion nobody writes to the buffers, whatever the status, except that after a failure a
 * stalled peer may write to memory that the caller opened to peers: see gyre_alloc and
 * gyre_deregister.
 *
 * With both, the request completes after a callback on the progress thread has returned, but does
 * not wait for a queue to be drained. */
typedef struct gyre_opts {
    size_t struct_size; /* set by GYRE_OPTS_INIT or GYRE_OPTS; 0 is an error */
    gyre_callback callback;
    void *user;
    gyre_queue *queue;      /* run the callback where this queue is drained */
    gyre_request **request; /* get a handle; give it to gyre_wait or gyre_request_release */
    gyre_result *result;    /* from GYRE_RESULT_INIT; must live until completion fills it */
    gyre_memory memory;     /* where the buffers are */
    void *stream;           /* a cudaStream_t; with GYRE_HOST it is an error */
    /* Or GYRE_FOREVER. A host operation's time runs from its submission, a GPU operation's from
     * the start of its kernel, in each replay of a graph anew. The default is the `deadline`
     * setting, and `create_timeout` for the set-up calls. */
    uint64_t timeout_ms;
    /* With GYRE_SUM: this rank's input counts `*scale` times. It is read during the call. All ranks
     * give one or none does, and theirs may differ. For integers it is a whole number. */
    const double *scale;
    /* In its place, with GYRE_GPU: one element of the dtype in GPU memory, which the kernel reads.
     */
    const void *gpu_scale;
    /* Nonzero, with a request and no callback: the caller's next step is to wait for it. That makes
     * a blocking call which can be interrupted, and is as fast as one. The operation may complete
     * inside the call, which spins for 5 microseconds at most and then sets `*request` to NULL.
     * Otherwise it may advance only while the request is waited on, until that is tested, cancelled
     * or released, or a wait has outlasted the `spin` setting. In a group it changes nothing. */
    uint64_t will_wait;
} gyre_opts;

/* clang-format off */
#define GYRE_OPTS_INIT \
    {sizeof(gyre_opts), NULL, NULL, NULL, NULL, NULL, GYRE_HOST, NULL, 0, NULL, NULL, 0}
/* clang-format on */

#ifndef __cplusplus
/* Options in place, for C: gyre_allreduce(..., GYRE_OPTS(.callback = done, .user = job)). */
#define GYRE_OPTS(...) (&(const gyre_opts){.struct_size = sizeof(gyre_opts), __VA_ARGS__})
#endif

/* Blocks until the operation completes, releases the handle and returns the operation's status.
 * One thread may wait for a request, once. On the progress thread, waiting for an incomplete
 * request fails with GYRE_ERR_USAGE and keeps the handle; so does waiting for a GPU operation of
 * this thread's open group. */
GYRE_API gyre_status gyre_wait(gyre_request *request);

/* Returns GYRE_PENDING or the operation's status. The handle stays the caller's. Testing a
 * set-up call's request does that call's work, and so may block briefly. */
GYRE_API gyre_status gyre_test(gyre_request *request);

/* gyre_test that waits for up to `timeout_us` (or GYRE_FOREVER), and advances the operation as
 * gyre_wait does; a set-up call's work may outlast the limit. When the time passes it returns
 * GYRE_PENDING, and the operation goes on. The handle stays the caller's either way, and several
 * threads may wait at once. Unless the limit is 0 it fails where gyre_wait would. */
GYRE_API gyre_status gyre_wait_for(gyre_request *request, uint64_t timeout_us);

/* Asks that the operation end early with GYRE_ERR_CANCELLED; it still completes exactly once, and
 * may have succeeded already. Only a host receive, a put, a get, a watch and a notification end
 * alone: cancelling anything else fails its communicator on every rank. A group's request cannot be
 * cancelled. The handle stays the caller's. */
GYRE_API gyre_status gyre_cancel(gyre_request *request);

/* Gives up the handle without waiting; the operation goes on. NULL is ignored. */
GYRE_API gyre_status gyre_request_release(gyre_request *request);

/* A queue holds callbacks until the application runs them. The caller owns it until
 * gyre_queue_destroy. It needs no gyre_init. */
GYRE_API gyre_status gyre_queue_create(gyre_queue **queue);

/* A descriptor for epoll, libuv or asyncio that is readable while the queue has work, or -1 for a
 * bad queue. The queue owns it: neither read it nor close it. */
GYRE_API int gyre_queue_fd(const gyre_queue *queue);

/* Runs the callbacks that are ready, in order, on this thread, and stores their number in `ran`
 * unless that is NULL. It waits for no operation. It also does the work of the set-up calls that
 * named the queue, which may block briefly, and may unmap as gyre_release_mappings says. Not on the
 * progress thread. */
GYRE_API gyre_status gyre_queue_drain(gyre_queue *queue, size_t *ran);

/* Fails with GYRE_ERR_BUSY while a callback has yet to start from the queue. NULL is ignored. */
GYRE_API gyre_status gyre_queue_destroy(gyre_queue *queue);

/* ---- The library ----------------------------------------------------------------------------- */

/* The first call freezes the settings (defaults, then the launcher's and NCCL's variables, then
 * GYRE_*, then `settings`: "key=value key=value" or NULL) and starts the process's one progress
 * thread. It blocks briefly. Calls are counted; a later one fails if its `settings` conflict. Not
 * on the progress thread. */
GYRE_API gyre_status gyre_init(const char *settings);

/* Undoes one gyre_init. The last one stops the thread and forgets the settings, and fails with
 * GYRE_ERR_BUSY while a communicator exists. It blocks briefly, or as gyre_comm_destroy would if
 * that was called on the progress thread. Not on the progress thread. */
GYRE_API gyre_status gyre_finalize(void);

/* The explanation of this thread's last failed call, valid until its next one; "" if none. */
GYRE_API const char *gyre_last_error(void);

/* Static strings: "GYRE_ERR_TIMEOUT"; "0.1.0"; "uring" or "epoll" ("" before gyre_init). */
GYRE_API const char *gyre_status_name(gyre_status status);
GYRE_API const char *gyre_version(void);
GYRE_API const char *gyre_loop_name(void);

/* This process's number among the ranks that the launcher started on its host, from 0: the usual
 * choice of a GPU. It is the `local_rank` setting: -1 before gyre_init, or if no launcher says. */
GYRE_API int gyre_local_rank(void);

/* Sets `*value` to a setting in force, as text such as "10s" (the key is hidden), valid until this
 * thread calls again. Sets `*source` to the variable that gave it, such as "GYRE_LIVENESS", or to
 * "the settings string", or to "" for a default. Either may be NULL. It needs gyre_init. */
GYRE_API gyre_status gyre_setting(const char *name, const char **value, const char **source);

typedef enum gyre_log_level {
    GYRE_LOG_ERROR = 1,
    GYRE_LOG_WARN = 2,
    GYRE_LOG_INFO = 3,
    GYRE_LOG_DEBUG = 4
} gyre_log_level;

/* Adds a line to Gyre's log, if the `log` setting shows that level: for layers on top of Gyre. */
GYRE_API gyre_status gyre_log(gyre_log_level level, const char *text);

/* ---- Communicators --------------------------------------------------------------------------- */

/* Plain bytes that hold a bootstrap address and a random key: keep them as secret as the job's
 * data. */
typedef struct gyre_id {
    unsigned char bytes[128];
} gyre_id;

/* Makes this process the bootstrap root of one communicator: the place where its ranks find each
 * other. The application hands the id to all ranks, by any means or by forking them; this process
 * need not be one of them, but must stay initialised until they have all been created. It blocks
 * briefly. Not on the progress thread. */
GYRE_API gyre_status gyre_id_create(gyre_id *id);

typedef struct gyre_comm_spec {
    size_t struct_size; /* set by GYRE_COMM_SPEC_INIT or GYRE_COMM_SPEC; 0 is an error */
    int rank;           /* or GYRE_ANY_RANK, for one that no other claims; see gyre_comm_grow */
    int size;           /* 0 takes rank and size from the launcher */
    /* The bootstrap root: "host:port" or "[v6]:port" of rank 0, or an id, not both. With neither,
     * the launcher's address. */
    const char *address;
    const gyre_id *id;
    /* The job's secret; the default is the `key` setting, and an id brings its own. With no key
     * Gyre stays on loopback, and admits only this user; "none" says that the network is
     * trusted. */
    const char *key;
    /* "host" or "host:port" at which peers reach this rank. The default is by the `interface`
     * setting, or else the address from which this rank reaches the bootstrap root. */
    const char *listen;
    /* For messages, at most 63 bytes, the same on all ranks. Communicators that are being created
     * at one address at the same time need different names. */
    const char *name;
    int use_gpu;          /* nonzero: also carry buffers of the caller's current CUDA device */
    uint64_t liveness_ms; /* silence after which a peer counts as dead, or GYRE_FOREVER */
    size_t scratch_bytes; /* host staging memory for this rank; the ranks use the least of theirs */
    /* Any number that all ranks must share, such as a hash of the model; if they do not, the
     * creation fails on all with GYRE_ERR_MISMATCH. Splits, shrinks and growths inherit it. */
    uint64_t fingerprint;
    /* For a layer whose callers never ask for a status. Unless 0, a GPU operation that fails holds
     * its stream until this rank aborts or destroys the communicator. After so long with neither,
     * Gyre logs the cause and the kernel ends with a CUDA error, which spoils the context. Such
     * kernels never let the next one start early, and a receive that is just enqueued needs a
     * message of its very length. Splits, shrinks and growths inherit it. */
    uint64_t hold_ms;
    /* The most thread blocks that a kernel keeps while it waits for peers, so that the caller's own
     * kernels have room beside it: 2 or more. The default is the `gpu_max_blocks` setting, and the
     * ranks use the least of theirs. Splits, shrinks and growths inherit it. */
    uint64_t max_blocks;
} gyre_comm_spec;

/* clang-format off */
#define GYRE_COMM_SPEC_INIT \
    {sizeof(gyre_comm_spec), 0, 0, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0}
/* clang-format on */

#ifndef __cplusplus
#define GYRE_COMM_SPEC(...)                                                                        \
    (&(const gyre_comm_spec){.struct_size = sizeof(gyre_comm_spec), __VA_ARGS__})
#endif

/* Forms a communicator: a set-up call. All ranks call it, in any order; a NULL `spec` takes
 * everything from the launcher. Not on the progress thread, and not during a stream capture.
 *
 * Without a callback or a request it blocks, and sets `*comm` on success. With one it sets `*comm`
 * on returning GYRE_OK, and the caller destroys that handle however the creation ends. Set-up work
 * that can block runs on the application's threads, so creation advances only while its request is
 * waited on or tested or its queue is drained, and its callback needs a queue. Waiting for one
 * creation also advances the others that the same thread began. */
GYRE_API gyre_status gyre_comm_create(const gyre_comm_spec *spec, gyre_comm **comm,
                                      const gyre_opts *opts);

/* Forms one communicator for each `color` (0 or more), of the ranks that gave it, ordered by `key`
 * and then by their rank in `comm`. A rank that gives GYRE_NO_COLOR gets NULL. `name` may be NULL.
 * The new communicator has the old one's GPU and settings, and then lives on its own.
 *
 * All ranks call it, in the order of the host collectives. It is a set-up call, and completes and
 * sets `*part` as gyre_comm_create does. */
GYRE_API gyre_status gyre_comm_split(gyre_comm *comm, int color, int key, const char *name,
                                     gyre_comm **part, const gyre_opts *opts);

/* -1 for a bad handle, and until it has formed if the call did not give this rank's number. */
GYRE_API int gyre_comm_rank(const gyre_comm *comm);
GYRE_API int gyre_comm_size(const gyre_comm *comm);

/* GYRE_PENDING during creation, then GYRE_OK, or the first failure, which is final. Lock-free.
 * After synchronising a stream, GYRE_OK says that its operations' outputs are good. With a failure
 * it puts the cause in gyre_last_error(). */
GYRE_API gyre_status gyre_comm_status(const gyre_comm *comm);

/* Sets `*path` to a static name for how buffers in `memory` reach `peer`: "self", "shm", "rdma" or
 * "tcp", and for the GPU "self", "peer" (peer memory), "pinned" (host memory that both GPUs map),
 * "direct" (GPUDirect RDMA) or "relay" (the proxy: pinned memory, then the host's path). */
GYRE_API gyre_status gyre_comm_path(const gyre_comm *comm, int peer, gyre_memory memory,
                                    const char **path);

/* An operation that completes when the communicator fails, with the cause, or when any rank
 * destroys it, with GYRE_ERR_CLOSED. Its time-out (none by default) and gyre_cancel end the watch
 * alone. Without a callback or a request it blocks. */
GYRE_API gyre_status gyre_comm_watch(gyre_comm *comm, const gyre_opts *opts);

/* Fails the communicator on every rank with GYRE_ERR_ABORTED, unless it has failed already.
 * Pending operations complete and streams are released. The handle must still be destroyed. */
GYRE_API gyre_status gyre_comm_abort(gyre_comm *comm);

/* The same, and every rank's error ends with `cause`, such as "out of KV blocks", made into one
 * line of UTF-8 and cut to 200 bytes. It may be NULL. */
GYRE_API gyre_status gyre_comm_abort_with(gyre_comm *comm, const char *cause);

/* Cancels what is pending, lets peers finish what has completed here, says goodbye, frees the GPU
 * scratch and releases the handle, which no call may use from then on. NULL is ignored.
 *
 * It needs no peer to call it. On the progress thread it returns at once. Elsewhere it blocks until
 * all that it has sent has reached the peers, so the process may then exit. It gives up on a peer
 * that is silent for the liveness period (10 s if that is none). It then waits up to a second for
 * the pending operations; a GPU operation whose stream is held up by other work completes when the
 * stream reaches it. Scratch that it cannot free yet goes in one of the later calls that
 * gyre_release_mappings lists. Graphs that captured operations stay safe to launch, and fill their
 * outputs with all-ones bits. */
GYRE_API gyre_status gyre_comm_destroy(gyre_comm *comm);

/* ---- Suspension ------------------------------------------------------------------------------ */

/* The first waits for the communicator's GPU operations and graph launches, and frees its GPU
 * scratch, of which it keeps a copy on the host. The second brings that back at the same addresses,
 * so graphs that were captured before work again. In between, GPU collectives and messages are
 * refused with GYRE_ERR_USAGE, and launching such a graph fails the communicator.
 *
 * All ranks call them, in the order of the host collectives. They are set-up calls, one at a time
 * on a communicator, as gyre_alloc is. Lack of memory fails one on every rank, and leaves the
 * communicator as it was. */
GYRE_API gyre_status gyre_comm_suspend(gyre_comm *comm, const gyre_opts *opts);
GYRE_API gyre_status gyre_comm_resume(gyre_comm *comm, const gyre_opts *opts);

typedef struct gyre_gpu_memory {
    size_t struct_size;      /* set by GYRE_GPU_MEMORY_INIT; 0 is an error */
    size_t scratch_bytes;    /* what a suspension frees, or has freed */
    size_t persistent_bytes; /* what it does not; buffers from gyre_alloc do not count */
    int suspended;
} gyre_gpu_memory;

/* clang-format off */
#define GYRE_GPU_MEMORY_INIT {sizeof(gyre_gpu_memory), 0, 0, 0}
/* clang-format on */

/* Fills `memory` with this rank's GPU memory for a communicator that has formed. */
GYRE_API gyre_status gyre_comm_gpu_memory(const gyre_comm *comm, gyre_gpu_memory *memory);

/* ---- Recovery -------------------------------------------------------------------------------- */

typedef struct gyre_shrink_spec {
    size_t struct_size; /* set by GYRE_SHRINK_SPEC_INIT or GYRE_SHRINK_SPEC; 0 is an error */
    /* Ranks to leave out even if they live. It is enough that one survivor names a rank. */
    const int *exclude;
    size_t exclude_count;
    /* The fewest ranks that may go on. The default is a majority, or half with rank 0 among them,
     * so that the two sides of a cut network cannot both go on. */
    int quorum;
    const char *name; /* default: the old one's */
} gyre_shrink_spec;

/* clang-format off */
#define GYRE_SHRINK_SPEC_INIT {sizeof(gyre_shrink_spec), NULL, 0, 0, NULL}
/* clang-format on */

#ifndef __cplusplus
#define GYRE_SHRINK_SPEC(...)                                                                      \
    (&(const gyre_shrink_spec){.struct_size = sizeof(gyre_shrink_spec), __VA_ARGS__})
#endif

/* Forms a communicator of the ranks of `comm` that are left, in their old order, with its GPU and
 * settings. `comm` may have failed or still work; it is not changed, and the caller still destroys
 * it. `spec` may be NULL.
 *
 * All survivors call it, one at a time on a communicator. It waits for every rank that lives and is
 * not excluded, until that one calls or destroys `comm`. A rank that dies, gives up or runs short
 * of descriptors or memory meanwhile is left out too, and so is one end of each link that is cut.
 * One that the others leave out gets GYRE_ERR_EXCLUDED, or GYRE_ERR_NO_QUORUM if they are gone.
 * Destroying `comm` cancels the call. After a very late death the new communicator has failed
 * already, on all survivors: shrink that one too.
 *
 * It is a set-up call that sets `*smaller` when it succeeds, so that variable must live until
 * then. */
GYRE_API gyre_status gyre_comm_shrink(gyre_comm *comm, const gyre_shrink_spec *spec,
                                      gyre_comm **smaller, const gyre_opts *opts);

/* Forms a communicator of all ranks of `comm`, which must work and is not changed, and of
 * newcomers. All its ranks call this, and each newcomer calls gyre_comm_create with the new size
 * and either the rank that it claims or GYRE_ANY_RANK. The old ranks keep their order and take the
 * lowest numbers that nobody claims. So a replacement that claims a vacated rank puts them all back
 * in place. A newcomer with another fingerprint fails the growth, with GYRE_ERR_MISMATCH.
 *
 * Of `spec`, which may be NULL, it reads `size`, `address` or `id`, `key`, `listen` and `name`.
 * Each defaults to that of the creation that `comm` descends from, except that an id serves only
 * once. The address belongs to rank 0 of `comm`, or to a newcomer that claims rank 0.
 *
 * It is a set-up call, and completes and sets `*grown` as gyre_comm_create does. */
GYRE_API gyre_status gyre_comm_grow(gyre_comm *comm, const gyre_comm_spec *spec, gyre_comm **grown,
                                    const gyre_opts *opts);

/* What `rank` was in the communicator that this one was shrunk, grown or split from. -1 for a
 * newcomer, for the ranks of a plain creation, and for a bad argument. */
GYRE_API int gyre_comm_former_rank(const gyre_comm *comm, int rank);

/* For a communicator from gyre_comm_shrink: sets `*count` to how many of the old one's collectives
 * in `memory` had succeeded on all survivors when they called. It is the same on all ranks, which
 * resume with the next; some may have had success with that one too. Synchronise the streams before
 * the shrink, or GPU collectives that are still running do not count. For other communicators it is
 * 0. */
GYRE_API gyre_status gyre_comm_resume_point(const gyre_comm *comm, gyre_memory memory,
                                            uint64_t *count);

/* ---- Collectives ------------------------------------------------------------------------------
 *
 * All ranks call a collective, with the same count, dtype, op, root and memory. Host collectives
 * match in the order of submission. GPU collectives match in the order in which the host issued
 * them, eagerly or by launching a graph, on whatever streams. A CUDA graph can capture every GPU
 * form that has no callback and no request. It then has event nodes, so it cannot be the body of a
 * conditional node or be launched from the device. Two threads must not issue a communicator's GPU
 * collectives at the same time.
 *
 * A GPU collective that fails, or is skipped after a failure, fills its outputs with all-ones bits
 * (NaN in every float type), in place too. It then releases its stream with no CUDA error, unless
 * spec.hold_ms is set. A call that is refused leaves its buffers alone.
 *
 * Counts and offsets are in elements, and buffers are aligned to an element. A buffer is Gyre's
 * until the operation completes, or, on the GPU, until the stream has passed it; one that a rank
 * does not use may be NULL. `in` and `out` do not overlap, except as "in place" says. Arrays of
 * counts and offsets have an entry for each rank and are copied by the call; NULL offsets mean one
 * block after another. */

/* Every `out` gets the reduction of all `in`. In place: in == out. */
GYRE_API gyre_status gyre_allreduce(gyre_comm *comm, const void *in, void *out, size_t count,
                                    gyre_dtype dtype, gyre_op op, const gyre_opts *opts);

/* The same, but only the root's `out` gets it. In place: in == out. */
GYRE_API gyre_status gyre_reduce(gyre_comm *comm, const void *in, void *out, size_t count,
                                 gyre_dtype dtype, gyre_op op, int root, const gyre_opts *opts);

/* Each `in` has a block of `count` for each rank, whose `out` gets the reduction of those blocks.
 * In place: `out` is this rank's block of `in`. */
GYRE_API gyre_status gyre_reducescatter(gyre_comm *comm, const void *in, void *out, size_t count,
                                        gyre_dtype dtype, gyre_op op, const gyre_opts *opts);

/* The same with blocks of `counts`, which all ranks agree on, at this rank's `offsets` in `in`. */
GYRE_API gyre_status gyre_reducescatterv(gyre_comm *comm, const void *in, void *out,
                                         const size_t *counts, const size_t *offsets,
                                         gyre_dtype dtype, gyre_op op, const gyre_opts *opts);

/* Every `out` gets the root's `in`. In place: in == out. */
GYRE_API gyre_status gyre_broadcast(gyre_comm *comm, const void *in, void *out, size_t count,
                                    gyre_dtype dtype, int root, const gyre_opts *opts);

/* A broadcast of up to 4 GiB of host bytes, whose length only the root knows. The root gives
 * `*data` and `*bytes`. On the others success sets them, to memory that the caller frees with
 * free(); so there the two variables must live until completion. */
GYRE_API gyre_status gyre_broadcast_bytes(gyre_comm *comm, void **data, size_t *bytes, int root,
                                          const gyre_opts *opts);

/* Every `out` gets each rank's `in` of `count`, as blocks in rank order. In place: `in` is this
 * rank's block of `out`. */
GYRE_API gyre_status gyre_allgather(gyre_comm *comm, const void *in, void *out, size_t count,
                                    gyre_dtype dtype, const gyre_opts *opts);

/* The same with blocks of `counts`, which all ranks agree on, at this rank's `offsets` in `out`. */
GYRE_API gyre_status gyre_allgatherv(gyre_comm *comm, const void *in, void *out,
                                     const size_t *counts, const size_t *offsets, gyre_dtype dtype,
                                     const gyre_opts *opts);

/* Like gyre_allgather, but only the root's `out` gets the blocks. */
GYRE_API gyre_status gyre_gather(gyre_comm *comm, const void *in, void *out, size_t count,
                                 gyre_dtype dtype, int root, const gyre_opts *opts);

/* Each `out` gets its rank's block of `count` from the root's `in`. In place: the root's `out` is
 * its block of `in`. */
GYRE_API gyre_status gyre_scatter(gyre_comm *comm, const void *in, void *out, size_t count,
                                  gyre_dtype dtype, int root, const gyre_opts *opts);

/* Block j of rank i's `in` becomes block i of rank j's `out`; a block has `count`.
 * In place: in == out; on the host that takes a copy of the input. */
GYRE_API gyre_status gyre_alltoall(gyre_comm *comm, const void *in, void *out, size_t count,
                                   gyre_dtype dtype, const gyre_opts *opts);

/* The same with any blocks: in_counts[j] on rank i equals out_counts[i] on rank j. */
GYRE_API gyre_status gyre_alltoallv(gyre_comm *comm, const void *in, const size_t *in_counts,
                                    const size_t *in_offsets, void *out, const size_t *out_counts,
                                    const size_t *out_offsets, gyre_dtype dtype,
                                    const gyre_opts *opts);

/* Completes when all ranks have entered it; with GYRE_GPU, when all their streams have. */
GYRE_API gyre_status gyre_barrier(gyre_comm *comm, const gyre_opts *opts);

/* A transformer layer's all-reduce, residual add and RMSNorm, on `tokens` rows of `hidden` (1 to
 * 32,768) elements of f16, bf16 or f32. On the GPU it is one kernel for a decode step's few rows,
 * and otherwise two; docs/algorithms.md has the rule.
 *
 *   new_residual = sum of all `in` + residual
 *   out          = new_residual / sqrt(mean of its row's squares + epsilon) * weight
 *
 * `weight` has one row. The residual, the weight and epsilon are each rank's own. A row's result
 * depends on no other row; docs/numerics.md has the roundings. In place: out == in, and
 * new_residual == residual or `in`, if `out` is not. */
GYRE_API gyre_status gyre_allreduce_rmsnorm(gyre_comm *comm, const void *in, const void *residual,
                                            const void *weight, void *out, void *new_residual,
                                            size_t tokens, size_t hidden, gyre_dtype dtype,
                                            float epsilon, const gyre_opts *opts);

#define GYRE_FP8_GROUP 128 /* values that share a scale in a cast */

/* The arguments of gyre_allreduce_rmsnorm, and more. */
typedef struct gyre_rmsnorm {
    size_t struct_size; /* set by GYRE_RMSNORM_INIT or GYRE_RMSNORM; 0 is an error */
    const void *in, *residual, *weight;
    void *out, *new_residual;
    size_t tokens, hidden;
    gyre_dtype dtype;
    float epsilon;
    /* Unless NULL, these get `out` cast to GYRE_F8E4M3, and a scale for each `fp8_group` values of
     * a row. That is GYRE_FP8_GROUP, or `hidden`, which is the default. `hidden` is a multiple of
     * it and of 16, and `out` and `fp8_out` are aligned to 16 bytes. */
    void *fp8_out;
    float *fp8_scales;
    size_t fp8_group;
    double weight_offset; /* added to each weight in f32: 1 for a model that stores them as 1 + w */
} gyre_rmsnorm;

/* clang-format off */
#define GYRE_RMSNORM_INIT \
    {sizeof(gyre_rmsnorm), NULL, NULL, NULL, NULL, NULL, 0, 0, GYRE_BF16, 0, NULL, NULL, 0, 0}
/* clang-format on */

#ifndef __cplusplus
#define GYRE_RMSNORM(...) (&(const gyre_rmsnorm){.struct_size = sizeof(gyre_rmsnorm), __VA_ARGS__})
#endif

GYRE_API gyre_status gyre_allreduce_rmsnorm_with(gyre_comm *comm, const gyre_rmsnorm *norm,
                                                 const gyre_opts *opts);

/* The same for sequence parallelism. `in` has a block of `tokens` rows for each rank, and the other
 * buffers have only this rank's rows. In place: `out` is this rank's block of `in`, and
 * new_residual == residual. */
GYRE_API gyre_status gyre_reducescatter_rmsnorm(gyre_comm *comm, const gyre_rmsnorm *norm,
                                                const gyre_opts *opts);

/* An all-to-all for mixture-of-experts, whose receivers learn the counts. `in` and `out` have a
 * block of `capacity` rows of `width` (1 or more) elements for each rank. The first in_counts[j]
 * rows of rank i's block j go to block i of rank j, which sets out_counts[i] and leaves the other
 * rows alone. The same call with those counts sends the experts' answers back.
 *
 * The two arrays of counts do not overlap, and are in opts.memory. On the host `in_counts` is read
 * by the call, and a count below 0 or above `capacity` is refused. On the GPU the kernel reads it,
 * in each replay of a graph anew, and such a count fails the communicator with GYRE_ERR_INVALID;
 * the result's `bytes` are those of all of `out`. If the operation fails, `out_counts` is zeroed.
 */
GYRE_API gyre_status gyre_dispatch(gyre_comm *comm, const void *in, const int32_t *in_counts,
                                   void *out, int32_t *out_counts, size_t capacity, size_t width,
                                   gyre_dtype dtype, const gyre_opts *opts);

/* ---- Mixtures of experts ----------------------------------------------------------------------
 *
 * A dispatch takes each token to the ranks of the experts that it names, and groups the rows there
 * by expert. A combine brings the experts' results back, and sums them for each token. Both are
 * collectives. docs/moe.md has examples.
 *
 * Each rank has `local_experts` slots for experts: rank r's begin at r * local_experts. All buffers
 * and tables of a call are in opts.memory, which is that of the gyre_moe, and on the GPU kernels
 * read them in each replay of a graph anew. Rows are aligned to 16 bytes.
 *
 * A gyre_moe serves one dispatch at a time, and then at most one combine of it; take two to overlap
 * two batches. On the host a call that is out of order or has a bad id, table or count is refused,
 * and so, with GYRE_ERR_BUSY, is one before the last has completed. On the GPU such a call fails
 * the communicator. So do more rows than the capacity, in either memory. Nothing is overrun, and a
 * dispatch that fails zeroes its counts and offsets. */

typedef enum gyre_moe_layout {
    GYRE_MOE_PACKED = 0, /* one expert's rows after another's */
    GYRE_MOE_PADDED = 1  /* each expert has capacity / local_experts rows */
} gyre_moe_layout;

typedef struct gyre_moe_spec {
    size_t struct_size;   /* set by GYRE_MOE_SPEC_INIT or GYRE_MOE_SPEC; 0 is an error */
    size_t experts;       /* ids are below this */
    size_t local_experts; /* default: experts / ranks, rounded up; at most 1,024 slots in all */
    size_t top_k;         /* ids for each token: 1 to 64 */
    size_t max_tokens;    /* of one rank in one dispatch; times top_k, below 2^21 */
    size_t hidden;    /* elements of a token and of a result: a multiple of 16 bytes, to 1 MiB */
    gyre_dtype dtype; /* of those: f16, bf16 or f32 */
    gyre_moe_layout layout;
    /* The rows that a rank's experts have together. The default holds any routing. */
    size_t capacity;
    size_t alignment; /* GYRE_MOE_PACKED: each expert's rows begin at a multiple of it, to 4,096 */
    /* For tokens that the caller has quantised: the bytes of one, a multiple of 16, and those of
     * its scales, a multiple of 4. Either may be 0. Gyre moves them as they are. */
    size_t token_bytes, scale_bytes;
    /* In their place, nonzero: the dispatch casts tokens to GYRE_F8E4M3, with an f32 scale for each
     * GYRE_FP8_GROUP values, of which `hidden` is a multiple. docs/numerics.md has the roundings.
     */
    uint64_t cast_to_fp8;
} gyre_moe_spec;

typedef struct gyre_moe_tokens {
    size_t struct_size; /* set by GYRE_MOE_TOKENS_INIT or GYRE_MOE_TOKENS; 0 is an error */
    size_t count;       /* 0 to max_tokens; ranks may differ */
    const void *rows;
    const void *scales; /* with spec.scale_bytes */
    const void *ids;    /* top_k for each token; -1 means none */
    uint64_t id_bytes;  /* 4 for int32_t, which is the default, or 8 for int64_t */
    /* The rest may be NULL. Tokens from `*live_count` (0 to `count`) on go nowhere. */
    const int32_t *live_count;
    /* By expert, its slot, or -1 for none. The default is its id. Each rank has its own table, so
     * they can share the copies of an expert among them. */
    const int32_t *placement;
    /* Masks or renumbers ranks: the slots of rank i, which is below `rank_map_count`, are at rank
     * rank_map[i] of the communicator, or with -1 nowhere. So slots can outlast a shrink. */
    const int32_t *rank_map;
    size_t rank_map_count;
} gyre_moe_tokens;

/* An expert's rows are in the order of their ranks, and then of their tokens. A token that names an
 * expert twice has one row there. Other rows are left alone. */
typedef struct gyre_moe_rows {
    size_t struct_size; /* set by GYRE_MOE_ROWS_INIT or GYRE_MOE_ROWS; 0 is an error */
    void *rows;         /* `capacity` of them */
    void *scales;       /* of each, with spec.scale_bytes or spec.cast_to_fp8 */
    int32_t *counts;    /* by local expert */
    int32_t *offsets;   /* unless NULL: each one's first row, and then where another's would be */
} gyre_moe_rows;

/* clang-format off */
#define GYRE_MOE_SPEC_INIT \
    {sizeof(gyre_moe_spec), 0, 0, 0, 0, 0, GYRE_BF16, GYRE_MOE_PACKED, 0, 0, 0, 0, 0}
#define GYRE_MOE_TOKENS_INIT {sizeof(gyre_moe_tokens), 0, NULL, NULL, NULL, 0, NULL, NULL, NULL, 0}
#define GYRE_MOE_ROWS_INIT {sizeof(gyre_moe_rows), NULL, NULL, NULL, NULL}
/* clang-format on */

#ifndef __cplusplus
#define GYRE_MOE_SPEC(...)                                                                         \
    (&(const gyre_moe_spec){.struct_size = sizeof(gyre_moe_spec), __VA_ARGS__})
#define GYRE_MOE_TOKENS(...)                                                                       \
    (&(const gyre_moe_tokens){.struct_size = sizeof(gyre_moe_tokens), __VA_ARGS__})
#define GYRE_MOE_ROWS(...)                                                                         \
    (&(const gyre_moe_rows){.struct_size = sizeof(gyre_moe_rows), __VA_ARGS__})
#endif

/* Allocates the workspace, in opts.memory, that all layers of a model can share. All ranks give the
 * same spec. It is called, completes and sets `*moe` as gyre_alloc does. */
GYRE_API gyre_status gyre_moe_create(gyre_comm *comm, const gyre_moe_spec *spec, gyre_moe **moe,
                                     const gyre_opts *opts);

/* Fills `spec`, which has its struct_size, with the one that it was made from, and the defaults of
 * `local_experts` and `capacity`. */
GYRE_API gyre_status gyre_moe_describe(const gyre_moe *moe, gyre_moe_spec *spec);

/* Frees it, on the terms of gyre_free. */
GYRE_API gyre_status gyre_moe_destroy(gyre_moe *moe);

/* Room for `capacity` results, or NULL for a bad handle. A combine whose `results` are here saves a
 * copy within a host. Peers read it, so write to it only between a dispatch and its combine. */
GYRE_API void *gyre_moe_buffer(const gyre_moe *moe);

GYRE_API gyre_status gyre_moe_dispatch(gyre_moe *moe, const gyre_moe_tokens *in,
                                       const gyre_moe_rows *out, const gyre_opts *opts);

/* `results` has a row of `hidden` elements in the place of each row of the last dispatch. `out`
 * gets one for each of that dispatch's `count` tokens: the sum over its ids, in their order and in
 * f32, of the expert's result times the weight. `weights` has top_k for each token, or is NULL for
 * ones. A token that went nowhere gets zeros. */
GYRE_API gyre_status gyre_moe_combine(gyre_moe *moe, const void *results, const float *weights,
                                      void *out, size_t count, const gyre_opts *opts);

/* The same in halves, between which any other work may come. A send half waits for no peer, and
 * then is done with its arguments; on the host it does its work in the call. The receive half takes
 * the collective's place in the order. Between GPUs with peer memory that waits only for the peers'
 * send halves, unless another collective of the communicator lies between the two. */
GYRE_API gyre_status gyre_moe_dispatch_send(gyre_moe *moe, const gyre_moe_tokens *in,
                                            const gyre_opts *opts);
GYRE_API gyre_status gyre_moe_dispatch_recv(gyre_moe *moe, const gyre_moe_rows *out,
                                            const gyre_opts *opts);
GYRE_API gyre_status gyre_moe_combine_send(gyre_moe *moe, const void *results,
                                           const gyre_opts *opts);
GYRE_API gyre_status gyre_moe_combine_recv(gyre_moe *moe, const float *weights, void *out,
                                           size_t count, const gyre_opts *opts);

/* ---- Messages ---------------------------------------------------------------------------------
 *
 * A message is bytes from one rank to another or to itself, both ends in the same kind of memory.
 * Messages match by peer and `tag` (0 or more), in order, apart from the collectives. Buffers are
 * owned, graphs capture, and a failed GPU receive fills its buffer as for the collectives.
 *
 * On the GPU the messages from one rank to another are received in the order in which they were
 * sent, or in any order within one group of up to 144 sends and receives; a receive that finds
 * another tag fails the communicator. Calls and graph launches with the same peer and direction
 * take effect in the order in which the host issued them, on whatever streams. */

/* Completes when the buffer is free again. That may be before the receive is posted, or only after:
 * a program must not count on either, except that 64 small GPU sends to one peer need no receive
 * (docs/api.md has the sizes). A send that times out fails the communicator. While 500 or more host
 * messages to one peer have no receive, later ones may wait, whatever their tags. */
GYRE_API gyre_status gyre_send(gyre_comm *comm, const void *buffer, size_t count, gyre_dtype dtype,
                               int peer, int tag, const gyre_opts *opts);

/* Takes a message of up to `count`; the result has its sender and length. Of a longer one it keeps
 * what fits, and gives GYRE_ERR_TRUNCATED. That harms nothing else, unless a GPU receive has no
 * callback or request to say so: then the communicator fails.
 *
 * On the host `peer` may be GYRE_ANY_PEER, and a time-out or gyre_cancel ends the receive alone,
 * unless a message has matched it by then. Host messages with a rank that has destroyed the
 * communicator end alone too, with GYRE_ERR_CLOSED. */
GYRE_API gyre_status gyre_recv(gyre_comm *comm, void *buffer, size_t count, gyre_dtype dtype,
                               int peer, int tag, const gyre_opts *opts);

/* A host receive of a message of any length. Success sets `*data` and `*bytes`, to memory that the
 * caller frees with free(), even for an empty message; so the two variables must live until
 * completion. Lack of that memory fails the communicator. */
GYRE_API gyre_status gyre_recv_bytes(gyre_comm *comm, void **data, size_t *bytes, int peer, int tag,
                                     const gyre_opts *opts);

/* ---- Groups -----------------------------------------------------------------------------------
 *
 * The collectives and messages that one thread submits between these two calls progress together,
 * whatever their order and their communicators. None of them blocks, and those for the GPU reach
 * their streams at the end. Groups nest; only the outermost end acts, and only it takes `opts`.
 * A GPU has room for the large collectives of two communicators at once; others wait their turn. */

GYRE_API gyre_status gyre_group_begin(void);

/* Completes with the group's first failure. With a callback or a request, that is when all its
 * operations have completed. With neither, it blocks until its host operations have, and a graph
 * can capture it. Unless `opts` is refused, the group is over whatever this returns. GPU operations
 * whose communicator has failed since their calls fill their outputs with all-ones bits, unless it
 * has been destroyed. */
GYRE_API gyre_status gyre_group_end(const gyre_opts *opts);

/* ---- Memory ---------------------------------------------------------------------------------- */

/* Allocates `bytes` of opts.memory that the host's other ranks map, and so reach without a copy;
 * docs/api.md says which operations gain. It is zeroed and aligned to a page.
 *
 * All ranks call it, in the order of the host collectives, with the same size and memory, and one
 * at a time on a communicator. It is a set-up call that sets `*buffer` when it succeeds, so that
 * variable must live until then. Lack of memory fails it on every rank, but not the communicator.
 *
 * After a failed GPU all-reduce a stalled peer may still write to it, also over the all-ones bits:
 * free it, do not reuse it. */
GYRE_API gyre_status gyre_alloc(gyre_comm *comm, size_t bytes, void **buffer,
                                const gyre_opts *opts);

/* Frees what gyre_alloc gave, before or after its communicator is destroyed, once none of this
 * rank's operations and graphs use it. NULL is ignored. Not on the progress thread. */
GYRE_API gyre_status gyre_free(void *buffer);

/* Opens the caller's own buffer to the communicator's ranks, which may then read from it whatever
 * an operation sends, without a copy, where the path allows (docs/api.md). The buffer must outlive
 * the registration. It is a set-up call, but local, and sets `*region` on returning GYRE_OK. */
GYRE_API gyre_status gyre_register(gyre_comm *comm, void *buffer, size_t bytes,
                                   gyre_region **region, const gyre_opts *opts);

/* Ends a registration, before or after its communicator is destroyed. NULL is ignored, unless
 * `opts` asks for a callback or a request.
 *
 * Puts and gets that use an exported region are cut short, and this completes when they have let go
 * of it: at once, or within the liveness period if a peer has stalled. It takes no time-out and
 * cannot be cancelled. After success no peer writes to the memory. GYRE_ERR_PEER_LOST says that a
 * communicator ended while a peer's GPU was writing to it, and that may yet finish: the
 * registration is over all the same, but the memory should be freed, not reused. */
GYRE_API gyre_status gyre_deregister(gyre_region *region, const gyre_opts *opts);

/* ---- One-sided transfers ----------------------------------------------------------------------
 *
 * A rank puts blocks into a peer's region, or gets them from it, and the peer makes no matching
 * call. Either end may be host or GPU memory. */

/* Plain bytes that name a region, and let whoever has them read and write it. */
typedef struct gyre_region_id {
    unsigned char bytes[32];
} gyre_region_id;

/* Opens a registered region to puts and gets, on every communicator that this process has or will
 * have, and sets `*id`, for the caller to hand round. A further call gives the same id. It blocks
 * while RDMA pins a host region. Not on the progress thread.
 *
 * `queue` is for a GPU region, and may be NULL. A peer's GPU reaches the region by itself where
 * there is peer memory, and the region lies in one block from cudaMalloc, or from gyre_alloc on
 * their communicator; so may a NIC with GPUDirect. docs/api.md has the limits. Any other transfer
 * needs copies on this GPU, which are launched while `queue` is drained; without one it fails. The
 * queue stays in use until deregistration. */
GYRE_API gyre_status gyre_region_export(gyre_region *region, gyre_queue *queue, gyre_region_id *id);

typedef struct gyre_block {
    size_t local;  /* its offset in the caller's buffer, in bytes */
    size_t remote; /* and in the peer's region */
    size_t bytes;
} gyre_block;

#define GYRE_MAX_BLOCKS 1048576
#define GYRE_MAX_NOTICE 4096

typedef struct gyre_transfer {
    size_t struct_size; /* set by GYRE_TRANSFER_INIT or GYRE_TRANSFER; 0 is an error */
    int peer;           /* who has the region; it may be this rank */
    int notice_tag;
    const gyre_region_id *region;
    /* Up to GYRE_MAX_BLOCKS, in any order. Where their targets overlap, any of them may win. */
    const gyre_block *blocks;
    size_t block_count;
    /* Unless NULL: up to GYRE_MAX_NOTICE bytes of host memory. When all blocks have arrived they go
     * to the peer as a host message with `notice_tag`, for gyre_recv. */
    const void *notice;
    size_t notice_bytes;
    /* Transfers with one peer and one key run one after another, in the order of their submission.
     * Those with different keys, such as their requests' numbers, run at once. */
    uint64_t order_key;
    /* In place of `blocks`: a list of any length that is made once and used by index. Block i, of
     * `block_count`, lies at prepared[local_indices[i]].local and
     * prepared[remote_indices[i]].remote. Those two entries need the same length. The call reads no
     * others. */
    const gyre_block *prepared;
    size_t prepared_count;
    const size_t *local_indices, *remote_indices;
    /* Unless 0: each block is so many rows of its `bytes`, which start a stride apart. Each row
     * counts towards GYRE_MAX_BLOCKS. */
    size_t rows, local_stride, remote_stride;
} gyre_transfer;

/* clang-format off */
#define GYRE_TRANSFER_INIT \
    {sizeof(gyre_transfer), 0, 0, NULL, NULL, 0, NULL, 0, 0, NULL, 0, NULL, NULL, 0, 0, 0}
/* clang-format on */

#ifndef __cplusplus
#define GYRE_TRANSFER(...)                                                                         \
    (&(const gyre_transfer){.struct_size = sizeof(gyre_transfer), __VA_ARGS__})
#endif

/* Copies blocks from or to `buffer`, which has `bytes` of opts.memory and is Gyre's until
 * completion. That comes when all blocks have arrived. The call copies all that `transfer` names.
 * Groups do not take transfers in.
 *
 * A block outside the buffer or the region gives GYRE_ERR_INVALID, and nothing moves. A region that
 * the peer does not have, or deregisters meanwhile, gives GYRE_ERR_DENIED. These end the transfer
 * alone, and so do a time-out and gyre_cancel. Some blocks may have moved then, but none moves
 * after completion: they are safe to reuse at both ends, unless the communicator has failed too. So
 * a put that has begun may wait for the peer to confirm, or to be found dead. A notice arrives only
 * if all of its own transfer's blocks have. A failure fills in no all-ones bits.
 *
 * With GYRE_GPU it starts when opts.stream has run all that it holds now, but does not hold the
 * stream up. Its kernels are launched once the peer has agreed, so no graph can capture it, and it
 * completes like a set-up call: it advances while its request is waited on or tested or its queue
 * is drained, its callback needs a queue, and with neither a callback nor a request it blocks. */
GYRE_API gyre_status gyre_put(gyre_comm *comm, const void *buffer, size_t bytes,
                              const gyre_transfer *transfer, const gyre_opts *opts);
GYRE_API gyre_status gyre_get(gyre_comm *comm, void *buffer, size_t bytes,
                              const gyre_transfer *transfer, const gyre_opts *opts);

/* Unmaps the peers' GPU regions that have been deregistered, their registered buffers that have
 * been freed, and both if the communicator has ended. Until then that memory stays allocated, even
 * if its owner has died. Like cudaFree, this waits for all work on the GPU. Not on the progress
 * thread.
 *
 * It only forces what Gyre does by itself, with the same wait, at a moment when none of its kernels
 * is pending: in gyre_wait, gyre_queue_drain, gyre_stream_notify, gyre_alloc, gyre_free,
 * gyre_finalize, when it creates or destroys a communicator or maps a region, and when a graph
 * captures a large operation. No other enqueueing waits for this. */
GYRE_API gyre_status gyre_release_mappings(void);

/* Does that now, but not on a GPU where a kernel of Gyre's is pending. A program that makes none of
 * those calls can make this one now and then, on a thread of its own. */
GYRE_API gyre_status gyre_try_release_mappings(void);

/* ---- Streams --------------------------------------------------------------------------------- */

/* An operation that completes when `stream` (a cudaStream_t) has run all that it holds now, with
 * the first failure among `count` (1 to 16) communicators of its device. Use it after launching a
 * graph. Its time-out (none by default) and gyre_cancel end the notification alone. Without a
 * callback or a request it blocks. Not on the progress thread, in a group or in a capture. */
GYRE_API gyre_status gyre_stream_notify(void *stream, gyre_comm *const *comms, size_t count,
                                        const gyre_opts *opts);

/* GYRE_PENDING while a stream has yet to pass one of the communicator's GPU collectives or
 * messages, and else GYRE_OK, whatever their outcome. Launches of graphs count too. It needs
 * none of the streams, which may have been destroyed. Not on the progress thread. */
GYRE_API gyre_status gyre_comm_idle(const gyre_comm *comm);

/* ---- Counters -------------------------------------------------------------------------------- */

#define GYRE_LATENCY_BUCKETS 32

/* One rank's collectives, messages, puts and gets on a communicator that have ended, replays of
 * graphs included. A latency runs from submission; for a GPU collective or message, from the start
 * of its kernel. */
typedef struct gyre_counters {
    size_t struct_size; /* set by GYRE_COUNTERS_INIT; 0 is an error */
    uint64_t operations;
    uint64_t errors;              /* the operations that failed */
    uint64_t bytes_in, bytes_out; /* of the inputs and outputs of those that succeeded */
    uint64_t nanoseconds;         /* the sum of the latencies */
    /* GPU operations that came faster than Gyre looked. They count in `operations` alone. */
    uint64_t unrecorded;
    /* Bucket i has the latencies below 2^i microseconds that no earlier bucket has, and the last
     * has all the rest. */
    uint64_t latency[GYRE_LATENCY_BUCKETS];
} gyre_counters;

/* clang-format off */
#define GYRE_COUNTERS_INIT {sizeof(gyre_counters), 0, 0, 0, 0, 0, 0, {0}}
/* clang-format on */

/* Fills `counters` for the operations in `memory`, at any time in the communicator's life. Each
 * counter only rises; while operations run, one may be an operation ahead of another.
 * With GYRE_HOST it is lock-free. With GYRE_GPU it blocks briefly, to read the last operations from
 * the GPU, except on the progress thread, where those may be missing. */
GYRE_API gyre_status gyre_comm_counters(const gyre_comm *comm, gyre_memory memory,
                                        gyre_counters *counters);

/* ---- Surveys --------------------------------------------------------------------------------- */

/* A line of `gyre doctor`. No text is NULL. Reasons and remedies are for people, and their wording
 * may change. */
typedef struct gyre_fact {
    size_t struct_size;
    /* "host", "loop", "limit", "shm", "interface", "gpu", "rdma", "setting" or "path" */
    const char *topic;
    const char *name;   /* such as "open files", "eth0", "liveness" or "shm" */
    const char *value;  /* such as "1024", "10.0.0.1", "10s" or "refused" */
    const char *reason; /* why it is so, or where a setting came from; or "" */
    const char *remedy; /* what would improve it; or "" */
} gyre_fact;

/* Runs inside the survey, on its thread. `fact` and its texts are valid until it returns. It may
 * call Gyre, but must not end what is being surveyed. */
typedef void (*gyre_fact_callback)(const gyre_fact *fact, void *user);

/* Tells what this machine offers to this process, and each setting in force; the key is hidden.
 * What is missing or broken is a fact, not an error. It needs gyre_init, and blocks while it starts
 * the CUDA driver and the RDMA libraries, if they are there. Not on the progress thread. */
GYRE_API gyre_status gyre_survey(gyre_fact_callback tell, void *user);

/* Explains gyre_comm_path, and fails as that does. It tells of each better path, the best first,
 * with the value "refused", a reason and a remedy; and last of the path that is "used". It works
 * after the communicator has failed, too. */
GYRE_API gyre_status gyre_comm_survey(const gyre_comm *comm, int peer, gyre_memory memory,
                                      gyre_fact_callback tell, void *user);

#ifdef __cplusplus
}
#endif

#endif
