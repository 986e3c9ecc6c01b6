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
    const cpu_set_t *cores; /* if it is to take these after its first turn */
    cpu_set_t cores_after;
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
        if (player->cores && turn == player->side)
            sched_setaffinity(0, sizeof *player->cores, player->cores);
        atomic_store(player->ball, turn + 1);
    }
    sched_getaffinity(0, sizeof player->cores_after, &player->cores_after);
    getrusage(RUSAGE_THREAD, &after);
    player->sleeps = after.ru_nvcsw - before.ru_nvcsw;
    return NULL;
}

static void play_from_one_core(struct player players[2])
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);

    pthread_t other;
    cr_assert_eq(pthread_create(&other, NULL, play, &players[1]), 0);
    play(&players[0]);
    cr_assert_eq(pthread_join(other, NULL), 0);
}

Test(wait, threads_that_cannot_be_parted_stay_on_their_core_and_do_not_sleep)
{
    atomic_int ball = 0;
    struct player players[] = {{.ball = &ball, .side = 0}, {.ball = &ball, .side = 1}};
    play_from_one_core(players);
    for (int side = 0; side < 2; side++) {
        cr_assert_leq(players[side].sleeps, 8); /* a page fault may sleep */
        cr_assert_eq(CPU_COUNT(&players[side].cores_after), 1);
    }
}

Test(wait, threads_that_move_apart_keep_their_affinity)
{
    cpu_set_t all;
    cr_assert_eq(sched_getaffinity(0, sizeof all, &all), 0);
    atomic_int ball = 0;
    struct player players[] = {{.ball = &ball, .side = 0, .cores = &all},
                               {.ball = &ball, .side = 1, .cores = &all}};
    play_from_one_core(players);
    cr_assert(CPU_EQUAL(&players[0].cores_after, &all) && CPU_EQUAL(&players[1].cores_after, &all));
}
