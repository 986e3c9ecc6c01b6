#include "net/liveness.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    TICKS = 16,
    SUSPICIOUS_TICKS = 2, /* one is usual, as the two sides' ticks drift */
    OUTAGE_TICKS = TICKS * 3 / 4
};

uint64_t liveness_interval(uint64_t period)
{
    return period / TICKS;
}

bool liveness_is_overdue(const struct liveness *liveness)
{
    return liveness->silent_ticks >= TICKS / 2;
}

/* An outage begins up to a tick after the last heartbeat that came. */
static uint64_t deadly_ticks(const struct liveness *liveness, const struct link *link,
                             uint64_t period)
{
    uint64_t resend = link && liveness->had_outage ? link->resend_interval : 0;
    return greatest(TICKS - 1, 1 + OUTAGE_TICKS + divide_up(resend, liveness_interval(period)));
}

static void investigate(struct liveness *liveness, struct wire *wire, uint64_t period,
                        const struct address *endpoint)
{
    liveness->had_outage |= wire_suspect(wire, period);
    if (liveness->had_outage && !liveness->recounted && liveness->silent_ticks >= OUTAGE_TICKS &&
        endpoint && wire_redial(wire, endpoint, liveness_interval(period))) {
        liveness->recounted = true;
        liveness->silent_ticks = 0;
    }
}

bool liveness_judge(struct liveness *liveness, struct wire *wire, uint64_t period,
                    const struct address *endpoint)
{
    liveness->heard = wire && wire_heard(wire);
    if (liveness->heard)
        *liveness = (struct liveness){.heard = true};
    else if (++liveness->silent_ticks >= SUSPICIOUS_TICKS && wire)
        investigate(liveness, wire, period, endpoint);
    return liveness->silent_ticks < deadly_ticks(liveness, wire ? wire_link(wire) : NULL, period);
}

bool liveness_tick(struct liveness *liveness, struct wire *wire, uint64_t period,
                   const struct address *endpoint)
{
    bool lives = liveness_judge(liveness, wire, period, endpoint);
    if (wire)
        wire_send_heartbeat(wire, liveness_interval(period));
    return lives;
}

void liveness_schedule(struct loop *loop, struct loop_timer *timer, uint64_t period,
                       void (*fire)(struct loop_timer *))
{
    if (period != NEVER)
        loop_timer_after(loop, timer, liveness_interval(period), fire);
}

struct phrase liveness_describe_silence(uint64_t period)
{
    return phrase_of("fell silent (the liveness period is %" PRIu64 " ms)", period / MILLISECOND);
}
