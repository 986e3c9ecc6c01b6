/* The bootstrap root: ranks send it their member entries and get the table back. Afterwards it
 * passes on any failure until they all have their own connections. The loop's thread.
 *
 *   rank     JOIN   time left, whether it would have hosted the root, its join request
 *   root     TABLE  its rank; all entries, in rank order; or FAIL
 *   rank     BYE    when its communicator is formed; or FAIL */
#pragma once

#include "net/bootstrap/handshake.h"

struct bootstrap_root;

/* Tells the opener that its own process lacks descriptors or memory for the root, which then
 * fails with what the opener puts in `for_clients`. It must not close the root. */
typedef void (*bootstrap_trouble)(void *owner, const struct error *trouble,
                                  struct error *for_clients);

/* The caller holds the root until bootstrap_close. Only one whose `job` grows admits a rank that
 * would have hosted it: a newcomer that claims rank 0. */
gyre_status bootstrap_open(struct net *net, const struct credentials *credentials,
                           const struct job_tag *job, const struct address *address,
                           bootstrap_trouble trouble, void *owner, struct bootstrap_root **opened,
                           struct error *error);

/* Sends away whoever is still there, with `error` or, if that is NULL, with a goodbye. */
void bootstrap_close(struct bootstrap_root *root, const struct error *error);

/* Opens a root that looks after itself, for an id, and sets `*port`. */
gyre_status bootstrap_open_unattended(struct net *net, const struct credentials *credentials,
                                      uint16_t *port, struct error *error);
void bootstrap_close_unattended(struct net *net);
