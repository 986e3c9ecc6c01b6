/* The bootstrap root: ranks send it their member entries and get the table back. Afterwards it
 * passes on any failure until they all have their own connections. The loop's thread.
 *
 *   rank     JOIN      time left, whether it would have hosted the root, its join request
 *   root     REDIRECT  the member that is to be its relay
 *   root     TABLE     all entries, in rank order; or FAIL
 *   rank     BYE       when its communicator is formed, or it has its relay; or FAIL
 *
 * The root of a large communicator keeps only its first clients. It sends each later one to an
 * earlier one, its *relay*, which stands in for the root from then on. So the ranks form a tree in
 * the order of their coming. One that cannot reach its relay stays with the root. */
#pragma once

#include "net/bootstrap/member.h"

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

/* Opens a relay beside a member's own endpoint. `failed` gets its clients' failures. */
gyre_status bootstrap_open_relay(struct net *net, const struct endpoint *beside,
                                 bootstrap_trouble trouble,
                                 void (*failed)(void *owner, const struct error *error),
                                 void *owner, struct bootstrap_root **opened, struct error *error);
struct credentials bootstrap_relay_credentials(const struct credentials *to_member);

/* A relay takes over the table, and sends it on. It takes no more clients. */
void bootstrap_pass_on_table(struct bootstrap_root *relay, uint8_t *table, size_t bytes);

/* Sends away whoever is still there, with `error` or, if that is NULL, with a goodbye. */
void bootstrap_close(struct bootstrap_root *root, const struct error *error);

/* Opens a root that looks after itself, for an id, and sets `*port`. */
gyre_status bootstrap_open_unattended(struct net *net, const struct credentials *credentials,
                                      uint16_t *port, struct error *error);
void bootstrap_close_unattended(struct net *net);
