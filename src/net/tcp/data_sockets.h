/* Opening the data sockets over which a TCP link is striped. The loop's thread.
 *
 * Once a link has moved enough in large transfers, the side that called dials again for each data
 * socket. It calls the same listener with the same handshake and key, at an endpoint that is named
 * by the first handshake's nonce. If a call fails, the link goes on as it was. Both functions do
 * nothing for a link of another transport. */
#pragma once

#include "net/bootstrap/handshake.h"

enum {
    /* Of a process. One with more busy peers has enough flows without. */
    MAX_STRIPED_LINKS = 16
};

/* For a link that has just proved the key to `endpoint`. */
void data_sockets_offer(struct link *link, struct net *net, const struct endpoint *endpoint,
                        const struct transcript *transcript);

/* For the link that `dial` has just made. */
void data_sockets_allow(struct link *link, const struct dial *dial);
