#include "nccl/reclaimer.h"

#include "nccl/thread.h"

#include <gyre.h>

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#define PAUSE_NS 250000000L
#define SECOND_NS 1000000000L

static struct reclaimer {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t holders;
    bool runs, is_releasing, process_exits;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static bool is_wanted(void)
{
    return state.holders > 0 && !state.process_exits;
}

static void pause_once(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + PAUSE_NS) / SECOND_NS;
    until.tv_nsec = (until.tv_nsec + PAUSE_NS) % SECOND_NS;
    pthread_cond_timedwait(&state.changed, &state.lock, &until);
}

static void *reclaim(void *unused)
{
    pthread_mutex_lock(&state.lock);
    while (is_wanted()) {
        state.is_releasing = true;
        pthread_mutex_unlock(&state.lock);
        gyre_try_release_mappings();
        pthread_mutex_lock(&state.lock);
        state.is_releasing = false;
        pthread_cond_broadcast(&state.changed);
        if (is_wanted())
            pause_once();
    }
    state.runs = false;
    pthread_mutex_unlock(&state.lock);
    return unused;
}

/* The CUDA driver must not end under a call. */
static void stop_at_exit(void)
{
    pthread_mutex_lock(&state.lock);
    state.process_exits = true;
    while (state.is_releasing)
        pthread_cond_wait(&state.changed, &state.lock);
    pthread_mutex_unlock(&state.lock);
}

static void forget_in_child(void)
{
    state =
        (struct reclaimer){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
}

static void prepare(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
    (void)atexit(stop_at_exit);
}

void reclaimer_hold(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    pthread_mutex_lock(&state.lock);
    state.holders++;
    state.runs = state.runs || thread_start(reclaim, NULL) == 0;
    pthread_mutex_unlock(&state.lock);
}

void reclaimer_drop(void)
{
    pthread_mutex_lock(&state.lock);
    if (state.holders > 0 && --state.holders == 0)
        pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}
