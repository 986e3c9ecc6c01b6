/* A failure and its explanation, made once where it is found and passed up unchanged. Nothing here
 * reads the environment, so the progress thread may use it. */
#pragma once

#include "base/refusal.h"
#include "gyre.h"

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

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
gyre_status error_set(struct error *error, gyre_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
gyre_status error_blame(struct error *error, gyre_status status, int peer, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* Appends the meaning of the errno value `code`. */
gyre_status error_system(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);
gyre_status error_no_memory(struct error *error);
/* GYRE_ERR_UNSUPPORTED, for a path. */
gyre_status error_refuse(struct error *error, enum refusal refusal, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* `cause` with a new text, which usually quotes the old one. */
gyre_status error_wrap(struct error *error, const struct error *cause, const char *format, ...)
    PRINTF_LIKE(3, 4);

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
