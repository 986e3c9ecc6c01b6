/* Runs a job of real ranks on one loop, from the handshake to a shrink, while the input edits what
 * they send (line.h). The results may be anything. But no rank may touch memory that is not its
 * own, and once all have destroyed, every operation must have completed and nothing be left. */
#include "line.h"
#include "target.h"

#include "core/comm/create.h"
#include "loop/backend.h"

#define SETTINGS "transport=tcp log=off deadline=1s create_timeout=1s warn_after=400ms"
#define TIME_FOR_THE_JOB (3 * SECOND)

enum {
    MOST_RANKS = 3,
    ELEMENTS = 24,
    SHORT_BYTES = 40,
    LONG_BYTES = 70000 /* is offered first */
};

enum act {
    CREATE,
    REDUCE,
    PASS_SHORT,
    PASS_LONG,
    BROADCAST,
    SHRINK,
    ACTS
};

struct rank {
    int number;
    enum act next;
    gyre_comm *comm, *smaller;
    gyre_request *request;
    void *buffers[ACTS];
};

static struct job {
    struct loop loop;
    struct runtime runtime;
    struct loop_task ending;
    uint64_t now;
    int size;
    struct rank ranks[MOST_RANKS];
} job;

static uint64_t job_now(const struct loop *loop)
{
    (void)loop;
    return job.now;
}

static bool job_wait(struct loop *loop, uint64_t timeout)
{
    (void)loop, (void)timeout;
    return line_step();
}

static void *buffer_for(struct rank *rank, size_t bytes)
{
    return rank->buffers[rank->next] = calloc(1, bytes);
}

static gyre_status credentials(struct rank *rank, size_t bytes, const gyre_opts *opts)
{
    if (rank->number == 0)
        return gyre_recv(rank->comm, buffer_for(rank, bytes), bytes, GYRE_U8, 1, 0, opts);
    if (rank->number == 1)
        return gyre_send(rank->comm, buffer_for(rank, bytes), bytes, GYRE_U8, 0, 0, opts);
    return GYRE_OK;
}

static gyre_status act(struct rank *rank)
{
    const gyre_opts *opts = GYRE_OPTS(.request = &rank->request);
    struct error error;
    switch (rank->next) {
    case CREATE:
        return comm_create(&job.runtime,
                           GYRE_COMM_SPEC(.rank = rank->number, .size = job.size,
                                          .address = "127.0.0.1:7000", .key = "", .name = "world",
                                          .liveness_ms = 1600, .scratch_bytes = MIN_SCRATCH),
                           &rank->comm, opts, &error);
    case REDUCE: {
        float *values = buffer_for(rank, ELEMENTS * sizeof(float));
        return gyre_allreduce(rank->comm, values, values, ELEMENTS, GYRE_F32, GYRE_SUM, opts);
    }
    case PASS_SHORT:
        return credentials(rank, SHORT_BYTES, opts);
    case PASS_LONG:
        return credentials(rank, LONG_BYTES, opts);
    case BROADCAST:
        return gyre_broadcast(rank->comm, rank->buffers[REDUCE], rank->buffers[REDUCE], ELEMENTS,
                              GYRE_F32, 0, opts);
    default:
        return gyre_comm_shrink(rank->comm, NULL, &rank->smaller, opts);
    }
}

/* Returns whether the rank did anything. Counts the failures. */
static bool poll_rank(struct rank *rank, int *failures)
{
    gyre_status status = rank->request ? gyre_test(rank->request) : GYRE_OK;
    if (status == GYRE_PENDING || (rank->next == ACTS && !rank->request))
        return false;
    gyre_request_release(rank->request);
    rank->request = NULL;
    *failures += status != GYRE_OK;
    if (rank->next < ACTS) {
        *failures += act(rank) != GYRE_OK;
        rank->next++;
    }
    return true;
}

/* Moves the clock to the loop's next work. Returns false if there is none. */
static bool sleep_through(void)
{
    uint64_t timeout = loop_arm(&job.loop);
    job.now += timeout == NEVER ? 0 : timeout;
    return timeout != NEVER;
}

/* Returns how many calls failed or never completed. */
static int play(void)
{
    int failures = 0, waiting = job.size;
    while (waiting > 0 && job.now < TIME_FOR_THE_JOB) {
        while (loop_turn(&job.loop))
            continue;
        bool busy = false;
        waiting = 0;
        for (struct rank *rank = job.ranks; rank < job.ranks + job.size; rank++) {
            busy |= poll_rank(rank, &failures);
            waiting += rank->next < ACTS || rank->request;
        }
        if (!busy && !sleep_through())
            break;
    }
    return failures + waiting;
}

/* On the loop, where destroying does not wait. A shrink that ends meanwhile needs a second call. */
static void destroy_all(struct loop_task *task)
{
    (void)task;
    for (struct rank *rank = job.ranks; rank < job.ranks + job.size; rank++) {
        gyre_comm_destroy(rank->comm);
        gyre_comm_destroy(rank->smaller);
        rank->comm = rank->smaller = NULL;
    }
}

static void end(void)
{
    do {
        loop_post(&job.loop, &job.ending, destroy_all);
        while (loop_turn(&job.loop) || sleep_through())
            continue;
    } while (atomic_load(&job.runtime.handles) > 0);
    REQUIRE(atomic_load(&job.runtime.open) == 0 && line_is_clear());
    REQUIRE(list_empty(&job.loop.pollers) && list_empty(&job.runtime.net.servers));
    for (struct rank *rank = job.ranks; rank < job.ranks + job.size; rank++) {
        REQUIRE(!rank->request || gyre_test(rank->request) != GYRE_PENDING);
        gyre_request_release(rank->request);
        for (size_t i = 0; i < ACTS; i++)
            free(rank->buffers[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct loop_backend by_hand = {.name = "fuzzed", .now = job_now, .wait = job_wait};
    static const struct config *config;

    struct error error;
    REQUIRE(config || config_load((char *[]){NULL}, SETTINGS, &config, &error) == GYRE_OK);
    struct reader input = reader_on(data, size);
    job = (struct job){.size = 2 + read_u8(&input) % 2,
                       .ranks = {{.number = 0}, {.number = 1}, {.number = 2}}};
    line_begin(input);
    loop_init(&job.loop, &by_hand);
    runtime_init(&job.runtime, config, &job.loop, &line_transport);
    int failures = play();
    REQUIRE(failures == 0 || size > 2); /* with no edit, all is well */
    end();
    return 0;
}
