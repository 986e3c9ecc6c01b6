/* Algorithms as data. A collective is cut into rounds that each fit in scratch memory, and a pure
 * function turns one rank's part in one round into steps.
 *
 * An executor posts all of a round's receives at once, and starts the other steps in order, each
 * when the first `after` steps have finished. So a plan never receives into a place that is in use,
 * unless the message cannot be sent before that use has ended. Every rank's success depends on
 * messages, if only empty ones, from every other, which is how their descriptors get compared. */
#pragma once

#include "core/plan/call.h"
#include "core/plan/layout.h"

enum area {
    AREA_IN,
    AREA_OUT,
    AREA_SCRATCH
};

struct place {
    enum area area;
    size_t offset;
};

enum step_kind {
    STEP_SEND,
    STEP_RECEIVE,
    STEP_COPY,
    STEP_REDUCE
};

struct step {
    enum step_kind kind;
    uint32_t after;
    struct place place; /* what is sent, or where the message or the result goes */
    union {
        struct {
            int peer;
            uint8_t tag; /* a pair's messages of one round and tag match in order */
            size_t bytes;
        } message;
        struct {
            struct place from; /* may be the same memory as `place` */
            size_t bytes;
        } copy;
        struct {
            uint32_t first, inputs; /* among the plan's operands */
            bool from_partials, to_partials;
            size_t count;
        } reduction;
    };
};

struct operand {
    struct place place;
    int rank; /* whose elements they are, and so whose scale applies; unused for partials */
};

struct plan {
    struct step *steps;
    struct operand *operands;
    uint32_t capacity; /* of each */
    uint32_t step_count, operand_count;
    uint32_t barrier; /* the next step's `after` */
    size_t scratch_used;
};

/* What a plan depends on. All but `rank` and the call's offsets is the same on every rank. */
struct problem {
    const struct layout *layout;
    int rank;
    const struct call *call;
    size_t element_bytes, partial_bytes;
    size_t scratch_bytes; /* for one round */
};

/* Makes room for any plan on `size` ranks. */
gyre_status plan_init(struct plan *plan, int size, struct error *error);
void plan_free(struct plan *plan);

/* The least `scratch_bytes` with which every problem on `size` ranks has a plan. */
size_t plan_least_scratch(int size);

/* At least one, and the same on every rank. */
uint64_t plan_rounds(const struct problem *problem);

void plan_make(struct plan *plan, const struct problem *problem, uint64_t round);
