#include "core/device/completion.h"

#define QUICKEST_POLL (10 * MICROSECOND)
#define SLOWEST_POLL MILLISECOND
/* How long the abort reason of a graph's kernel can stay unknown to the peers, if nobody asks. */
#define IDLE_POLL (250 * MILLISECOND)
/* Kernels that run back to back fill the usual host ring in 6 ms, and the traced one in 100. */
#define HOST_RING_POLL (4 * MILLISECOND)
#define TRACED_IDLE_POLL (20 * MILLISECOND)

/* A proxied kernel cannot wake the loop, which therefore spins for so many times `spin` after the
 * last one, while another may follow: 50 ms by default. */
enum {
    PROXY_SPINS = 250
};

const struct request_kind gpu_collective_kind = {.binding = true};
const struct request_kind gpu_message_kind = {.binding = true};
const struct request_kind notify_kind = {.on_cancel = request_queue_on_cancel};

bool gpu_completion_begin_launch(struct gpu_completion *completion, bool awaited)
{
    atomic_fetch_add(&completion->launching, 1);
    if (awaited || completion->cstate->geometry.proxied)
        loop_wake(completion->cstate->loop); /* its waking overlaps the launch */
    return !atomic_load(&completion->closing);
}

void gpu_completion_end_launch(struct gpu_completion *completion)
{
    atomic_fetch_sub(&completion->launching, 1);
}

void gpu_completion_submit(struct gpu_completion *completion, gyre_request *request,
                           struct gpu_wait wait)
{
    *request_state(request, struct gpu_wait) = wait;
    request->runner = completion;
    request_queue_submit(&completion->queue, request);
}

void gpu_completion_notice(struct gpu_completion *completion, struct gpu_event *event)
{
    struct gpu_event *earlier = event ? atomic_exchange(&completion->noticed, event) : NULL;
    gpu_event_drop(earlier);
    if (event ? !earlier : completion->cstate->geometry.proxied)
        loop_wake(completion->cstate->loop);
}

/* What an operation that a kernel gave up ends with. */
static gyre_status failure_of(const void *context)
{
    const struct comm_state *cstate = context;
    struct error abort_reason = {.status = GYRE_ERR_ABORTED};
    if (comm_state_has_failed(cstate))
        return cstate->cause.status;
    comm_state_gpu_gave_up(cstate, &abort_reason);
    return abort_reason.status;
}

gyre_status gpu_completion_open_host_ring(struct gpu_completion *completion, struct error *error)
{
    const struct comm_state *cstate = completion->cstate;
    struct gpu_clock *clock = gpu_clock_of(gpu_facts_of(cstate->gpu)->uuid);
    if (!clock)
        return error_no_memory(error);
    const struct gpu_timing *timings = gpu_host_ring_create(
        cstate->gpu, cstate->recorder->tracer ? TRACED_TIMINGS : USUAL_TIMINGS, error);
    if (timings)
        host_ring_open(&completion->host_ring, cstate->recorder, clock, cstate->signals, timings,
                       failure_of, cstate);
    return timings ? GYRE_OK : error->status;
}

bool gpu_completion_read_host_ring(struct gpu_completion *completion)
{
    return host_ring_has_news(&completion->host_ring) && host_ring_read(&completion->host_ring) > 0;
}

static void on_fetched(void *host_ring, const struct gpu_device_ring *rings, uint64_t collectives)
{
    host_ring_read_all(host_ring, &(struct fetched_timings){rings, collectives});
}

void gpu_completion_fetch_timings(struct gpu_completion *completion)
{
    const struct comm_state *cstate = completion->cstate;
    struct error ignored; /* the application will hear it from its stream */
    if (cstate->gpu && atomic_load(&cstate->opened))
        gpu_fetch_timings(cstate->gpu, on_fetched, &completion->host_ring, &ignored);
}

static const struct gpu_wait *wait_of(const gyre_request *request)
{
    return request_state(request, const struct gpu_wait);
}

/* Whether `cstate` spoilt the stream's work. Leaving harms only kernels that were still waiting,
 * and a collective that gave up harms none before it. */
static bool spoilt(const struct comm_state *cstate, const gyre_request *request,
                   struct error *error)
{
    bool gave_up = comm_state_gpu_gave_up(cstate, error) &&
                   cstate->signals->ticket <= wait_of(request)->ticket;
    if (comm_state_has_failed(cstate) &&
        (gave_up || (request->kind == &notify_kind && !cstate->left_cleanly))) {
        *error = cstate->cause;
        return true;
    }
    return gave_up;
}

