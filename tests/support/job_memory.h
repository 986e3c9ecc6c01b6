/* The memory that a test shares with its job's processes. Private to the harness. */
#pragma once

#include "support/rank.h"

#include <stdatomic.h>
#include <sys/types.h>

/* The test program runs as: PROGRAM --job-process MEMORY_DESCRIPTOR FIRST_RANK */
#define JOB_PROCESS_FLAG "--job-process"

enum {
    EXIT_SKIPPED = 77,
    EXIT_NOT_FOUND = 127
};

struct job_memory_rank {
    char settings[512];
    _Atomic pid_t pid;
    atomic_uint barriers; /* how many it has entered */
    atomic_bool returned;
    atomic_bool stopped;
    atomic_bool killed;
    atomic_bool exited;
};

struct job_memory {
    /* Written by the test before any process starts. */
    uintptr_t function; /* relative to job_memory_map, as each process loads at its own address */
    int size;
    int threads;
    int variant;
    bool manual_init;
    bool by_id;
    char address[64];
    char loopback[16];
    int host_of_rank[JOB_MAX_RANKS];
    _Alignas(max_align_t) char argument[4096];

    atomic_uint changes; /* the futex behind every wait */
    atomic_uint events[JOB_EVENTS];
    struct job_memory_rank ranks[JOB_MAX_RANKS];
    char broadcast[1024];
    _Alignas(max_align_t) char shared[JOB_SHARED_BYTES];
};

/* NULL on failure. */
struct job_memory *job_memory_map(int descriptor);

/* A waiter reads `changes`, tests its condition, and sleeps; a writer writes, and announces. */
void job_memory_sleep(struct job_memory *job_memory, unsigned changes_seen);
void job_memory_announce(struct job_memory *job_memory);

/* The life of one process of a job. Returns its exit status. */
int rank_process_main(int job_memory_descriptor, int first_rank);
