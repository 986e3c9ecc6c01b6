#include "nccl/error.h"

#include "nccl/thread.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    KEPT_TEXTS = 8,
    MEANING_BYTES = 40
};

static const char meanings[ncclNumResults][MEANING_BYTES] = {
    [ncclSuccess] = "no error",
    [ncclUnhandledCudaError] = "the CUDA driver refused",
    [ncclSystemError] = "the system refused",
    [ncclInternalError] = "an internal error",
    [ncclInvalidArgument] = "invalid argument",
    [ncclInvalidUsage] = "invalid usage",
    [ncclRemoteError] = "a peer died, left or did not come",
    [ncclInProgress] = "in progress",
    [ncclTimeout] = "timeout"};

/* Under the lock. Callers take the strings of ncclGetErrorString for constants, so those are never
 * freed, and each is reused only after several other causes of the same result. */
static struct failure last;
static struct description {
    char texts[KEPT_TEXTS][MEANING_BYTES + TEXT_BYTES + 2];
    size_t count;
    const char *latest;
} descriptions[ncclNumResults];

static ncclResult_t result_of(gyre_status status)
{
    switch (status) {
    case GYRE_OK:
        return ncclSuccess;
    case GYRE_PENDING:
        return ncclInProgress;
    case GYRE_ERR_INVALID:
        return ncclInvalidArgument;
    case GYRE_ERR_CUDA:
        return ncclUnhandledCudaError;
    case GYRE_ERR_NO_MEMORY:
    case GYRE_ERR_SYSTEM:
    case GYRE_ERR_BUSY:
        return ncclSystemError;
    case GYRE_ERR_USAGE:
    case GYRE_ERR_UNSUPPORTED:
    case GYRE_ERR_MISMATCH:
    case GYRE_ERR_DENIED:
    case GYRE_ERR_CANCELLED:
    case GYRE_ERR_TRUNCATED:
        return ncclInvalidUsage;
    case GYRE_ERR_TIMEOUT:
    case GYRE_ERR_PEER_LOST:
    case GYRE_ERR_ABORTED:
    case GYRE_ERR_CLOSED:
    case GYRE_ERR_EXCLUDED:
    case GYRE_ERR_NO_QUORUM:
        return ncclRemoteError;
    default:
        return ncclInternalError;
    }
}

struct failure failure_of(const char *function, gyre_status status)
{
    struct failure failure = {.result = result_of(status)};
    if (status != GYRE_OK)
        (void)snprintf(failure.text, sizeof failure.text, "Gyre's %s: %s", function,
                       gyre_last_error());
    return failure;
}

static void describe(const struct failure *failure)
{
    struct description *description = &descriptions[failure->result];
    char *text = description->texts[description->count++ % KEPT_TEXTS];
    (void)snprintf(text, sizeof description->texts[0], "%.*s (%s)", MEANING_BYTES - 1,
                   meanings[failure->result], failure->text);
    description->latest = text;
}

ncclResult_t report(const struct failure *failure)
{
    lock_take();
    bool is_news = strcmp(last.text, failure->text) != 0; /* a watchdog asks again and again */
    last = *failure;
    if (is_news && is_failure(failure->result))
        describe(failure);
    lock_give();
    if (is_news)
        gyre_log(GYRE_LOG_ERROR, failure->text);
    return failure->result;
}

ncclResult_t fail(ncclResult_t result, const char *function, const char *format, ...)
{
    struct failure failure = {.result = result};
    int length = snprintf(failure.text, sizeof failure.text, "Gyre's %s: ", function);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(failure.text + length, sizeof failure.text - (size_t)length, format, arguments);
    va_end(arguments);
    return report(&failure);
}

ncclResult_t translate(const char *function, gyre_status status)
{
    if (status == GYRE_OK)
        return ncclSuccess;
    struct failure failure = failure_of(function, status);
    return report(&failure);
}

const char *last_explanation(void)
{
    static _Thread_local struct failure copy; /* which no other thread's failure overwrites */

    lock_take();
    copy = last;
    lock_give();
    return copy.text;
}

/* Many clients show this alone, so it has the latest cause of such a result too. */
const char *ncclGetErrorString(ncclResult_t result)
{
    if ((unsigned)result >= ncclNumResults)
        return "an unknown result";
    lock_take();
    const char *text = descriptions[result].latest;
    lock_give();
    return text ? text : meanings[result];
}

ncclResult_t ncclGetVersion(int *version)
{
    if (!version)
        return fail_null(__func__, "version");
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

/* These have no result to refuse with. */
void ncclResetDebugInit(void)
{
    fail(ncclInvalidUsage, __func__,
         "nothing was reset, as the settings stay while a communicator exists");
}

void ncclResetDebugInitInternal(void)
{
    ncclResetDebugInit();
}