static gyre_status check_stream(struct comm_state *cstate, const gyre_request *request,
                                struct error *error)
{
    gyre_status status = gpu_event_query(wait_of(request)->event, error);
    if (status == GYRE_PENDING)
        return status;
    if (status != GYRE_OK) {
        comm_state_blame(cstate, status, cstate->rank, "at %s %s",
                         comm_state_who(cstate, cstate->rank).text, error->text);
        *error = cstate->cause;
        return error->status;
    }
    bool failed = spoilt(cstate, request, error);
    for (size_t i = 0; i < request->other_count && !failed; i++)
        failed = spoilt(request->others[i], request, error);
    return failed ? error->status : GYRE_OK;
}

static gyre_status take_length(gyre_request *request, gyre_status status, struct error *error)
{
    const struct comm_state *cstate = request->cstate;
    size_t room = request->call.bytes;
    size_t length = gpu_length_return(cstate->gpu, wait_of(request)->length_word);
    if (status != GYRE_OK) {
        request->sender = NO_PEER;
        return status;
    }
    request->call.bytes = length;
    return length > room
               ? comm_state_explain_truncation(cstate, request->sender, length, room, error)
               : GYRE_OK;
}

static bool try_finish(gyre_request *request)
{
    struct error error;
    gyre_status status = check_stream(request->cstate, request, &error);
    if (status == GYRE_PENDING)
        return false;
    gpu_event_drop(wait_of(request)->event);
    if (wait_of(request)->length_word)
        status = take_length(request, status, &error);
    request_queue_finish(request, status == GYRE_OK ? NULL : &error);
    return true;
}

static void begin(gyre_request *request)
{
    struct gpu_completion *completion = request->runner;
    if (request->kind == &gpu_collective_kind)
        list_move_node(&completion->collectives, &request->task.node);
}

/* Only for notifications: a kernel may write to an operation's buffers until the stream has passed
 * it. */
static void interrupt(gyre_request *request, enum interruption why)
{
    if (try_finish(request))
        return;
    gpu_event_drop(wait_of(request)->event);
    request_queue_give_up(request, "a wait", why);
}

static bool has_requests(const struct gpu_completion *completion)
{
    return !list_empty(&completion->collectives) || !list_empty(&completion->queue.active);
}

static bool may_hold(const struct comm_state *cstate)
{
    return cstate->signals && __atomic_load_n(&cstate->signals->hold, __ATOMIC_SEQ_CST) == HOLD_ON;
}

