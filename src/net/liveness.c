#include "net/liveness.h"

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

static void investigate(struct liveness *liveness, struct link *link, uint64_t period,
                        const struct address *endpoint)
{
    const struct transport *transport = link->transport;
    liveness->suspected = true;
    liveness->had_outage |= transport->suspect(link, period);
    if (liveness->had_outage && !liveness->recounted && liveness->silent_ticks >= OUTAGE_TICKS &&
        endpoint && transport->probe && transport->probe(link, endpoint)) {
        liveness->recounted = true;
        liveness->silent_ticks = 0;
    }
}

bool liveness_tick(struct liveness *liveness, struct link *link, bool heard, uint64_t period,
                   const struct address *endpoint)
{
    if (heard) {
        if (liveness->suspected && link->transport->trust)
            link->transport->trust(link);
        *liveness = (struct liveness){0};
        return true;
    }
    if (++liveness->silent_ticks >= SUSPICIOUS_TICKS && link && link->transport->suspect)
        investigate(liveness, link, period, endpoint);
    return liveness->silent_ticks < deadly_ticks(liveness, link, period);
}
