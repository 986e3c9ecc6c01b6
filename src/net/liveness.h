/* Heartbeats on a wire, and whether its peer lives, judged from its silence. The loop's thread.
 *
 * Every rank sends heartbeats at each tick. Silence is counted in ticks, not in time, so a stall of
 * this process counts once, and the input that piled up is read before the next.
 *
 * An outage of up to three quarters of the period is survived. But a link stays silent after an
 * outage until its next retransmission, which TCP's back-off can put as far off again. So a silence
 * in which packets were lost is counted anew, once, if the peer can be reached towards its end. */
#pragma once

#include "net/wire.h"

/* Zeroed at first. */
struct liveness {
    unsigned silent_ticks;
    bool heard; /* at the last tick */
    bool had_outage, recounted;
};

/* One tick, of 16 a period: sends a heartbeat, and returns false once the peer counts as dead.
 * `wire` is NULL if there is none yet. The peer listens at `endpoint`, which may be NULL too. */
bool liveness_tick(struct liveness *liveness, struct wire *wire, uint64_t period,
                   const struct address *endpoint);

/* The same without the heartbeat. */
bool liveness_judge(struct liveness *liveness, struct wire *wire, uint64_t period,
                    const struct address *endpoint);

/* Starts `timer` for the next tick, unless `period` is NEVER. */
void liveness_schedule(struct loop *loop, struct loop_timer *timer, uint64_t period,
                       void (*fire)(struct loop_timer *timer));

struct phrase liveness_describe_silence(uint64_t period);
bool liveness_is_overdue(const struct liveness *liveness); /* silent for half a period or more */
uint64_t liveness_interval(uint64_t period);               /* between ticks */
