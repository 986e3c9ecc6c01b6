#include "net/interface.h"

#include "base/descriptor.h"
#include "base/util.h"
#include "config/setting.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LINK_LOCAL_V4_NETWORK 0xa9fe /* 169.254/16 */

static enum promise promise_of(const struct ifaddrs *entry, const struct address *address)
{
    static const char *const bridges[] = {"docker", "br-", "virbr", "cni", "podman"};
    bool v4 = address->any.sa_family == AF_INET;
    if (!v4 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr))
        return PROMISE_LINK_LOCAL_V6;
    if (entry->ifa_flags & IFF_LOOPBACK)
        return PROMISE_LOOPBACK;
    if (v4 && ntohl(address->v4.sin_addr.s_addr) >> 16 == LINK_LOCAL_V4_NETWORK)
        return PROMISE_LINK_LOCAL_V4;
    for (size_t i = 0; i < COUNT_OF(bridges); i++) {
        if (strncmp(entry->ifa_name, bridges[i], strlen(bridges[i])) == 0)
            return PROMISE_CONTAINER_BRIDGE;
    }
    if (strncmp(entry->ifa_name, "ib", 2) == 0)
        return PROMISE_INFINIBAND;
    return v4 ? PROMISE_V4 : PROMISE_V6;
}

/* Which entry of `list` matches, or -1. An entry is a prefix, unless it or the list begins with
 * "=". */
static int place_in(struct span list, const char *name)
{
    bool all_exact = span_skip(&list, "=");
    for (int place = 0; list.length > 0; place++) {
        struct span entry = span_trim(span_take_until(&list, ","));
        bool exact = span_skip(&entry, "=") || all_exact;
        if (entry.length > 0 && strncmp(name, entry.start, entry.length) == 0 &&
            (!exact || !name[entry.length]))
            return place;
        span_skip(&list, ",");
    }
    return -1;
}

static struct interface judge(const struct ifaddrs *entry, const char *setting)
{
    struct interface interface = {.name = entry->ifa_name,
                                  .address.path.sun_family = entry->ifa_addr->sa_family};
    memcpy(&interface.address, entry->ifa_addr, address_length(&interface.address));
    interface.promise = promise_of(entry, &interface.address);

    struct span list = span_of(setting);
    bool excludes = list.length == 0 || span_skip(&list, "^");
    int place = place_in(list, interface.name);
    interface.allowed = excludes ? place < 0 && interface.promise < PROMISE_LOOPBACK
                                 : place >= 0 && interface.promise <= PROMISE_LOOPBACK;
    interface.place = interface.allowed && !excludes ? place : 0;
    return interface;
}

static bool is_better(const struct interface *a, const struct interface *b)
{
    if (a->allowed != b->allowed)
        return a->allowed;
    return a->place != b->place ? a->place < b->place : a->promise < b->promise;
}

static bool has_internet_address(const struct ifaddrs *entry)
{
    return entry->ifa_addr && entry->ifa_flags & IFF_UP &&
           (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6);
}

gyre_status interfaces_for_each(const struct config *config,
                                void (*visit)(const struct interface *interface, void *context),
                                void *context, struct error *error)
{
    struct ifaddrs *entries = NULL;
    descriptor_guard_begin();
    int listed = getifaddrs(&entries);
    descriptor_guard_end();
    if (listed < 0)
        return error_system(error, errno, "cannot list the network interfaces");
    size_t count = 0;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        count++;
    struct interface *sorted = calloc(count + 1, sizeof *sorted);
    gyre_status status = sorted ? GYRE_OK : error_no_memory(error);
    count = 0;
    for (const struct ifaddrs *entry = entries; sorted && entry; entry = entry->ifa_next) {
        if (!has_internet_address(entry))
            continue;
        struct interface interface = judge(entry, config->interface);
        size_t at = count++; /* equals keep the kernel's order */
        for (; at > 0 && is_better(&interface, &sorted[at - 1]); at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = interface;
    }
    for (size_t i = 0; i < count; i++)
        visit(&sorted[i], context);
    free(sorted);
    freeifaddrs(entries);
    return status;
}

struct choosing {
    struct address_list chosen;
    char passed_over[ERROR_TEXT_BYTES / 2];
};

static void consider(const struct interface *interface, void *context)
{
    struct choosing *choosing = context;
    struct address_list *chosen = &choosing->chosen;
    size_t length = strlen(choosing->passed_over);
    if (interface->allowed && chosen->count < COUNT_OF(chosen->items))
        chosen->items[chosen->count++] = interface->address;
    else if (interface->promise != PROMISE_LINK_LOCAL_V6)
        (void)snprintf(choosing->passed_over + length, sizeof choosing->passed_over - length,
                       "%s%s (%s)", length ? ", " : "", interface->name,
                       address_describe_host(&interface->address).text);
}

gyre_status interfaces_choose(const struct config *config, struct address_list *chosen,
                              struct error *error)
{
    struct choosing choosing = {.passed_over = ""};
    gyre_status status = interfaces_for_each(config, consider, &choosing, error);
    /* A sandbox may refuse the list, and ranks on this host do without it. */
    if (!config->interface[0] || choosing.chosen.count > 0) {
        *chosen = choosing.chosen;
        return status == GYRE_ERR_NO_MEMORY ? status : GYRE_OK;
    }
    if (status != GYRE_OK)
        return status;
    return error_set(error, GYRE_ERR_INVALID,
                     "interface=%.64s (from %s) matches no interface that is up and has a usable "
                     "address; this host has %s",
                     config->interface, setting_origin(config, SETTING_INTERFACE),
                     choosing.passed_over[0] ? choosing.passed_over : "none");
}
