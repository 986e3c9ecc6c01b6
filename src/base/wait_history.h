/* Predicts when a wait will end, from the last few that outlasted the spin. A server's workers wait
 * for each step about as long as for the one before, and waking one takes far longer than the
 * operation. So a thread sleeps through most of such a wait, and polls around its expected end.
 *
 * A zeroed history is empty. Its user serialises the calls. */
#pragma once

#include <stdint.h>

enum {
    WAIT_HISTORY_LENGTH = 8
};

struct wait_history {
    uint64_t began; /* of the wait in progress, or 0 */
    uint64_t lengths[WAIT_HISTORY_LENGTH];
    unsigned next;
};

/* Two moments, or zeros for no polling. */
struct poll_window {
    uint64_t from, until;
};

/* Notes that a wait has outlasted the spin, unless that is known, and returns when to poll for its
 * end. There is a window only if half of the history agrees, and it is at most 40 times `spin`. */
struct poll_window wait_history_begin(struct wait_history *history, uint64_t now, uint64_t spin);

/* Ends the wait in progress. */
void wait_history_end(struct wait_history *history, uint64_t now);