/* A kernel that has given up holds its stream, if the communicator is of that kind. */
static void mind_hold(struct gpu_completion *completion)
{
    const struct comm_state *cstate = completion->cstate;
    struct gpu_signals *signals = cstate->signals;
    struct error abort_reason;
    if (!comm_state_has_failed(cstate) || !may_hold(cstate) ||
        !comm_state_gpu_gave_up(cstate, &abort_reason))
        return;
    uint64_t now = loop_now(cstate->loop);
    completion->hold_end = least(completion->hold_end, clock_after(now, signals->hold_time));
    if (now < completion->hold_end)
        return;
    log_write(LOG_ERROR,
              "rank %d ends its kernel with a CUDA error, as nobody has aborted \"%s\" in the "
              "%.3g s since it failed: %s",
              cstate->rank, cstate->name, (double)signals->hold_time / SECOND, cstate->cause.text);
    __atomic_compare_exchange_n(&signals->hold, &(uint32_t){HOLD_ON}, HOLD_EXPIRED, false,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* Whether a kernel may give the proxy work, with no call that would wake the loop. */
static bool may_use_proxy(const struct gpu_completion *completion)
{
    const struct comm_state *cstate = completion->cstate;
    return completion->proxy.is_started && !comm_state_has_failed(cstate) &&
           (has_requests(completion) || gpu_in_graphs(cstate->gpu) ||
            atomic_load(&completion->launching));
}

static bool gpu_completion_poll(struct loop_poller *poller)
{
    struct gpu_completion *completion = container_of(poller, struct gpu_completion, queue.poller);
    struct comm_state *cstate = completion->cstate;
    struct error abort_reason;
    if (cstate->gpu && !comm_state_has_failed(cstate) &&
        comm_state_gpu_gave_up(cstate, &abort_reason))
        comm_state_fail(cstate, &abort_reason);
    mind_hold(completion);

    bool noted = gpu_completion_read_host_ring(completion);
    if (noted)
        completion->last_timings = loop_now(cstate->loop);

    bool news = request_queue_poll(&completion->queue);
    news |= proxy_pump(&completion->proxy);
    gyre_request *oldest = list_first(&completion->collectives, gyre_request, task.node);
    news |= oldest && try_finish(oldest);
    list_for_each (request, &completion->queue.active, gyre_request, task.node)
        news |= try_finish(request);
    if (news) {
        completion->last_news = loop_now(cstate->loop);
        loop_stay_awake(cstate->loop);
    }
    return news || noted;
}

/* Whether work with no request may be running. Its event is queried rarely, as the application is
 * probably launching more. */
static bool has_unwatched_work(struct gpu_completion *completion, uint64_t now)
{
    struct gpu_event *event = NULL, *none = NULL;
    struct error ignored; /* the application will hear it from its stream */
    if (now - completion->last_look >= SLOWEST_POLL) {
        completion->last_look = now;
        event = atomic_exchange(&completion->noticed, NULL);
    }
    bool looked = event != NULL;
    if (event && (gpu_event_query(event, &ignored) != GYRE_PENDING ||
                  !atomic_compare_exchange_strong(&completion->noticed, &none, event)))
        gpu_event_drop(event);
    return looked || atomic_load(&completion->noticed);
}

/* For kernels that the poller has not heard of: those of graphs, whenever they were captured. */
static uint64_t pause_for_timings(const struct gpu_completion *completion, uint64_t now)
{
    uint64_t longest = completion->cstate->recorder->tracer ? TRACED_IDLE_POLL : IDLE_POLL;
    return least(greatest(now - completion->last_timings, HOST_RING_POLL), longest);
}

static uint64_t gpu_completion_arm(struct loop_poller *poller)
{
    struct gpu_completion *completion = container_of(poller, struct gpu_completion, queue.poller);
    const struct comm_state *cstate = completion->cstate;
    if (gpu_completion_poll(poller))
        return 0;
    uint64_t now = loop_now(cstate->loop), timeout = NEVER;
    const bool may_pump = may_use_proxy(completion), on_gpu = may_pump || has_requests(completion);
    if (may_pump && now - completion->last_news < PROXY_SPINS * cstate->config->spin) {
        loop_stay_awake(cstate->loop);
        return 0;
    }
    if (cstate->gpu && !comm_state_has_failed(cstate)) {
        timeout =
            has_unwatched_work(completion, now) ? SLOWEST_POLL : pause_for_timings(completion, now);
        if (completion->proxy.descs.due)
            timeout = least(timeout, clock_until(now, completion->proxy.descs.due));
    } else if (may_hold(cstate)) {
        timeout = least(IDLE_POLL, clock_until(now, completion->hold_end));
    }
    /* Backing off in proportion adds at most an eighth to any wait. */
    uint64_t pause =
        least(greatest((now - completion->last_news) / 8, QUICKEST_POLL), SLOWEST_POLL);
    return on_gpu ? least(timeout, pause) : timeout;
}

void gpu_completion_init(struct gpu_completion *completion, struct comm_state *cstate)
{
    static const struct request_queue_ops ops = {
        begin, interrupt, {.poll = gpu_completion_poll, .arm = gpu_completion_arm}};
    *completion =
        (struct gpu_completion){.cstate = cstate, .proxy = {.cstate = cstate}, .hold_end = NEVER};
    request_queue_init(&completion->queue, cstate, &ops);
    list_init(&completion->collectives);
}

void gpu_completion_on_departure(struct gpu_completion *completion, int rank)
{
    struct gpu_signals *signals = completion->cstate->signals;
    if (signals && rank < GPU_MAX_COMM_RANKS)
        __atomic_store_n(&signals->departed[rank], 1, __ATOMIC_SEQ_CST);
}

bool gpu_completion_close(struct gpu_completion *completion)
{
    atomic_store(&completion->closing, true);
    if (atomic_load(&completion->launching))
        return false;
    while (gpu_completion_poll(&completion->queue.poller))
        continue;
    if (has_requests(completion))
        return false;
    request_queue_stop(&completion->queue);
    return true;
}

void gpu_completion_free(struct gpu_completion *completion)
{
    gpu_event_drop(atomic_load(&completion->noticed));
    proxy_free(&completion->proxy);
}
