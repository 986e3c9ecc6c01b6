/* One collective on random data between guard bytes, with the bytes that the reference expects.
 *
 * Each block of a rank's input repeats one row of random elements, from a place of its own in the
 * row. So the slow reference costs the same for any count. */
#pragma once

#include "conformance/call.h"
#include "conformance/way.h"

enum {
    /* Prime, so that a misplaced piece does not land on equal data, and so that a long message
     * holds the row at every alignment. */
    ROW_ELEMENTS = 509
};

struct sample;

/* How many elements of a v form go from one rank to another. For a block that has only an owner,
 * both are that rank. */
typedef size_t spread_function(const struct sample *sample, int from, int to, int size);

/* What the test chooses, alike on all ranks. */
struct sample {
    enum kind kind;
    size_t count;
    gyre_dtype dtype;
    gyre_op op;
    spread_function *spread; /* NULL gives every block `count` */
    int root;
    bool scaled;
    bool in_place;
    bool null_unused; /* else such a buffer is given, and must stay as it is */
    bool aligned;     /* to 256 bytes, and with no gaps between blocks */
    unsigned data;    /* the seed of the rows and the scales */
    /* The seed of all that may differ between ranks: alignments, offsets, ways of completion. */
    unsigned seed;
};

#define SAMPLE(kind_, count_, ...)                                                                 \
    ((struct sample){.kind = (kind_), .count = (count_), .dtype = __VA_ARGS__})

/* Guard bytes, a buffer, and guard bytes again. */
struct allotment {
    unsigned char *block;
    size_t bytes;
};

/* A sample's buffers on one rank. In place, the two share the first allotment. */
struct specimen {
    struct sample sample;
    struct memory *memory;
    struct call call;
    int allotment_count;
    struct allotment allotments[2];
    size_t in_at, out_at; /* in bytes, within their allotments */
    unsigned char *rows;  /* each rank's, and then their reduction */
    unsigned refills;
    struct submission pending;
};

/* Well-mixed bits that depend on nothing but the two arguments. */
uint32_t sample_dice(uint32_t seed, uint32_t question);

void specimen_prepare(struct specimen *specimen, struct sample sample, struct memory *memory);

/* Fills the same buffers with other data, as a graph needs. The scales stay. */
void specimen_refill(struct specimen *specimen);

/* The first only enqueues, and checks that it could. The way of the second is the seed's choice. */
void specimen_enqueue(struct specimen *specimen);
void specimen_submit(struct specimen *specimen);
gyre_status specimen_await(struct specimen *specimen);

/* All check that nothing but the output's blocks was written; the first two check those too. */
void specimen_check(const struct specimen *specimen);
void specimen_check_poison(const struct specimen *specimen);
void specimen_check_bounds(const struct specimen *specimen);

void specimen_release(struct specimen *specimen);
