#include "stream.h"

#include "ends.h"

#include <criterion/criterion.h>

void bytes_arrive_in_order_both_ways_at_once(void)
{
    start_sending(&caller, STREAM_BYTES); /* before the other side has accepted */
    receive_more(&caller);
    TURN_UNTIL(answerer.link);
    start_sending(&answerer, STREAM_BYTES);
    receive_more(&answerer);
    TURN_UNTIL(caller.received == STREAM_BYTES && answerer.received == STREAM_BYTES);
}

void what_was_sent_before_a_close_arrives_before_the_end(void)
{
    start_sending(&caller, 10000);
    TURN_UNTIL(answerer.link && caller.sent == 10000);
    hang_up(&caller);
    receive_more(&answerer);
    TURN_UNTIL(answerer.ended);
    cr_assert(answerer.received == 10000 && answerer.end == 0);
}

void closing_ends_pending_transfers_and_fails_the_other_side(void)
{
    TURN_UNTIL(answerer.link);
    receive_more(&caller);
    start_sending(&caller, STREAM_BYTES);
    TURN_UNTIL(caller.sent > 0);
    hang_up(&caller);
    receive_more(&answerer);
    TURN_UNTIL(answerer.ended);
    while (!answerer.send_failed) { /* TCP learns of it only from a send's echo */
        answerer.sent = 0;
        start_sending(&answerer, STREAM_BYTES);
        TURN_UNTIL(answerer.send_failed || answerer.sent == STREAM_BYTES);
    }
}

void bytes_wake_a_sleeping_loop(void)
{
    start_sending(&caller, 1);
    TURN_UNTIL(answerer.link);
    receive_more(&answerer);
    TURN_UNTIL(answerer.received == 1 && caller.sent == 1);
    while (loop_turn(&answerer.loop))
        continue;
    cr_assert_eq(loop_arm(&answerer.loop), NEVER);

    start_sending(&caller, 2);
    while (caller.sent < 2)
        loop_turn(&caller.loop);
    uint64_t start = clock_now();
    answerer.loop.backend->wait(&answerer.loop, TIMEOUT);
    cr_assert_lt(clock_now() - start, TIMEOUT, "it slept until its time-out");
    TURN_UNTIL(answerer.received == 2);
}
