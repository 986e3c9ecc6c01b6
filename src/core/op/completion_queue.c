#include "core/op/completion_queue.h"

#include "base/descriptor.h"
#include "base/handle.h"
#include "base/wait.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

struct gyre_queue {
    int fd;
    gyre_queue *handle;
    pthread_mutex_t lock;
    struct list tasks;
    size_t ready;    /* in `tasks` */
    size_t expected; /* promised, and not yet started */
    size_t holds;    /* the owner's, and one for each drain: a callback may destroy its queue */
    bool readable;
};

gyre_status queue_create(gyre_queue **created, struct error *error)
{
    gyre_queue *queue = calloc(1, sizeof *queue);
    if (!queue || !(queue->handle = handle_open(HANDLE_QUEUE, queue))) {
        free(queue);
        return error_no_memory(error);
    }
    queue->fd = descriptor_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (queue->fd < 0) {
        error_system(error, errno, "cannot make a queue's descriptor");
        handle_close(queue->handle);
        free(queue);
        return error->status;
    }
    pthread_mutex_init(&queue->lock, NULL);
    list_init(&queue->tasks);
    queue->holds = 1;
    *created = queue->handle;
    return GYRE_OK;
}

static void drop_and_unlock(gyre_queue *queue)
{
    bool last = --queue->holds == 0;
    pthread_mutex_unlock(&queue->lock);
    if (!last)
        return;
    descriptor_close(&queue->fd);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

gyre_status queue_destroy(gyre_queue *queue, struct error *error)
{
    pthread_mutex_lock(&queue->lock);
    size_t expected = queue->expected;
    if (expected == 0) {
        handle_close(queue->handle);
        drop_and_unlock(queue);
        return GYRE_OK;
    }
    pthread_mutex_unlock(&queue->lock);
    return error_set(error, GYRE_ERR_BUSY,
                     "the queue has %zu callbacks to come or regions to serve; let their "
                     "operations complete, deregister the regions, and drain it",
                     expected);
}

int queue_fd(const gyre_queue *queue)
{
    return queue->fd;
}

void queue_expect(gyre_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->expected++;
    pthread_mutex_unlock(&queue->lock);
}

void queue_forget(gyre_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->expected--;
    pthread_mutex_unlock(&queue->lock);
}

static void make_readable(gyre_queue *queue)
{
    if (!queue->readable)
        eventfd_ring(queue->fd);
    queue->readable = true;
}

void queue_post(gyre_queue *queue, struct loop_task *task, void (*run)(struct loop_task *),
                void (*posted)(struct loop_task *))
{
    pthread_mutex_lock(&queue->lock);
    task->run = run;
    list_append(&queue->tasks, &task->node);
    queue->ready++;
    make_readable(queue);
    posted(task);
    pthread_mutex_unlock(&queue->lock);
}

void queue_nudge(gyre_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    make_readable(queue);
    pthread_mutex_unlock(&queue->lock);
}

size_t queue_drain(gyre_queue *queue, void (*run_app_work)(const gyre_queue *))
{
    pthread_mutex_lock(&queue->lock);
    queue->holds++;
    /* Whatever comes from now on is a new edge, and the next drain's, so this one is bounded. */
    size_t limit = queue->ready, ran = 0;
    if (queue->readable)
        (void)eventfd_read(queue->fd, &(eventfd_t){0});
    queue->readable = false;
    pthread_mutex_unlock(&queue->lock);

    run_app_work(queue);

    pthread_mutex_lock(&queue->lock);
    for (; ran < limit && queue->ready > 0; ran++) {
        struct loop_task *task = list_take(&queue->tasks, struct loop_task, node);
        queue->ready--;
        queue->expected--;
        pthread_mutex_unlock(&queue->lock);
        task->run(task);
        pthread_mutex_lock(&queue->lock);
    }
    drop_and_unlock(queue);
    return ran;
}
