#include "core/op/app_work.h"

#include "base/descriptor.h"
#include "base/fork.h"
#include "base/wait.h"
#include "core/op/completion_queue.h"

/* Set-up is rare, so the whole process shares one list, and one word to sleep on. */
static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct list waiting = {&waiting, &waiting};
static _Atomic uint32_t news;

void app_work_announce(void)
{
    atomic_fetch_add(&news, 1);
    word_wake(&news);
}

static gyre_queue *queue_of(const struct app_work *app_work)
{
    return app_work->request ? app_work->request->queue : app_work->queue;
}

void app_work_send(struct app_work *app_work, void (*run)(struct app_work *),
                   void (*then)(struct loop_task *))
{
    app_work->run = run;
    app_work->then = then;
    pthread_mutex_lock(&lock);
    list_append(&waiting, &app_work->task.node);
    pthread_mutex_unlock(&lock);
    if (queue_of(app_work))
        queue_nudge(queue_of(app_work));
    app_work_announce();
}

bool app_work_recall(struct app_work *app_work)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    list_for_each (other, &waiting, struct app_work, task.node)
        found |= other == app_work;
    if (found)
        list_remove(&app_work->task.node);
    pthread_mutex_unlock(&lock);
    return found;
}

void app_work_finish_request(struct app_work *app_work, const struct error *error)
{
    request_finish(app_work->request, error);
    app_work->request = NULL;
    app_work_announce();
}

/* A thread that makes several ranks waits for one at a time, and none forms without the others. So
 * a waiter also runs the work of every other call that it made. */
static struct app_work *take(const gyre_request *request, const gyre_queue *queue)
{
    struct app_work *found = NULL;
    pthread_mutex_lock(&lock);
    list_for_each (app_work, &waiting, struct app_work, task.node) {
        if (!app_work->request || (queue ? app_work->request->queue == queue
                                         : app_work->request == request ||
                                               pthread_equal(app_work->caller, pthread_self()))) {
            list_remove(&app_work->task.node);
            found = app_work;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static void run_all(const gyre_request *request, const gyre_queue *queue)
{
    for (struct app_work *app_work; (app_work = take(request, queue));) {
        descriptor_guard_begin();
        app_work->run(app_work);
        descriptor_guard_end();
        loop_post(app_work->request ? app_work->request->loop : app_work->loop, &app_work->task,
                  app_work->then);
    }
}

void app_work_run_for_queue(const gyre_queue *queue)
{
    run_all(NULL, queue);
}

void app_work_run(gyre_request *request, uint64_t end)
{
    for (;;) {
        uint32_t seen = atomic_load(&news);
        run_all(request, NULL);
        if (request_is_done(request) || wait_is_over(end))
            return;
        const struct comm_state *cstate = request->cstate;
        bool spins = request->kind != &setup_kind && cstate && atomic_load(&cstate->opened) &&
                     cstate->spare_core;
        for (struct spin spin = {.budget = spins ? cstate->config->spin : 0, .until = end};
             spins && atomic_load(&news) == seen && spin_again(&spin);)
            continue;
        word_sleep(&news, seen, end);
    }
}

const struct request_kind setup_kind = {.help = app_work_run, .binding = true};
