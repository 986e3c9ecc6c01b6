/* The kernels' arguments. Each kernel takes one of these structs, which begin with any routes and,
 * but for the WIDE kernels', fit the 4 KiB that every driver allows. C and CUDA C++ both read this.
 */
#pragma once

#include "base/dtype.h"
#include "base/rmsnorm_args.h"
#include "gpu/abi/moe_abi.h"

/* How a rank reaches its peers. */
struct gpu_route {
    /* Of a launch's first route: the blocks that run. The rest are for other launches. */
    uint32_t first_block, block_count;
    struct gpu_control *control;
    char *window; /* the P2P domain's regions, each at its rank's place */
    char *proxy;
    struct gpu_header *own; /* for what is this rank's alone */
    struct gpu_signals *signals;
    struct gpu_geometry geometry;
};

enum {
    OP_SCALED_SUM = OP_COUNT,
    OPEN_SERIAL_SHIFT = 40,
    ZERO_COPY_RANKS = 16, /* at most, unless the buffers are from gyre_alloc */
    REG_TILE_DEPTH = 4,   /* the most words that a thread of kernels/allreduce/ll_reg.cuh has */
    ROW_BATCH = 4,        /* a thread's words of one stretch in kernels/rmsnorm/rows.cuh */
    MOST_PIECES = 8,      /* of a fused row; as many as a cluster can have on most GPUs */
    MOST_PARTS = 128      /* of its sum of squares: one for each word of each warp */
};

/* Who does what in a collective without FIFOs; sets of ranks. In the first hop each sender gives
 * each owner its slice of the input. If there are receivers, they then get each owner's result. */
struct gpu_roles {
    uint64_t senders, owners, receivers;
};

#define OPEN_ALLOCATED (UINT64_C(1) << 63)
#define OUT_OF_PLACE (UINT64_C(1) << 62) /* in a descriptor's WORD_OUT */

/* A buffer from gyre_alloc. `place` is OPEN_ALLOCATED, its serial and the offset in it; or 0 for
 * any other. */
struct gpu_open_buffer {
    uint64_t place;
    char *window;
    uint64_t stride;
};

/* A dispatch's. */
struct gpu_routing {
    const int32_t *in_counts;
    int32_t *out_counts; /* NULL for any other operation */
    uint64_t row_bytes;
    uint32_t capacity;
    const struct gpu_block *blocks; /* by rank; NULL if they are those of `in` and `out` */
};

/* Dividing by it takes one multiplication, while a dividend times `value` is below 2^31. */
struct gpu_divisor {
    uint32_t value, inverse;
};

enum {
    GPU_INVERSE_SHIFT = 31
};

/* How an all-reduce's words are divided among threads. Each row is cut into spans; in two hops,
 * rank r's slice is span r of all rows. A thread has the words at one offset in up to
 * REG_TILE_DEPTH neighbouring spans of one row. `row_threads` are whole warps, and whole blocks or
 * a share of one. A plain sum is one row. */
struct gpu_tiling {
    uint32_t row_words;
    struct gpu_divisor span, row_threads;
};

/* Round::arrivals and Round::ll_send_buffer for the first place of an even round, to save the
 * threads the arithmetic. */
struct gpu_ll_buffers {
    struct ll_packet *arrivals, *ll_send_buffer;
    uint32_t to_odd; /* packets, from there to those of an odd round */
};

static inline struct gpu_ll_buffers gpu_ll_buffers_of(const struct gpu_route *route)
{
    const struct gpu_geometry *geometry = &route->geometry;
    char *first = route->window + sizeof(struct gpu_header);
    const size_t rank = (size_t)geometry->rank;
    return (struct gpu_ll_buffers){(struct ll_packet *)(first + rank * geometry->region_bytes),
                                   (struct ll_packet *)first + rank * LL_BUFFER_ROW,
                                   geometry->ll_buffer_packets * (uint32_t)geometry->size};
}

