#include "core/exec/vigil.h"

#define QUICKEST_POLL (10 * MICROSECOND)
#define SLOWEST_POLL MILLISECOND
/* How long the verdict of a graph's kernel can stay unknown to the peers, if nobody asks. */
#define IDLE_POLL (250 * MILLISECOND)
/* Kernels that run back to back fill the usual logbook in 6 ms, and the traced one in 100. */
#define LOGBOOK_POLL (4 * MILLISECOND)
#define TRACED_IDLE_POLL (20 * MILLISECOND)

const struct request_kind gpu_collective_kind = {.binding = true};
const struct request_kind gpu_message_kind = {.binding = true};
const struct request_kind notify_kind = {.binding = false};

bool vigil_begin_launch(struct vigil *vigil, bool awaited)
{
    atomic_fetch_add(&vigil->launching, 1);
    if (awaited || vigil->team->geometry.relayed)
        loop_wake(vigil->team->loop); /* its waking overlaps the launch */
    return !atomic_load(&vigil->closing);
}

void vigil_end_launch(struct vigil *vigil)
{
    atomic_fetch_sub(&vigil->launching, 1);
}

void vigil_submit(struct vigil *vigil, gyre_request *request)
{
    struct loop *loop = vigil->team->loop; /* the vigil may be gone once the request is in */
    inbox_push(&vigil->submitted, &request->task.node);
    loop_wake(loop);
}

void vigil_notice(struct vigil *vigil, struct gpu_event *event)
{
    struct gpu_event *earlier = event ? atomic_exchange(&vigil->noticed, event) : NULL;
    gpu_event_drop(earlier);
    if (event ? !earlier : vigil->team->geometry.relayed)
        loop_wake(vigil->team->loop);
}

/* What an operation that a kernel gave up ends with. */
static gyre_status failure_of(const void *context)
{
    const struct team *team = context;
    struct error verdict = {.status = GYRE_ERR_ABORTED};
    if (team_has_failed(team))
        return team->cause.status;
    team_gpu_gave_up(team, &verdict);
    return verdict.status;
}

gyre_status vigil_open_logbook(struct vigil *vigil, struct error *error)
{
    const struct team *team = vigil->team;
    struct gpu_clock *clock = gpu_clock_of(gpu_facts_of(team->gpu)->uuid);
    if (!clock)
        return error_no_memory(error);
    const struct gpu_note *notes =
        gpu_logbook_create(team->gpu, team->recorder->tracer ? TRACED_NOTES : USUAL_NOTES, error);
    if (notes)
        logbook_open(&vigil->logbook, team->recorder, clock, team->signals, notes, failure_of,
                     team);
    return notes ? GYRE_OK : error->status;
}

bool vigil_read_logbook(struct vigil *vigil)
{
    return logbook_has_news(&vigil->logbook) && logbook_read(&vigil->logbook) > 0;
}

static void on_fetched(void *logbook, const struct gpu_notebook *books, uint64_t collectives)
{
    logbook_read_all(logbook, &(struct fetched_notes){books, collectives});
}

void vigil_fetch_notes(struct vigil *vigil)
{
    const struct team *team = vigil->team;
    struct error ignored; /* the application will hear it from its stream */
    if (team->gpu && atomic_load(&team->opened))
        gpu_fetch_notes(team->gpu, on_fetched, &vigil->logbook, &ignored);
}

/* Whether `team` spoilt the stream's work. Leaving harms only kernels that were still waiting, and
 * a collective that gave up harms none before it. */
static bool spoilt(const struct team *team, const gyre_request *request, struct error *error)
{
    bool gave_up = team_gpu_gave_up(team, error) && team->signals->ticket <= request->gpu.ticket;
    if (team_has_failed(team) &&
        (gave_up || (request->kind == &notify_kind && !team->left_cleanly))) {
        *error = team->cause;
        return true;
    }
    return gave_up;
}

