/* A scenario while it runs:
 *
 *   scenario.c     runs the world until the job is at rest, and then sends everybody home
 *   application.c  what each process does
 *   faults.c       what is done to it
 *   silence.c      of that, the stops and the cuts
 *   generation.c   the communicators that came about, and what is required of them
 *   judge.c        what is required of each call */
#pragma once

#include "scenario.h"
#include "world.h"

enum {
    MAX_PROCESSES = 2 * MAX_MEMBERS,
    MAX_GENERATIONS = 32,
    MAX_LINKS = SCENARIO_MAX_FAULTS * MAX_MEMBERS,
    NOBODY = -1
};

/* Sets of processes are masks. */
static inline uint32_t bit(int process)
{
    return UINT32_C(1) << process;
}

/* A communicator, as the first process to get it found it. */
struct generation {
    uint64_t token;
    struct generation *parent;
    bool grown;
    int size;
    int members[MAX_MEMBERS]; /* processes */
    int former[MAX_MEMBERS];
    int places[MAX_MEMBERS]; /* their ranks in the last one of full size */
    uint32_t everybody, holders;
    uint64_t resume_point;
    int start; /* in the program */
    struct deal deals[SCENARIO_MAX_OPERATIONS];

    /* Of collectives, by process. */
    uint64_t submitted[MAX_PROCESSES], successes[MAX_PROCESSES];
    uint64_t successes_at_shrink[MAX_PROCESSES];

    bool went_on; /* a collective has succeeded */
    enum {
        GROWTH_UNDECIDED,
        GROWTH_BEGUN,
        GROWTH_FORGONE
    } growth;
    int dismissed; /* a process, or NOBODY */
};

/* A request of a process, other than a set-up call's. */
struct promise {
    struct list node;
    struct player *player;
    struct generation *generation;
    int index; /* in the program */
    struct payload payload;
    gyre_request *request;
    uint64_t submitted;
    int completions;
};

/* A set-up call. */
struct setup {
    enum {
        SETUP_CREATE,
        SETUP_SHRINK,
        SETUP_GROW
    } kind;
    gyre_request *request; /* while it is pending */
    gyre_result result;
    gyre_comm *comm;
    uint64_t began;
    uint32_t excluded;
    uint64_t timeout;              /* of a shrink, or 0 */
    bool admitted, decided, voted; /* how far it has been seen to come */
};

/* A process and its application. */
struct player {
    struct job *job;
    struct process process;
    struct event action;
    struct generation *joins; /* for a newcomer: the one that grows */
    int claim;
    struct setup setup;
    struct list promises;
    int pending; /* of those, apart from the watch */

    /* Its current communicator. */
    gyre_comm *comm;
    struct generation *generation;
    int next; /* in the program */
    bool watching, waiting, troubled, tried_growing, idle;
    int failed_shrinks;
    uint32_t grudges; /* whom it will exclude */

    /* What faults have made of it. */
    bool busy, leaving;
    bool finished;  /* it has destroyed all that it had */
    uint64_t hurry; /* or 0 */
};

/* A fault while it lasts. */
struct blow {
    struct event event;
    const struct fault *fault;

    /* Of a stop or a cut. */
    bool is_silence, is_on, is_harmless;
    int flaps;         /* so far */
    uint64_t end;      /* of its last flap */
    uint32_t cut_off;  /* the victim's side */
    uint32_t affected; /* whom it harms; for links, their other ends */
};

struct job {
    const struct scenario *scenario;
    const struct config *config;
    struct world world;
    int player_count, generation_count;
    struct player players[MAX_PROCESSES];
    struct generation generations[MAX_GENERATIONS];
    bool over;

    /* The faults'. */
    struct blow blows[SCENARIO_MAX_FAULTS];
    int struck, lasting;
    uint64_t strike_step; /* of the next, once its moment has come; else NEVER */
    int witness;          /* of that moment */
    unsigned harms;       /* a bit for each kind so far, but for the harmless */
    int harmless;         /* of those struck */
    bool hit_a_shrink;
    uint32_t harmed; /* the rest are steady */
    int link_count;
    uint32_t links[MAX_LINKS]; /* the two ends of each that was cut; it may cost one of them */
    uint64_t last_news; /* when something last happened that the others may take time to notice */

    struct verdict verdict;
};

#define for_each_player(player, job)                                                               \
    for (struct player * (player) = (job)->players;                                                \
         (player) < (job)->players + (job)->player_count; (player)++)

static inline struct player *victim_of(const struct blow *blow)
{
    return container_of(blow->event.process, struct player, process);
}

static inline bool job_had(const struct job *job, enum harm harm)
{
    return job->harms >> harm & 1;
}

/* ---- application.c ---- */

struct player *player_start(struct job *job, int host, int claim, struct generation *joins);

/* After each step of its process. */
void player_poll(struct player *player);

/* Makes it think again, even if it is waiting. */
void player_rouse(struct player *player);

uint64_t player_setup_timeout(const struct scenario *scenario);

/* ---- faults.c ---- */

void faults_note(struct player *witness, enum moment moment);

/* Strikes with the next fault if it is due, or if `regardless`. Says whether it did. */
bool faults_strike(struct job *job, bool regardless);

/* Mends every cut and lets every process run again, if only to give back its memory. */
void faults_undo(struct job *job);

/* ---- silence.c ---- */

void silence_begin(struct blow *blow);

/* Puts a newcomer on the side of each cut where its sponsor is. */
void silence_place(struct player *newcomer, const struct player *sponsor);

/* ---- generation.c ---- */

/* For a set-up call that has succeeded. */
struct generation *generation_enter(struct player *player);

int generation_rank_of(const struct generation *generation, int process);
void generations_judge(struct job *job);
void generations_free(struct job *job);

/* ---- judge.c ---- */

/* Only a job's first complaint is kept. */
void judge_complain(const struct player *player, const char *format, ...) PRINTF_LIKE(2, 3);

void judge_setup(struct player *player);
void judge_operation(struct promise *promise, const gyre_result *result);

/* Once nothing more can happen. Frees the promises. */
void judge_end(struct player *player);
