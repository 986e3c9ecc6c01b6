/* Makes and reads trace files in a folder of the test's own, which is its working directory.
 *
 * Chakra's files are written and read here without protobuf-c, as text with a line for each node:
 *
 *     ID TYPE [<DEPENDENCY]... [NAME:FIELD=VALUE]...
 *
 * FIELD is the number of the value's field, and so its type: 7 int32, 9 int64, 10 a list of int64
 * with commas, 13 uint64, 27 bool, 29 string. A header has only attributes. */
#pragma once

#include "format/trace_format.h"

#include <stdio.h>

void files_enter(void);
void files_leave(void);

/* Creates PREFIX.RANK.et, up to its header. */
FILE *et_create(const char *prefix, int rank, const char *schema);
void et_node(FILE *file, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Writes a whole file, with an older schema and the nodes on these lines. */
void et_write(const char *prefix, int rank, const char *lines);

struct lines {
    int count;
    char header[320];
    char at[40][320];
};

struct lines et_read(const char *prefix, int rank);

struct birth {
    int rank, size;
    uint64_t job, kernel, monotonic, realtime;
    const char *name; /* of the host and of the world */
};

/* Creates PREFIX.RANK.gtrace up to its world, or PREFIX.RANK.1.gtrace for a job other than 0. */
FILE *gtrace_create(const char *prefix, struct birth birth);
void gtrace_add(FILE *file, const struct trace_record *record);

/* `members` has a digit for each, or "/" for one outside the world. */
void gtrace_communicator(FILE *file, uint32_t number, uint64_t token, int place,
                         const char *members, const char *name);

/* The communicator is the world unless given, and the submission is the start unless given. */
void gtrace_operation(FILE *file, struct trace_operation operation);
#define OPERATION(file, kind_, start_us, end_us, ...)                                              \
    gtrace_operation(file, (struct trace_operation){.kind = (kind_),                               \
                                                    .started = UINT64_C(1000) * (start_us),        \
                                                    .ended = UINT64_C(1000) * (end_us),            \
                                                    __VA_ARGS__})

void gtrace_close(FILE *file);
