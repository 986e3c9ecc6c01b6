#include "base/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    TURNS_BETWEEN_CLOCKS = 32,
    YIELDS_BEFORE_MOVE = 3,
    MOVE_ODDS = 4 /* one in so many further yields, or both threads would move together */
};

/* Beyond this a system call costs little next to the wait, and another thread may want the core. */
#define YIELD_AFTER (30 * MICROSECOND)

/* A thread that gives the core back within this time, less than the scheduler's slice, has come to
 * wait too, likely for us. */
#define BRIEF_TURN (700 * MICROSECOND)

#define MOVE_INTERVAL MILLISECOND

/* How many yields in a row went to such a thread. */
static _Thread_local unsigned shared_turns;

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Moves this thread to another of its cores, and leaves it with the affinity that it had. */
static void leave_core(void)
{
    cpu_set_t ours, others;
    if (sched_getaffinity(0, sizeof ours, &ours) < 0 || CPU_COUNT(&ours) < 2)
        return;
    others = ours;
    CPU_CLR(sched_getcpu(), &others);
    if (sched_setaffinity(0, sizeof others, &others) < 0)
        return;
    /* The kernel remembers what is asked for. A thread that had its whole cpuset asks for all
     * cores, so that it still gains those that the cpuset does. */
    memset(&others, 0xff, sizeof others);
    if (sched_setaffinity(0, sizeof others, &others) < 0 ||
        sched_getaffinity(0, sizeof others, &others) < 0 || !CPU_EQUAL(&ours, &others))
        sched_setaffinity(0, sizeof ours, &ours);
}

/* The scheduler takes 20 ms to part two threads that yield to each other, and in a guest a short
 * sleep does not hurry it. There may be no idle core, so moves are rare. */
static void sometimes_move(void)
{
    static _Thread_local uint64_t next;
    uint64_t now = clock_now();
    if (now < next || now / 16 % MOVE_ODDS != 0)
        return;
    leave_core();
    shared_turns = 0;
    next = clock_now() + MOVE_INTERVAL;
}

static void yield(const struct spin *spin)
{
    static _Thread_local long switches;
    sched_yield();
    if (spin->crowded)
        return;
    uint64_t took = clock_now() - spin->started - spin->elapsed;
    struct rusage usage = {.ru_nivcsw = switches};
    if (took > MICROSECOND)
        getrusage(RUSAGE_THREAD, &usage);
    shared_turns = usage.ru_nivcsw != switches && took < BRIEF_TURN ? shared_turns + 1 : 0;
    switches = usage.ru_nivcsw;
    if (shared_turns >= YIELDS_BEFORE_MOVE)
        sometimes_move();
}

bool spin_again(struct spin *spin)
{
    bool yielding = spin->crowded || shared_turns > 0 || spin->elapsed >= YIELD_AFTER;
    if (yielding || ++spin->turns % TURNS_BETWEEN_CLOCKS == 0) {
        uint64_t now = clock_now();
        if (!spin->started)
            spin->started = now;
        spin->elapsed = now - spin->started;
        if (spin->until && now >= spin->until)
            return false;
    }
    if (spin->elapsed >= spin->budget)
        return false;
    if (yielding)
        yield(spin);
    else
        relax();
    return true;
}

void word_sleep(_Atomic uint32_t *word, uint32_t value, uint64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value, deadline == NEVER ? NULL : &until,
            NULL, FUTEX_BITSET_MATCH_ANY);
}

void word_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void eventfd_ring(int fd)
{
    (void)eventfd_write(fd, 1); /* cannot fail before the count reaches 2^64 */
}
