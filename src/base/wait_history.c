#include "base/wait_history.h"

#include "base/util.h"

#include <stdbool.h>

/* In spins. */
enum {
    WIDEST_SPREAD = 24, /* of waits that count as alike */
    MARGIN = 2          /* for the timer's slack, and the time that a thread takes to wake */
};

struct cluster {
    uint64_t shortest, longest;
    unsigned count;
};

static struct cluster cluster_from(const struct wait_history *history, uint64_t shortest,
                                   uint64_t spread)
{
    struct cluster cluster = {shortest, shortest, 0};
    for (int i = 0; shortest > 0 && i < WAIT_HISTORY_LENGTH; i++) {
        uint64_t length = history->lengths[i];
        if (length >= shortest && length - shortest <= spread) {
            cluster.longest = greatest(cluster.longest, length);
            cluster.count++;
        }
    }
    return cluster;
}

struct poll_window wait_history_begin(struct wait_history *history, uint64_t now, uint64_t spin)
{
    if (!history->began)
        history->began = now;
    struct cluster best = {0};
    for (int i = 0; i < WAIT_HISTORY_LENGTH; i++) {
        struct cluster cluster = cluster_from(history, history->lengths[i], WIDEST_SPREAD * spin);
        if (cluster.count > best.count)
            best = cluster;
    }
    /* So few samples understate the spread. */
    uint64_t margin = MARGIN * spin + (best.longest - best.shortest) / 4;
    struct poll_window window = {history->began + best.shortest - least(best.shortest, margin),
                                 history->began + best.longest + margin};
    bool is_likely = spin > 0 && 2 * best.count >= WAIT_HISTORY_LENGTH && now < window.until;
    return is_likely ? window : (struct poll_window){0};
}

void wait_history_end(struct wait_history *history, uint64_t now)
{
    history->lengths[history->next++ % WAIT_HISTORY_LENGTH] = now - history->began;
    history->began = 0;
}
