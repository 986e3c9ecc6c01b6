/* This host's network interfaces, and the choice among them. An application's thread. */
#pragma once

#include "config/config.h"
#include "net/address.h"

/* How likely other hosts are to reach an address, the likeliest first. */
enum promise {
    PROMISE_INFINIBAND, /* IPoIB, which is as likely and is faster */
    PROMISE_V4,
    PROMISE_V6,
    PROMISE_CONTAINER_BRIDGE, /* every host may have the same one */
    PROMISE_LINK_LOCAL_V4,
    PROMISE_LOOPBACK,     /* serves only where the `interface` setting names it */
    PROMISE_LINK_LOCAL_V6 /* never serves: it means nothing without the caller's own interface */
};

/* One address of an interface that is up. */
struct interface {
    const char *name;
    struct address address;
    enum promise promise;
    bool allowed; /* it can serve, and the setting does not rule it out */
    int place;    /* of its entry in the setting's list */
};

/* Shows each to `visit`: first those that are allowed, in order of preference. */
gyre_status interfaces_for_each(const struct config *config,
                                void (*visit)(const struct interface *interface, void *context),
                                void *context, struct error *error);

/* The best of the allowed addresses, with port 0. It is an error if the `interface` setting is
 * given and leaves none. */
gyre_status interfaces_choose(const struct config *config, struct address_list *chosen,
                              struct error *error);
