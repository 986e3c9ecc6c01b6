/* What to measure, as the command line says it. */
#pragma once

#include "bench/operation.h"

#include <stdbool.h>

enum memory_choice {
    MEMORY_HOST,
    MEMORY_GPU,
    MEMORY_AUTO,
    MEMORY_CHOICES
};

enum mode {
    MODE_WAIT,
    MODE_CALLBACK,
    MODE_GRAPH,
    MODE_CHAIN,
    MODE_CREATE,
    MODE_COUNT
};

static inline bool mode_has_graph(enum mode mode)
{
    return mode == MODE_GRAPH || mode == MODE_CHAIN;
}

enum buffers_choice {
    BUFFERS_PLAIN,
    BUFFERS_ALLOC,
    BUFFERS_CHOICES
};

enum {
    MAX_SIZES = 64
};

#define MAX_BURST_CALLS 200

struct options {
    enum operation_kind operations[OPERATION_KINDS]; /* each at most once */
    size_t operation_count;
    int ranks; /* how many to start; 0 for one rank of a launcher's job */
    int hosts; /* how many the ranks pretend to be on, or 0 */
    enum memory_choice memory;
    enum buffers_choice buffers;
    const char *transport; /* NULL leaves the choice to the library */
    gyre_dtype dtype;
    gyre_op op;
    enum mode mode;
    size_t sizes[MAX_SIZES]; /* in bytes */
    size_t size_count;
    bool has_sizes;     /* they were given, and so hold for an inference server's operations too */
    const char *shapes; /* as given, or NULL */
    const char *cells;  /* likewise */
    bool baseline;
    bool quick;
    uint64_t time; /* for a row's mean, in nanoseconds */
    size_t burst;  /* the most GPU calls between two waits; 0 for MAX_BURST_CALLS */
    uint64_t idle; /* the pause before a row's cold calls, or 0 for none */
    bool json;
};

extern const char *const memory_names[MEMORY_CHOICES];
extern const char *const buffers_names[BUFFERS_CHOICES];
extern const char *const mode_names[MODE_COUNT];

bool options_include(const struct options *options, enum operation_kind kind);

/* For a peer that has none of an inference server's operations. */
void options_refuse_shaped(const struct options *options);

gyre_dtype options_dtype(const struct options *options, enum operation_kind kind);

/* A size in bytes, which must be whole elements. */
size_t options_read_size(const struct options *options, const char *flag, const char *text);

/* A copy to cut into words, for free(). */
char *options_copy_text(const char *text);

/* Reads the words after argv[0], and may reorder them. For --help it prints `introduction` and the
 * options, and exits. */
struct options options_parse(int argc, char **argv, const char *introduction);
