/* The address of a communicator's bootstrap root, and the credentials for it: from an address and a
 * key, or from an id. An application's thread, because of the lookups. */
#pragma once

#include "net/bootstrap/handshake.h"

/* Where a rank listens for its peers. */
enum listening {
    LISTEN_AS_ROUTED,    /* at the address from which it reached the root */
    LISTEN_ON_INTERFACE, /* by the `interface` setting */
    LISTEN_AS_ASKED      /* by spec.listen */
};

struct root_address {
    struct credentials credentials;
    struct job_tag job;
    bool keyed;      /* a key was given, if only "none" */
    bool exposed;    /* ranks may listen beyond loopback */
    bool is_id;      /* then the root was open before anybody heard of it */
    bool is_named;   /* by a host name, whose addresses may come late or change */
    bool is_by_node; /* see `struct job_identity` */
    bool hosting;    /* this rank opens the root, at `bind_to` */
    struct host_port host_port;
    uint16_t ports[DERIVED_PORTS]; /* with `job.seed`: where the root may be */
    size_t ports_taken;            /* how often the host has moved on to the next */
    struct address bind_to;
    struct address_list ways; /* to try in turn */
    enum listening listening;
    struct address listen; /* unless LISTEN_AS_ROUTED */
};

/* `spec` is complete, but keeps a size of 0 for the launcher's. Call root_address_resolve next. */
gyre_status root_address_from_address(struct root_address *root, const gyre_comm_spec *spec,
                                      const struct config *config, bool hosting,
                                      struct error *error);

/* The same from `spec`. What that leaves NULL is as for `former`, or failing that as in `config`.
 */
gyre_status root_address_from_former(struct root_address *root, const struct root_address *former,
                                     const gyre_comm_spec *spec, const struct config *config,
                                     struct error *error);

/* Whether a resolved address is on this host: by its addresses, or because we hosted one there. */
bool root_address_is_own(const struct root_address *root, const struct root_address *former);

/* Finds the ways in; may block. Gives GYRE_PENDING, with a reason, while a name is unknown. */
gyre_status root_address_resolve(struct root_address *root, struct error *error);

/* For the host, whose port others hold: moves `bind_to` to the job's next, and returns whether that
 * is one that it has yet to try. */
bool root_address_try_next_port(struct root_address *root);

gyre_status root_address_from_id(struct root_address *root, const gyre_id *id,
                                 const struct identity *self, struct error *error);

/* Comes after the address is set. `listen` is the spec's; it and `former` may be NULL. */
gyre_status root_address_choose_listener(struct root_address *root, const char *listen,
                                         const struct root_address *former,
                                         const struct config *config, struct error *error);

/* The two halves of making an id: fresh credentials, and then the id of a root open at `port` of
 * the addresses `own`. */
struct credentials credentials_random(void);
void root_address_make_id(gyre_id *id, const struct credentials *credentials, uint16_t port,
                          const struct address_list *own, const struct identity *self);

gyre_status root_address_needs_key(struct error *error, const char *because);
