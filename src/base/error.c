#include "base/error.h"
#include "base/fork.h"

#include "base/list.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    KEPT_TEXTS = 1024 /* gyre.h promises this many */
};

struct phrase phrase_of(const char *format, ...)
{
    struct phrase phrase;
    FORMAT_INTO(phrase.text, format);
    return phrase;
}

gyre_status error_fill(struct error *error, gyre_status status, int peer, enum refusal refusal,
                       const char *format, ...)
{
    struct error made = {.status = status, .peer = peer, .refusal = refusal};
    FORMAT_INTO(made.text, format);
    *error = made;
    return status;
}

gyre_status error_system(struct error *error, int code, const char *format, ...)
{
    char text[ERROR_TEXT_BYTES];
    FORMAT_INTO(text, format);
    return error_fill(error, code == ENOMEM ? GYRE_ERR_NO_MEMORY : GYRE_ERR_SYSTEM, NO_PEER,
                      code == EMFILE || code == ENFILE ? REFUSAL_OPEN_FILES : REFUSAL_OTHER,
                      "%s: %s%s", text, error_describe(code),
                      code == EMFILE ? " (raise `ulimit -n`)" : "");
}

gyre_status error_classify(struct error *error, enum refusal refusal)
{
    if (error->refusal == REFUSAL_OTHER)
        error->refusal = refusal;
    return error->status;
}

const char *error_describe(int code)
{
    const char *text = strerrordesc_np(code);
    return text ? text : "unknown error";
}

const char *error_status_name(gyre_status status)
{
#define NAME(status)                                                                               \
    case status:                                                                                   \
        return #status
    switch (status) { /* no default, so that the compiler finds a missing one */
        NAME(GYRE_OK);
        NAME(GYRE_PENDING);
        NAME(GYRE_ERR_INVALID);
        NAME(GYRE_ERR_USAGE);
        NAME(GYRE_ERR_NO_MEMORY);
        NAME(GYRE_ERR_SYSTEM);
        NAME(GYRE_ERR_CUDA);
        NAME(GYRE_ERR_UNSUPPORTED);
        NAME(GYRE_ERR_BUSY);
        NAME(GYRE_ERR_TIMEOUT);
        NAME(GYRE_ERR_PEER_LOST);
        NAME(GYRE_ERR_MISMATCH);
        NAME(GYRE_ERR_DENIED);
        NAME(GYRE_ERR_ABORTED);
        NAME(GYRE_ERR_CANCELLED);
        NAME(GYRE_ERR_CLOSED);
        NAME(GYRE_ERR_TRUNCATED);
        NAME(GYRE_ERR_EXCLUDED);
        NAME(GYRE_ERR_NO_QUORUM);
    }
#undef NAME
    return NULL;
}

struct error *error_last(void)
{
    static _Thread_local struct error last;
    return &last;
}

/* ---- Texts that outlive their operations ---- */

struct kept {
    struct list node; /* in `released`, without holds */
    size_t holds;
    uint64_t released_at; /* a count of failures */
    char text[ERROR_TEXT_BYTES];
};

static const char no_room[] = "out of memory for this failure's explanation";

static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct list released = {&released, &released}; /* the oldest first */
static RESET_AT_FORK struct kept *newest;
static uint64_t failures;

/* Only a backlog of unreported failures allocates. */
static struct kept *find_room(void)
{
    static struct kept stock[2 * KEPT_TEXTS];
    static size_t taken;

    struct kept *oldest = list_first(&released, struct kept, node);
    if (oldest && failures - oldest->released_at >= KEPT_TEXTS)
        return oldest;
    return taken < COUNT_OF(stock) ? &stock[taken++] : calloc(1, sizeof(struct kept));
}

const char *error_keep(const char *text)
{
    pthread_mutex_lock(&lock);
    /* One failure usually ends many operations, which then share a place. */
    if (!newest || strcmp(newest->text, text) != 0) {
        newest = find_room();
        failures++;
        if (newest)
            (void)snprintf(newest->text, ERROR_TEXT_BYTES, "%s", text);
    }
    struct kept *kept = newest;
    if (kept && kept->holds++ == 0)
        list_remove(&kept->node);
    pthread_mutex_unlock(&lock);
    return kept ? kept->text : no_room;
}

void error_release(const char *text)
{
    if (text == no_room)
        return;
    struct kept *kept = container_of(text, struct kept, text);
    pthread_mutex_lock(&lock);
    if (--kept->holds == 0) {
        kept->released_at = failures;
        list_append(&released, &kept->node);
    }
    pthread_mutex_unlock(&lock);
}
