/* Values as people type them, and back. Any case; surrounding spaces and quotes are ignored. The
 * locale plays no part, the arithmetic is exact, and an output is written only on success. Pure. */
#pragma once

#include "base/error.h"
#include "base/span.h"

#include <stdint.h>

enum parse_result {
    PARSE_OK,
    PARSE_MALFORMED,
    PARSE_RANGE,   /* too large to hold */
    PARSE_NO_UNIT, /* a duration such as "5" */
    PARSE_INEXACT  /* a fraction of a byte or of a nanosecond */
};

/* A list of these ends with a NULL word. A value's first word is its name. */
struct choice {
    const char *word;
    uint64_t value;
};

/* on, true, yes and 1 are 1; off, false, no and 0 are 0. */
extern const struct choice parse_switches[];

enum parse_result parse_choice(struct span text, const struct choice *choices, uint64_t *value);

/* Decimal digits. */
enum parse_result parse_integer(struct span text, uint64_t *value);

/* "500ms", "1.5 s", "0"; "none" or "forever" is NEVER. */
enum parse_result parse_duration(struct span text, uint64_t *nanoseconds);

/* "4096", "4M", "4MiB", "1.5 GB". Every unit is a power of 1,024. */
enum parse_result parse_size(struct span text, uint64_t *bytes);

/* Whether `text`, as it stands, has the form "host:port" or "[v6]:port". */
bool parse_is_address(struct span text);

/* In the largest unit that is exact: "90s", "none", "256KiB". */
struct phrase parse_show_duration(uint64_t nanoseconds);
struct phrase parse_show_size(uint64_t bytes);
