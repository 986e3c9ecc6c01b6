/* Two threads that wait for each other on one core. */
#include "base/wait.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

enum {
    HANDOVERS = 4000
};

struct player {
    atomic_int *ball;
    int side;
    long sleeps;
};

static void *play(void *argument)
{
    struct player *player = argument;
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    for (int turn = player->side; turn < HANDOVERS; turn += 2) {
        struct spin spin = {.budget = NEVER};
        while (atomic_load(player->ball) != turn)
            spin_again(&spin);
        atomic_store(player->ball, turn + 1);
    }
    getrusage(RUSAGE_THREAD, &after);
    player->sleeps = after.ru_nvcsw - before.ru_nvcsw;
    return NULL;
}

Test(wait, threads_that_cannot_be_parted_nap_at_most_once_a_millisecond)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);

    atomic_int ball = 0;
    struct player players[] = {{.ball = &ball, .side = 0}, {.ball = &ball, .side = 1}};
    pthread_t other;
    uint64_t began = clock_now();
    cr_assert_eq(pthread_create(&other, NULL, play, &players[1]), 0);
    play(&players[0]);
    cr_assert_eq(pthread_join(other, NULL), 0);
    long most = (long)((clock_now() - began) / MILLISECOND) + 8; /* a page fault may sleep too */
    cr_assert(players[0].sleeps <= most && players[1].sleeps <= most, "%ld and %ld naps, not %ld",
              players[0].sleeps, players[1].sleeps, most);
}
