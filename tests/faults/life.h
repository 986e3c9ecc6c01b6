/* A rank's life from gyre_init to gyre_finalize, in rounds. In each round something happens to one
 * rank, the victim, at one step (seam.h) of one scene. The rounds go through all of its steps. */
#pragma once

#include "host/paths.h"

#include <stdatomic.h>

enum scene {
    SCENE_INIT,
    SCENE_ID, /* makes an id, and creates with it */
    SCENE_CREATE,
    SCENE_MEMORY, /* allocates and registers */
    SCENE_TRAFFIC,
    SCENE_SPLIT,
    SCENE_SHRINK, /* leaves out the last rank */
    SCENE_GROW,   /* takes it in again */
    SCENE_DESTROY
};

#define LIFE_RANKS 3
#define LIFE(function, scene, victim, ...)                                                         \
    function, LIFE_RANKS, .variant = (scene)*LIFE_RANKS + (victim), .manual_init = true,           \
                          .settings = "scratch=256K spin=0 liveness=none log=off",                 \
                          .timeout_ms = 200000, __VA_ARGS__

/* What the ranks of a round share. */
struct round {
    atomic_int staged;                /* how many are ready for the scene */
    atomic_bool assigned[LIFE_RANKS]; /* it has the table of what the scene forms */
    atomic_bool unheard;              /* a rank has gone that the others need never have met */
    atomic_bool has_id;
    gyre_id id;
    char call[32]; /* at the victim's step; "" if the scene had fewer steps */
};

struct life {
    const struct rank *self;
    struct round *round;
    enum scene scene;
    int victim, step;
    gyre_memory memory;
    void (*arm)(int step); /* runs on the victim as the scene begins */

    bool initialised;
    gyre_comm *world, *smaller, *formed;
    gyre_comm *latest; /* the one of these that the scene ends with */
    void *allocation;
    gyre_region *registration;
    gyre_result result; /* of the last call */
};

/* Runs rounds until the victim gets through the scene untouched. All ranks call it. They try
 * every `stride`th step, and fewer under a sanitizer, unless FAULTS_EVERY_STEP is in the
 * environment. */
void life_run_rounds(const struct rank *self, int stride, void (*arm)(int step),
                     void (*live)(struct life *));

/* Lives up to the end of the scene, or to the first failure, which it leaves in `result`. It stops
 * waiting at a bootstrap root once the round is `unheard`, as only the deadline would end that. */
bool life_play(struct life *life);

/* A whole life beside a victim whose calls fail. What succeeds must work. A rank that gets an error
 * aborts and leaves, and then no other may hang. */
void life_live_with_failures(struct life *life);

/* Says that `rank` will do no more. */
void life_note_exit(struct round *round, int rank);

/* Gives back all that is left. */
void life_end(struct life *life);