/* Any collective; all that those without FIFOs need. */
struct gpu_launch {
    struct gpu_route route;
    struct gpu_ll_buffers ll_buffers;
    uint64_t count, call, scale; /* of the descriptor */
    uint64_t ticket;             /* counts eager launches from 1; 0 in a graph */
    uint64_t timeout;            /* nanoseconds */
    struct gpu_label label;
    uint64_t bytes_in, bytes_out; /* of its buffers, for its timing and for poison */
    int16_t op;
    bool offers;            /* it begins a gpu_large_launch, whose ranks may do without staging */
    uint32_t piece_vectors; /* how much of a rank's slice a block takes at a time */
    const char *in;
    char *out;
    uint64_t bytes;                 /* without FIFOs: of all slices together */
    uint64_t slice_bytes;           /* with two hops, the last ones may be shorter */
    uint64_t in_stride, out_stride; /* that, or 0 where a buffer has one slice */
    struct gpu_roles roles;
    const void *scale_at;     /* an element that takes the place of `scale`; or NULL */
    uint32_t kept_ll_packets; /* the first so many places of its own LL buffer, which it writes */
    struct gpu_tiling tiling;
    struct norm norm;
    bool casts_words; /* the fused kernel makes the FP8 output; see kernels/rmsnorm/cast.cuh */
    struct gpu_routing routing;
    /* By rank, or NULL. One whose `high` has reached this round has finished those before and sent
     * its data, so the round need not wait for its descriptor; see kernels/moe/steps.cuh. */
    const struct ll_packet *posts;
};

/* The buffers that a rank opens to its peers' kernels; see kernels/large/zero_copy.cuh. */
struct gpu_offer {
    struct gpu_open_buffer in, out;
    uint64_t in_at[ZERO_COPY_RANKS]; /* any other input, as each rank has mapped it; or zeros */
    /* These take the place of the launch's `piece_vectors`, with two hops and with one. */
    uint32_t piece_vectors, block_vectors;
    bool has_one_step;    /* see kernels/large/one_step.cuh */
    bool is_out_of_place; /* of an all-reduce */
};

struct gpu_large_launch {
    struct gpu_launch launch;
    struct gpu_offer offer;
};

#ifdef __cplusplus
ON_BOTH const gpu_offer &offer_of(const gpu_launch &launch)
{
    return reinterpret_cast<const gpu_large_launch &>(launch).offer;
}
#endif

/* One send or receive. Tasks are sorted by route, peer and direction, and otherwise keep their
 * order. Each run of equals is a queue. */
struct gpu_task {
    char *buffer;
    uint64_t bytes : 56;
    uint64_t dtype : 7;     /* for its timing */
    uint64_t zero_copy : 1; /* a send, whose buffer the receiver has mapped */
    uint32_t tag;
    union {
        uint16_t length_word; /* where a receive reports, from 1; or 0 */
        uint16_t mapping;     /* with zero copy: the spare task whose `buffer` says where */
    };
    uint8_t peer;
    uint8_t route : 2;
    uint8_t timeout : 4; /* its place among the launch's */
    uint8_t sending : 1;
    uint8_t exact : 1; /* a shorter message is a mismatch */
};

enum {
    GPU_MAX_TASKS = 2 * GPU_MAX_RANKS + 16,
    GPU_MAX_ROUTES = 4,
    GPU_MAX_TIMEOUTS = 16
};

/* Where a rank cannot serve all its peers at once, it takes them in this order. Both ranks of a
 * pair give it the same turn, and no rank gives one turn twice. */
ON_BOTH int pair_turn(int rank, int peer, int size)
{
    return rank + peer - (rank + peer >= size ? size : 0);
}

/* The bytes of a partial sum over those of an element. */
#define PARTIAL_WIDTH(dtype, bytes)                                                                \
    ((dtype) == GYRE_F32 || (dtype) == GYRE_F64 ? 1 : (bytes) == 1 ? 4 : 2)

/* Consecutive hosts, or ranks of a host. */
struct gpu_span {
    uint16_t first, count;
};

/* Which of a host's ranks give to a block of the message, or get it. */
enum gpu_party {
    PARTY_ALL,
    PARTY_ROOT,
    PARTY_OWNER /* the rank whose block it is */
};