static gyre_status check_stream(struct team *team, const gyre_request *request, struct error *error)
{
    gyre_status status = gpu_event_query(request->gpu.event, error);
    if (status == GYRE_PENDING)
        return status;
    if (status != GYRE_OK) {
        team_blame(team, status, team->rank, "at %s %s", team_who(team, team->rank).text,
                   error->text);
        *error = team->cause;
        return error->status;
    }
    bool failed = spoilt(team, request, error);
    for (size_t i = 0; i < request->other_count && !failed; i++)
        failed = spoilt(request->others[i], request, error);
    return failed ? error->status : GYRE_OK;
}

static gyre_status check(struct vigil *vigil, const gyre_request *request, struct error *error)
{
    gyre_status status = check_stream(vigil->team, request, error);
    if (status != GYRE_PENDING || request->kind->binding)
        return status; /* a kernel may write to its buffers until the stream has passed it */
    const char *name = vigil->team->name;
    if (atomic_load(&request->cancelled))
        return error_set(error, GYRE_ERR_CANCELLED, "a wait on \"%s\" was cancelled", name);
    if (request->deadline != NEVER && loop_now(vigil->team->loop) >= request->deadline)
        return error_set(error, GYRE_ERR_TIMEOUT, "a wait on \"%s\" timed out", name);
    return GYRE_PENDING;
}

static gyre_status take_length(gyre_request *request, gyre_status status, struct error *error)
{
    const struct team *team = request->team;
    size_t room = request->call.bytes;
    size_t length = gpu_length_return(team->gpu, request->gpu.length_word);
    if (status != GYRE_OK) {
        request->sender = NO_PEER;
        return status;
    }
    request->call.bytes = length;
    return length > room ? team_explain_truncation(team, request->sender, length, room, error)
                         : GYRE_OK;
}

static bool try_finish(struct vigil *vigil, gyre_request *request)
{
    struct error error;
    gyre_status status = check(vigil, request, &error);
    if (status == GYRE_PENDING)
        return false;
    list_remove(&request->task.node);
    gpu_event_drop(request->gpu.event);
    if (request->gpu.length_word)
        status = take_length(request, status, &error);
    request_finish(request, status == GYRE_OK ? NULL : &error);
    return true;
}

static bool collect(struct vigil *vigil)
{
    if (inbox_empty(&vigil->submitted))
        return false;
    struct list fresh;
    list_init(&fresh);
    inbox_collect(&vigil->submitted, &fresh);
    for (gyre_request *request; (request = list_take(&fresh, gyre_request, task.node));)
        list_append(request->kind == &gpu_collective_kind ? &vigil->collectives : &vigil->others,
                    &request->task.node);
    return true;
}

static bool may_hold(const struct team *team)
{
    return team->signals && __atomic_load_n(&team->signals->hold, __ATOMIC_SEQ_CST) == HOLD_ON;
}

