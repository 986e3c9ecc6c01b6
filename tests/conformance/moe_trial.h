/* One rank's gyre_moe and its buffers, and a plain reference for what they must hold. Every rank
 * can work out all ranks' tokens and routes from a step's number. */
#pragma once

#include "conformance/twin.h"
#include "conformance/way.h"

/* A step's routing is that of its number modulo MOE_ROUTINGS. */
enum moe_routing {
    MOE_SPREAD,
    MOE_SKEWED, /* to the first few experts, so tokens name some twice, and some ranks get none */
    MOE_SPARSE, /* with ids of -1; and with tables, idle ranks, unplaced experts and a masked rank
                 */
    MOE_ROUTINGS
};

struct moe_shape {
    gyre_moe_spec spec;
    bool has_tables; /* a live count, a placement, a rank map, weights and offsets */
    bool has_wide_ids;
    bool uses_buffer;
    int lost_rank; /* unless 0: the slots are those from before a shrink that left it out */
};

enum moe_half {
    MOE_SEND = 1,
    MOE_RECEIVE = 2,
    MOE_WHOLE = 3
};

struct moe_trial {
    struct memory *memory;
    struct moe_shape shape;
    int rank, size;
    size_t count, row_bytes, scale_bytes, result_bytes;
    gyre_moe *moe;
    struct twin tokens, scales, ids, live_count, placement, rank_map, weights;
    struct twin rows, row_scales, counts, offsets, results, sums;
};

/* All ranks call both. */
struct moe_trial moe_trial_open(struct memory *memory, struct moe_shape shape);
void moe_trial_close(struct moe_trial *trial);

/* Uploads the step's inputs, and the results that the experts would give. */
void moe_trial_load(struct moe_trial *trial, int step);

gyre_moe_tokens moe_trial_tokens(const struct moe_trial *trial);
gyre_moe_rows moe_trial_rows(const struct moe_trial *trial);
gyre_status moe_trial_submit(const struct moe_trial *trial, bool combines, enum moe_half half,
                             const gyre_opts *opts);
gyre_status moe_trial_run(const struct moe_trial *trial, bool combines, enum moe_half half,
                          enum way way);

/* The first then moves the results into the gyre_moe's buffer, if the shape uses that. */
void moe_trial_check_rows(const struct moe_trial *trial, int step);
void moe_trial_check_sums(const struct moe_trial *trial, int step);

/* A whole step, checked. */
void moe_trial_step(struct moe_trial *trial, int step);

/* What a dispatch or a combine that has failed must leave. */
void moe_trial_check_failed(const struct moe_trial *trial, bool combines);
