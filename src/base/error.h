/* A failure and its explanation, made once where it is found and passed up unchanged. Nothing here
 * reads the environment, so the progress thread may use it. */
#pragma once

#include "base/refusal.h"
#include "gyre.h"

#include <stdarg.h>
#include <stdio.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

/* In a function whose last named parameter is `format`: prints into the array `text`. */
#define FORMAT_INTO(text, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        (void)vsnprintf(text, sizeof(text), format, arguments);                                    \
        va_end(arguments);                                                                         \
    } while (0)

/* Returned by value, so that it can be an argument to a format. */
struct phrase {
    char text[192];
};

struct phrase phrase_of(const char *format, ...) PRINTF_LIKE(1, 2);

enum {
    ERROR_TEXT_BYTES = 512,
    NO_PEER = -1
};

struct error {
    gyre_status status;
    int peer; /* the rank at fault, or NO_PEER */
    enum refusal refusal;
    char text[ERROR_TEXT_BYTES];
};

/* These fill `error` and return its status. The arguments may point into `error` itself. */
gyre_status error_fill(struct error *error, gyre_status status, int peer, enum refusal refusal,
                       const char *format, ...) PRINTF_LIKE(5, 6);
#define error_blame(error, status, peer, ...)                                                      \
    error_fill(error, status, peer, REFUSAL_OTHER, __VA_ARGS__)
#define error_set(error, status, ...) error_blame(error, status, NO_PEER, __VA_ARGS__)
#define error_no_memory(error) error_set(error, GYRE_ERR_NO_MEMORY, "out of memory")
/* Appends the meaning of the errno value `code`. */
gyre_status error_system(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);
/* GYRE_ERR_UNSUPPORTED, for a path. */
#define error_refuse(error, refusal, ...)                                                          \
    error_fill(error, GYRE_ERR_UNSUPPORTED, NO_PEER, refusal, __VA_ARGS__)
/* `cause` with a new text, which usually quotes the old one. */
#define error_wrap(error, cause, ...)                                                              \
    error_fill(error, (cause)->status, (cause)->peer, (cause)->refusal, __VA_ARGS__)

/* Gives `error` this code unless it has one, and returns its status. */
gyre_status error_classify(struct error *error, enum refusal refusal);

/* The meaning of an errno value, untranslated. */
const char *error_describe(int code);

/* NULL for a value that is no status. */
const char *error_status_name(gyre_status status);

/* This thread's last error. */
struct error *error_last(void);

/* A copy of `text` for a gyre_result, which outlives both the operation and its communicator. It
 * stays as it is until its release, and then for 1,024 further failures. It is never freed. */
const char *error_keep(const char *text);
void error_release(const char *text);
