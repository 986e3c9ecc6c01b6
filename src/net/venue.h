/* Where a communicator's ranks meet and what lets them in: from an address and a key, or from an
 * id. An application's thread, because of the lookups. */
#pragma once

#include "net/handshake.h"

/* Where a rank listens for its peers. */
enum listening {
    LISTEN_WHERE_MET,    /* at the address from which it reached the meeting */
    LISTEN_ON_INTERFACE, /* by the `interface` setting */
    LISTEN_AS_ASKED      /* by spec.listen */
};

struct venue {
    struct pass pass;
    struct job_tag job;
    bool keyed;    /* a key was given, if only "none" */
    bool exposed;  /* ranks may listen beyond loopback */
    bool is_id;    /* then the meeting was open before anybody heard of it */
    bool is_named; /* by a host name, whose addresses may come late or change */
    bool hosting;  /* this rank opens the meeting, at `bind_to` */
    struct endpoint endpoint;
    uint16_t ports[DERIVED_PORTS]; /* with `job.seed`: where the meeting may be */
    size_t ports_taken;            /* how often the host has moved on to the next */
    struct address bind_to;
    struct address_list ways; /* to try in turn */
    enum listening listening;
    struct address listen; /* unless LISTEN_WHERE_MET */
};

/* `spec` is complete, but keeps a size of 0 for the launcher's. Call venue_resolve next. */
gyre_status venue_from_address(struct venue *venue, const gyre_comm_spec *spec,
                               const struct config *config, bool hosting, struct error *error);

/* The same from `spec`. What that leaves NULL is as for `former`, or failing that as in `config`.
 */
gyre_status venue_from_former(struct venue *venue, const struct venue *former,
                              const gyre_comm_spec *spec, const struct config *config,
                              struct error *error);

/* Whether a resolved venue is on this host: by its addresses, or because we hosted one there. */
bool venue_is_own(const struct venue *venue, const struct venue *former);

/* Finds the ways in; may block. Gives GYRE_PENDING, with a reason, while a name is unknown. */
gyre_status venue_resolve(struct venue *venue, struct error *error);

/* For the host, whose port others hold: moves `bind_to` to the job's next, and returns whether that
 * is one that it has yet to try. */
bool venue_try_next_port(struct venue *venue);

gyre_status venue_from_id(struct venue *venue, const gyre_id *id, const struct identity *self,
                          struct error *error);

/* Comes after the venue is made. `listen` is the spec's; it and `former` may be NULL. */
gyre_status venue_choose_listener(struct venue *venue, const char *listen,
                                  const struct venue *former, const struct config *config,
                                  struct error *error);

/* The two halves of making an id: a fresh pass, and then the id of a meeting open at `port` of
 * the addresses `own`. */
struct pass venue_random_pass(void);
void venue_make_id(gyre_id *id, const struct pass *pass, uint16_t port,
                   const struct address_list *own, const struct identity *self);

gyre_status venue_needs_key(struct error *error, const char *because);
