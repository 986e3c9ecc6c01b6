/* What the large shared-memory algorithms have in common: the cells through which their data goes,
 * a round at a time, and the counters that say how far each rank is. Threads are as in shm_coll.h.
 */
#pragma once

#include "core/coll/shm_layout.h"

/* The cell in `holder`'s area that has that round's data for, or of, `owner`. */
static inline char *shm_rounds_cell(const struct shm_coll *shm, int holder, uint64_t round,
                                    int owner)
{
    return shm_coll_rank_area(shm, holder)->cells + round % SHM_COLL_DEPTH * shm->round_bytes +
           (size_t)owner * shm->cell_bytes;
}

/* Whether a rank, or every peer, has done that stage of the round. If not, the call awaits it. */
bool shm_rounds_reached(struct shm_coll *shm, int rank, enum stage stage, uint64_t round);
bool shm_rounds_all_reached(struct shm_coll *shm, enum stage stage, uint64_t round);

/* Says that this rank has done that stage of so many rounds. */
void shm_rounds_publish(const struct shm_coll *shm, enum stage stage, uint64_t rounds);

/* Whether the peers have read what was last in the cells of the next round to stage. */
bool shm_rounds_cells_are_free(struct shm_coll *shm);

/* Copies to a part of the call's output. */
void shm_rounds_deliver(const struct shm_coll *shm, struct extent piece, const char *from);

/* Begins the call, before its descriptor is published, and runs it. */
void shm_rounds_begin(struct shm_coll *shm);
enum progress shm_rounds_advance(struct shm_coll *shm);

/* The algorithms. Each `begin` sets `end_round`. */
void shm_two_shot_begin(struct shm_coll *shm);
enum progress shm_two_shot_advance(struct shm_coll *shm);
void shm_single_copy_begin(struct shm_coll *shm);
enum progress shm_single_copy_advance(struct shm_coll *shm);
void shm_pipeline_begin(struct shm_coll *shm);
enum progress shm_pipeline_advance(struct shm_coll *shm);
