/* From the application's handles to their objects. */
#include "core/api/api.h"
#include "core/op/region.h"

void *api_object(const char *function, const void *handle, enum handle_kind kind,
                 void *(*look_up)(const void *handle, enum handle_kind kind))
{
    static const struct {
        const char *argument, *complaint;
    } words[] = {
        [HANDLE_COMM] = {"comm", "is no communicator, or was destroyed before"},
        [HANDLE_MOE] = {"moe", "is no gyre_moe, or was destroyed before"},
        [HANDLE_QUEUE] = {"queue", "is no queue, or was destroyed before"},
        [HANDLE_REGION] = {"region", "is no registration, or was ended before"},
        [HANDLE_REQUEST] = {"request", "is no request, or was waited for or released before"}};

    if (api_check_pointer(function, handle, words[kind].argument) != GYRE_OK)
        return NULL;
    void *object = look_up(handle, kind);
    if (!object && handle_is_inherited(handle))
        api_fail(GYRE_ERR_USAGE,
                 "%s was called in a forked child, but `%s` is its parent's; a child calls "
                 "gyre_init and makes its own",
                 function, words[kind].argument);
    else if (!object)
        api_fail(GYRE_ERR_INVALID, "%s: `%s` %s", function, words[kind].argument,
                 words[kind].complaint);
    return object;
}

gyre_comm *api_comm(const char *function, const gyre_comm *handle)
{
    return api_object(function, handle, HANDLE_COMM, handle_find);
}

gyre_queue *api_queue(const char *function, const gyre_queue *handle)
{
    return api_object(function, handle, HANDLE_QUEUE, handle_find);
}

gyre_region *api_hold_region(const char *function, const gyre_region *handle)
{
    gyre_region *region = api_object(function, handle, HANDLE_REGION, handle_pin);
    if (region) {
        atomic_fetch_add(&region->holds, 1);
        handle_unpin(handle);
    }
    return region;
}
