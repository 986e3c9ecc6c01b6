#include "nccl/runtime.h"

#include "nccl/thread.h"

#include <stdatomic.h>
#include <unistd.h>

enum {
    RETRY_PAUSE_US = 100000 /* in which another thread can make a communicator */
};

bool runtime_is_set(const char *setting)
{
    const char *source = "";
    gyre_setting(setting, NULL, &source);
    return source[0];
}

ncclResult_t runtime_hold(const char *function)
{
    static atomic_bool is_kept;

    ncclResult_t result = translate(function, gyre_init(NULL));
    /* A trace ends with Gyre, and a process should leave one, whatever it destroys on the way. */
    if (result == ncclSuccess && runtime_is_set("trace") && !atomic_exchange(&is_kept, true))
        gyre_init(NULL);
    return result;
}

static void *finalize_later(void *unused)
{
    do
        usleep(RETRY_PAUSE_US);
    while (gyre_finalize() == GYRE_ERR_BUSY);
    return unused;
}

/* Gyre refuses to end while an aborted operation is stuck behind other work on its stream. */
void runtime_drop(void)
{
    if (gyre_finalize() == GYRE_ERR_BUSY)
        thread_start(finalize_later, NULL);
}