/* See kernels/hierarchical/steps.cuh. The launch's slices are the message's blocks. */
struct gpu_hierarchical_launch {
    struct gpu_launch launch;
    uint64_t chunks;
    uint16_t hosts, host, local_rank, rails;
    uint16_t layers;      /* of a host's ranks, each with one for every rail, that take turns */
    uint16_t slot_pieces; /* that a slot within a host has room for */
    uint16_t width;       /* of what first crosses, over its piece */
    uint16_t lag;
    struct gpu_span root;      /* among this host's ranks; empty if it is elsewhere */
    struct gpu_span receivers; /* the hosts that get what this one has made */
    struct gpu_span senders;   /* those whose slots make this one's results */
    struct gpu_span next;      /* the one that gets those too, in a chain */
    uint8_t contributors, recipients;
    bool reduces, sends_partials;
    bool is_by_rank; /* there is a block for each rank; or else for each rail, or rail and host */
    bool scatters;   /* each host first gets its own blocks only */
    bool gathers;    /* the results are every host's blocks */
    uint16_t task_count;
    uint16_t first[GPU_MAX_COMM_RANKS + 1]; /* these two are as a layout's */
    uint8_t ranks[GPU_MAX_COMM_RANKS];
    struct gpu_task tasks[GPU_MAX_COMM_RANKS]; /* by rank, if the blocks vary */
};

/* A collective that only moves data. `launch.in`, `out` and `bytes` are this rank's own block. */
struct gpu_move_launch {
    struct gpu_launch launch;
    uint32_t task_count;
    struct gpu_task tasks[2 * GPU_MAX_COMM_RANKS];
};

#ifdef __cplusplus
/* The start of one of those two: all of it that a communicator of so many ranks uses. */
template <typename Launch, int RANKS>
struct LaunchFor {
    static constexpr size_t ALL_TASKS = sizeof(Launch::tasks);

    alignas(Launch) char bytes[sizeof(Launch) - ALL_TASKS + ALL_TASKS * RANKS / GPU_MAX_COMM_RANKS];

#ifdef __CUDACC__
    __device__
#endif
    operator const Launch &() const
    {
        return *reinterpret_cast<const Launch *>(this);
    }
};

/* Longer arguments take longer to launch, and CUDA 12.1. */
#if defined(__CUDACC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1201
constexpr int WIDE_RANKS = GPU_MAX_RANKS;
#else
constexpr int WIDE_RANKS = GPU_MAX_COMM_RANKS;
#endif

using MoveLaunch = LaunchFor<gpu_move_launch, GPU_MAX_RANKS>;
using WideMoveLaunch = LaunchFor<gpu_move_launch, WIDE_RANKS>;
using HierarchicalLaunch = LaunchFor<gpu_hierarchical_launch, GPU_MAX_RANKS>;
using WideHierarchicalLaunch = LaunchFor<gpu_hierarchical_launch, WIDE_RANKS>;

template <typename Arguments>
constexpr bool IS_WIDE = false;
template <typename Launch>
constexpr bool IS_WIDE<LaunchFor<Launch, GPU_MAX_COMM_RANKS>> = true;
#endif

/* A call of a gyre_moe. */
struct gpu_moe {
    struct moe_layout layout;
    struct moe_call call;
    char *window; /* the workspaces, each at its rank's place */
    uint64_t stride;
    /* These two are moe_job_make's. */
    bool is_short; /* so its kernels may let the next one start early */
    bool streams;  /* its rows would not stay in the cache anyway */
};

struct gpu_moe_launch {
    struct gpu_launch launch;
    struct gpu_moe moe;
    struct gpu_task scales; /* of a dispatch's output, as a receive for fail_round */
};

struct gpu_message_launch {
    struct gpu_route routes[GPU_MAX_ROUTES];
    uint64_t timeouts[GPU_MAX_TIMEOUTS];
    struct gpu_label label;
    uint16_t timeout_count, mapping_count; /* the latter take the last of the spare tasks */
    uint32_t task_count;
    struct gpu_task tasks[GPU_MAX_TASKS];
};

/* One of the copies of a put or a get. */
struct gpu_copy_desc {
    char *to;
    const char *from;
    uint64_t bytes;
};

struct gpu_copy_list_launch {
    const struct gpu_copy_desc *copy_descs; /* in pinned memory */
    uint32_t count;
};

/* How a collective without FIFOs runs; the same on all ranks. */
struct gpu_shape {
    enum {
        SHAPE_ONE_SHOT,
        SHAPE_SMALL,
        SHAPE_LARGE
    } method;
    uint32_t blocks, threads; /* `blocks` leaves out the one that compares the descriptors */
    uint32_t piece_vectors;
    uint64_t slice_bytes;
    bool has_two_hops;
};
