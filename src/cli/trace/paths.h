/* Finds and makes the files of a trace, which share a prefix. Main thread. */
#pragma once

#include "cli/common/array.h"

#include "base/error.h"

#include <stdbool.h>
#include <stdio.h>

struct numbered_path {
    uint32_t number;
    char *path;
};

typedef ARRAY(struct numbered_path) path_list;

/* Adds the files PREFIX.NUMBER`suffix` and, if `repeats`, PREFIX.NUMBER.NUMBER`suffix`. The list
 * is then in the order of the first number. */
void paths_find(path_list *list, const char *prefix, const char *suffix, bool repeats);

/* If `path` names one file that ends in `suffix`, adds that as number 0. */
void paths_find_one(path_list *list, const char *path, const char *suffix);

void paths_free(path_list *list);

/* The caller frees it. */
char *paths_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* These end the process if the file cannot be written. "-" is the standard output. */
FILE *paths_create(const char *path);
void paths_close(FILE *file, const char *path);
