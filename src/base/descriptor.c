#include "base/descriptor.h"

#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t hooked = PTHREAD_ONCE_INIT;
static uint32_t *holders; /* by descriptor; 0 unless it is ours */
static size_t capacity;
static size_t guards;
static bool is_plug[STDERR_FILENO + 1];

/* A plug can be neither read nor written, so to the application its number still seems closed. */
static void plug_standard_numbers(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        int plug = fcntl(fd, F_GETFD) < 0 ? open("/", O_PATH | O_CLOEXEC) : -1;
        if (plug > STDERR_FILENO)
            close(plug);
        else if (plug >= 0)
            is_plug[plug] = true;
    }
}

static void pull_plugs(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        int flags = is_plug[fd] ? fcntl(fd, F_GETFL) : -1;
        if (flags >= 0 && (flags & O_PATH)) /* else the application has put a file there since */
            close(fd);
        is_plug[fd] = false;
    }
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
    guards = 0;
    pull_plugs();
    for (size_t fd = 0; fd < capacity; fd++) {
        if (holders[fd] > 0) {
            close((int)fd);
            holders[fd] = 0;
        }
    }
    pthread_mutex_unlock(&lock);
}

static void hook_fork(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

static void lock_register(void)
{
    pthread_once(&hooked, hook_fork);
    pthread_mutex_lock(&lock);
}

void descriptor_lock(void)
{
    lock_register();
    guards++;
    plug_standard_numbers();
}

static bool mark(int fd)
{
    if ((size_t)fd >= capacity) {
        size_t larger = round_up((size_t)fd + 1, 1024);
        uint32_t *table = realloc(holders, larger * sizeof *table);
        if (!table)
            return false;
        memset(table + capacity, 0, (larger - capacity) * sizeof *table);
        holders = table;
        capacity = larger;
    }
    holders[fd] = 1;
    return true;
}

int descriptor_adopt(int fd)
{
    if (fd < 0 || mark(fd))
        return fd;
    close(fd);
    errno = ENOMEM;
    return -1;
}

int descriptor_unlock(int fd)
{
    int code = errno;
    if (--guards == 0)
        pull_plugs();
    pthread_mutex_unlock(&lock);
    errno = code;
    return fd;
}

void descriptor_guard_begin(void)
{
    descriptor_lock();
    pthread_mutex_unlock(&lock);
}

void descriptor_guard_end(void)
{
    lock_register();
    descriptor_unlock(0);
}

int descriptor_share(int fd)
{
    lock_register();
    holders[fd]++;
    pthread_mutex_unlock(&lock);
    return fd;
}

void descriptor_close(int *fd)
{
    if (*fd < 0)
        return;
    lock_register();
    if (holders[*fd] > 1) {
        holders[*fd]--;
    } else {
        holders[*fd] = 0;
        close(*fd);
    }
    *fd = -1;
    pthread_mutex_unlock(&lock);
}

void descriptor_borrow(int fd)
{
    descriptor_lock();
    mark(fd);
    descriptor_unlock(fd);
}

void descriptor_give_back(int fd)
{
    descriptor_lock();
    if ((size_t)fd < capacity)
        holders[fd] = 0;
    descriptor_unlock(fd);
}
