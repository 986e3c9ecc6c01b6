/* A schedule's memory. Its steps are written in plan.c. */
#include "cli/replay/schedule.h"

#include "base/util.h"
#include "cli/common/say.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static void *take(struct schedule *schedule, size_t bytes)
{
    void *place = as_pointer((uintptr_t)schedule->head + schedule->bytes);
    schedule->bytes += round_up(bytes, sizeof(uint64_t));
    return place;
}

static void lay_out(struct schedule *schedule, struct schedule_shape shape)
{
    schedule->bytes = sizeof *schedule->head;
    schedule->parts = take(schedule, shape.ranks * sizeof *schedule->parts);
    schedule->steps = take(schedule, shape.steps * sizeof *schedule->steps);
    schedule->counts = take(schedule, shape.counts * sizeof *schedule->counts);
    schedule->times = take(schedule, (shape.times + shape.ranks) * sizeof *schedule->times);
    schedule->groups = take(schedule, shape.groups * sizeof *schedule->groups);
    schedule->places = take(schedule, shape.groups * shape.ranks * sizeof *schedule->places);
}

static struct schedule map(int fd, struct schedule_shape shape)
{
    struct schedule schedule = {.fd = fd};
    lay_out(&schedule, shape); /* only to measure it */
    if (fd < 0 || ftruncate(fd, (off_t)schedule.bytes) != 0 ||
        (schedule.head = mmap(NULL, schedule.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) ==
            MAP_FAILED)
        say_fatal("cannot map the schedule: %s", error_describe(errno));
    lay_out(&schedule, shape);
    return schedule;
}

struct schedule schedule_create(struct schedule_shape shape)
{
    /* A standard stream may be closed, and the ranks must not take this for one. */
    int fd = memfd_create("gyre-replay", 0);
    struct schedule schedule = map(fd < 0 ? fd : fcntl(fd, F_DUPFD, STDERR_FILENO + 1), shape);
    close(fd);
    schedule.head->shape = shape;
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&schedule.head->barrier, &shared, (unsigned)shape.ranks);
    pthread_barrierattr_destroy(&shared);
    return schedule;
}

struct schedule schedule_open(int fd)
{
    struct schedule_shape shape;
    if (pread(fd, &shape, sizeof shape, 0) != sizeof shape)
        say_fatal("descriptor %d holds no schedule", fd);
    return map(fd, shape);
}

void schedule_free(struct schedule *schedule)
{
    munmap(schedule->head, schedule->bytes);
    close(schedule->fd);
}