/* A kernel that has given its verdict holds its stream, if the communicator is of that kind. */
static void mind_hold(struct vigil *vigil)
{
    const struct team *team = vigil->team;
    struct gpu_signals *signals = team->signals;
    struct error verdict;
    if (!team_has_failed(team) || !may_hold(team) || !team_gpu_gave_up(team, &verdict))
        return;
    uint64_t now = loop_now(team->loop);
    vigil->hold_end = least(vigil->hold_end, clock_after(now, signals->hold_time));
    if (now < vigil->hold_end)
        return;
    log_write(LOG_ERROR,
              "rank %d ends its kernel with a CUDA error, as nobody has aborted \"%s\" in the "
              "%.3g s since it failed: %s",
              team->rank, team->name, (double)signals->hold_time / SECOND, team->cause.text);
    __atomic_compare_exchange_n(&signals->hold, &(uint32_t){HOLD_ON}, HOLD_EXPIRED, false,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static bool vigil_poll(struct loop_poller *poller)
{
    struct vigil *vigil = container_of(poller, struct vigil, poller);
    struct team *team = vigil->team;
    struct error verdict;
    if (team->gpu && !team_has_failed(team) && team_gpu_gave_up(team, &verdict))
        team_fail(team, &verdict);
    mind_hold(vigil);

    bool noted = vigil_read_logbook(vigil);
    if (noted)
        vigil->last_notes = loop_now(team->loop);

    bool news = collect(vigil);
    news |= relay_pump(&vigil->relay);
    gyre_request *oldest = list_first(&vigil->collectives, gyre_request, task.node);
    news |= oldest && try_finish(vigil, oldest);
    list_for_each (request, &vigil->others, gyre_request, task.node)
        news |= try_finish(vigil, request);
    if (news) {
        vigil->last_news = loop_now(team->loop);
        loop_stay_awake(team->loop);
    }
    return news || noted;
}

/* Whether work with no request may be running. Its event is queried rarely, as the application is
 * probably launching more. */
static bool has_unwatched_work(struct vigil *vigil, uint64_t now)
{
    struct gpu_event *event = NULL, *none = NULL;
    struct error ignored; /* the application will hear it from its stream */
    if (now - vigil->last_look >= SLOWEST_POLL) {
        vigil->last_look = now;
        event = atomic_exchange(&vigil->noticed, NULL);
    }
    bool looked = event != NULL;
    if (event && (gpu_event_query(event, &ignored) != GYRE_PENDING ||
                  !atomic_compare_exchange_strong(&vigil->noticed, &none, event)))
        gpu_event_drop(event);
    return looked || atomic_load(&vigil->noticed);
}

/* For kernels that the vigil has not heard of: those of graphs, whenever they were captured. */
static uint64_t pause_for_notes(const struct vigil *vigil, uint64_t now)
{
    uint64_t longest = vigil->team->recorder->tracer ? TRACED_IDLE_POLL : IDLE_POLL;
    return least(greatest(now - vigil->last_notes, LOGBOOK_POLL), longest);
}

static uint64_t vigil_arm(struct loop_poller *poller)
{
    struct vigil *vigil = container_of(poller, struct vigil, poller);
    const struct team *team = vigil->team;
    if (vigil_poll(poller))
        return 0;
    uint64_t now = loop_now(team->loop), timeout = NEVER;
    bool on_gpu = !list_empty(&vigil->collectives) || !list_empty(&vigil->others);
    if (team->gpu && !team_has_failed(team)) {
        timeout = has_unwatched_work(vigil, now) ? SLOWEST_POLL : pause_for_notes(vigil, now);
        on_gpu |=
            vigil->relay.mirrors && (gpu_in_graphs(team->gpu) || atomic_load(&vigil->launching));
    } else if (may_hold(team)) {
        timeout = least(IDLE_POLL, clock_until(now, vigil->hold_end));
    }
    /* Backing off in proportion adds at most an eighth to any wait. */
    uint64_t pause = least(greatest((now - vigil->last_news) / 8, QUICKEST_POLL), SLOWEST_POLL);
    return on_gpu ? least(timeout, pause) : timeout;
}

void vigil_init(struct vigil *vigil, struct team *team)
{
    *vigil = (struct vigil){.team = team,
                            .relay = {.team = team},
                            .poller = {.poll = vigil_poll, .arm = vigil_arm},
                            .hold_end = NEVER};
    list_init(&vigil->collectives);
    list_init(&vigil->others);
}

void vigil_start(struct vigil *vigil)
{
    loop_add_poller(vigil->team->loop, &vigil->poller);
}

void vigil_on_departure(struct vigil *vigil, int rank)
{
    struct gpu_signals *signals = vigil->team->signals;
    if (signals && rank < GPU_MAX_RANKS)
        __atomic_store_n(&signals->departed, signals->departed | UINT64_C(1) << rank,
                         __ATOMIC_SEQ_CST);
}

bool vigil_close(struct vigil *vigil)
{
    atomic_store(&vigil->closing, true);
    if (atomic_load(&vigil->launching))
        return false;
    while (vigil_poll(&vigil->poller))
        continue;
    if (!list_empty(&vigil->collectives) || !list_empty(&vigil->others))
        return false;
    loop_remove_poller(vigil->team->loop, &vigil->poller);
    return true;
}

void vigil_free(struct vigil *vigil)
{
    gpu_event_drop(atomic_load(&vigil->noticed));
    relay_free(&vigil->relay);
}
