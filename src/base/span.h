/* A piece of someone else's string. Letters and spaces are ASCII's, whatever the locale. Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct span {
    const char *start;
    size_t length;
};

/* For printf's "%.*s". */
#define SPAN_ARGUMENTS(span) (int)(span).length, (span).start

#define SPACES " \t\r\n\v\f"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* NULL gives an empty span. */
struct span span_of(const char *text);

/* Without surrounding spaces and one pair of surrounding quotes. */
struct span span_trim(struct span span);

/* These remove the front of `*span` and return it: the characters in `set`, or those before any. */
struct span span_take(struct span *span, const char *set);
struct span span_take_until(struct span *span, const char *set);

/* Removes `prefix`, in any case, if `*span` starts with it. */
bool span_skip(struct span *span, const char *prefix);

/* Whether `span` is, or contains, `word` in any case. */
bool span_is(struct span span, const char *word);
bool span_contains(struct span span, const char *word);

/* How many edits lie between the two, case aside; SIZE_MAX for a very long `word`. */
size_t span_distance(struct span span, const char *word);

/* The trimmed value of a variable in a list like `environ` (or NULL); empty if it is not set. */
struct span span_of_variable(char *const *environment, const char *name);
