#include "base/death_mutex.h"

#include "base/descriptor.h"

#include <linux/futex.h>
#include <pthread.h>

gyre_status death_mutex_hold(struct shared_mem *death_mutex, struct error *error)
{
    if (shared_mem_create(death_mutex, sizeof(pthread_mutex_t), error) != GYRE_OK)
        return error->status;
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    /* A sandbox may have no robust mutexes. Then this one is never marked, and the sockets tell. */
    if (pthread_mutex_init(death_mutex->base, &kind) == 0)
        pthread_mutex_lock(death_mutex->base);
    pthread_mutexattr_destroy(&kind);
    return GYRE_OK;
}

void death_mutex_release(struct shared_mem *death_mutex)
{
    if (death_mutex->base)
        pthread_mutex_unlock(death_mutex->base);
    shared_mem_close(death_mutex);
}

gyre_status death_mutex_import(struct shared_mem *death_mutex, int fd, struct error *error)
{
    *death_mutex =
        (struct shared_mem){.memory = GYRE_HOST, .fd = fd, .bytes = sizeof(pthread_mutex_t)};
    gyre_status status = shared_mem_map(death_mutex, death_mutex->bytes, error);
    descriptor_close(&death_mutex->fd);
    return status;
}

/* Only looks: a peer that took the mutex in passing would hide the news from the others. The word
 * is the futex, whose bits the kernel defines. */
bool death_mutex_owner_died(const struct shared_mem *death_mutex)
{
    const pthread_mutex_t *mutex = death_mutex->base;
    return __atomic_load_n(&mutex->__data.__lock, __ATOMIC_SEQ_CST) & FUTEX_OWNER_DIED;
}
