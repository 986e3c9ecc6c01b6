#include "nccl/runtime.h"

#include <stdatomic.h>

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

/* Gyre refuses to end while an aborted operation is stuck behind other work on its stream. Then the
 * next call makes up for it. */
void runtime_drop(void)
{
    static atomic_uint overdue;

    unsigned count = atomic_exchange(&overdue, 0) + 1;
    while (count > 0 && gyre_finalize() == GYRE_OK)
        count--;
    overdue += count;
}
