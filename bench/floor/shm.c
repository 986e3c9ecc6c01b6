/* Each rank raises a counter in shared memory, and spins until the others' have caught up. */
#include "base/util.h"
#include "bench/floor/signal.h"
#include "cli/common/say.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

struct segment {
    struct {
        _Alignas(CACHE_LINE) _Atomic uint64_t round;
    } ranks[SIGNAL_MOST_RANKS];
};

static struct segment *segment;
static uint64_t rounds;

static void *map_segment(const char *name, int flags, size_t bytes)
{
    int fd = shm_open(name, O_RDWR | flags, 0600);
    void *memory = MAP_FAILED;
    if (fd >= 0 && ftruncate(fd, (off_t)bytes) == 0)
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        say_fatal("cannot share /dev/shm%s: %s", name, error_describe(errno));
    close(fd);
    return memory;
}

void *signal_share(const struct rank *rank, size_t bytes)
{
    char name[64] = "";
    void *memory = NULL;
    if (rank->rank == ROOT) {
        (void)snprintf(name, sizeof name, "/gyre-floor-%d", getpid());
        memory = map_segment(name, O_CREAT | O_EXCL, bytes);
    }
    require_ok(gyre_broadcast(rank->comm, name, name, sizeof name, GYRE_U8, ROOT, NULL));
    if (rank->rank != ROOT)
        memory = map_segment(name, 0, bytes);
    require_ok(gyre_barrier(rank->comm, NULL));
    if (rank->rank == ROOT)
        shm_unlink(name);
    return memory;
}

static void open_segment(const struct rank *rank)
{
    segment = signal_share(rank, sizeof *segment);
}

static void close_segment(const struct rank *rank)
{
    (void)rank;
    munmap(segment, sizeof *segment);
}

static void exchange(const struct rank *rank)
{
    /* This release pairs with the other ranks' acquire below. */
    atomic_store_explicit(&segment->ranks[rank->rank].round, ++rounds, memory_order_release);
    for (int peer = 0; peer < rank->size; peer++)
        while (peer != rank->rank &&
               atomic_load_explicit(&segment->ranks[peer].round, memory_order_acquire) < rounds)
            signal_relax();
}

const struct signal shm_signal = {"shm", open_segment, close_segment, exchange, NULL};
