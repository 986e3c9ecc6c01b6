/* The proxy's part in comparing operation descriptors. The loop's thread.
 *
 * A kernel first compares within its host. Its proxy then sends one descriptor, for the whole host,
 * to each of its counterparts. If the next collective does not soon follow, some rank may be late.
 * Each rank then sends its own to all, so that they can tell which. */
#pragma once

#include "core/op/comm_state.h"
#include "net/wire.h"

struct proxy_desc {
    uint32_t round;
    uint64_t words[WORD_SCALE + 1];
};

struct proxy_descs {
    struct proxy_desc entered[2];                         /* the last two, by parity */
    uint32_t last_entered, last_agreed, last_sent_to_all; /* rounds */
    uint64_t due; /* when to send to all; 0 if all have been */
    /* A send takes longer than a kernel's first slots, so a descriptor waits for them until then.
     */
    uint64_t slots_due;
};

struct proxy;

/* Says whether a kernel has written any. `is_leaving` leaves nothing for later. */
bool proxy_descs_send(struct proxy *proxy, bool is_leaving);

bool proxy_descs_on_frame(struct proxy *proxy, int peer, struct reader *head);

/* From proxy.c: the peer's wire, which holds its frames until the pump ends; or NULL. */
struct wire *proxy_wire_to(struct proxy *proxy, int peer);
