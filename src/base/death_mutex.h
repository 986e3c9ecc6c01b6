/* A death mutex: a robust mutex in shared memory, which a thread holds for as long as it lives. The
 * kernel marks it first thing when the process dies, whereas sockets close only after all memory
 * has been torn down, which takes most of a second for a few GiB. Any thread may look at one. */
#pragma once

#include "base/shared_mem.h"

#include <stdbool.h>

/* On the thread whose life it stands for. Peers get the memory's descriptor. */
gyre_status death_mutex_hold(struct shared_mem *death_mutex, struct error *error);
void death_mutex_release(struct shared_mem *death_mutex);

/* Maps a peer's. `death_mutex` takes over `fd`, and the caller closes it with shared_mem_close. */
gyre_status death_mutex_import(struct shared_mem *death_mutex, int fd, struct error *error);

/* Whether its holder has died. No system call. */
bool death_mutex_owner_died(const struct shared_mem *death_mutex);
