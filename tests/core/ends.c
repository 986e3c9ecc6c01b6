#include "ends.h"

#include "base/descriptor.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/eventfd.h>

struct side caller, answerer;
uint8_t pattern[STREAM_BYTES + 1];

static void send_more(struct side *side)
{
    size_t count = 0;
    for (size_t at = side->sent; at < side->to_send && count < COUNT_OF(side->parts);) {
        size_t bytes = least(dice_scale(&side->dice, MIB), side->to_send - at);
        side->parts[count++] = (struct iovec){pattern + at, bytes};
        at += bytes;
    }
    side->calling = true;
    if (count > 0)
        side->link->transport->send(side->link, side->parts, count);
    side->calling = false;
}

void receive_more(struct side *side)
{
    side->calling = true;
    side->link->transport->receive(side->link, side->inbox,
                                   dice_scale(&side->dice, sizeof side->inbox));
    side->calling = false;
}

static void on_sent(void *owner, long result)
{
    struct side *side = owner;
    cr_assert(!side->calling && !side->closing && result != 0);
    side->send_failed = result < 0;
    if (result < 0)
        return;
    side->sent += (size_t)result;
    send_more(side);
}

static void on_received(void *owner, long result)
{
    struct side *side = owner;
    cr_assert(!side->calling && !side->closing);
    side->end = result;
    side->ended = result <= 0;
    if (side->ended)
        return;
    cr_assert_leq(side->received + (size_t)result, STREAM_BYTES);
    cr_assert(memcmp(side->inbox, pattern + side->received, (size_t)result) == 0);
    side->received += (size_t)result;
    receive_more(side);
}

static void on_closed(void *owner)
{
    struct side *side = owner;
    cr_assert(!side->calling && side->closing && !side->closed);
    side->closed = true;
}

void take(struct side *side, struct link *link)
{
    static const struct link_handler handler = {on_sent, on_received, on_closed};
    side->link = link;
    link->handler = &handler;
    link->owner = side;
}

void turn(uint64_t deadline)
{
    bool busy = loop_turn(&caller.loop);
    if (loop_turn(&answerer.loop) || busy)
        return;
    cr_assert_lt(clock_now(), deadline, "nothing more happens");
    sched_yield();
}

void start_sending(struct side *side, size_t bytes)
{
    side->to_send = bytes;
    send_more(side);
}

void hang_up(struct side *side)
{
    if (!side->link || side->closing)
        return;
    side->calling = side->closing = true;
    side->link->transport->close(side->link);
    side->calling = false;
    TURN_UNTIL(side->closed);
}

static void open_loop(struct side *side, const struct loop_backend *backend)
{
    struct error error;
    loop_init(&side->loop, backend);
    side->loop.doorbell = descriptor_open(eventfd(0, EFD_CLOEXEC));
    side->dice.state = side == &caller;
    gyre_status status = backend->open(&side->loop, &error);
    if (status != GYRE_OK && backend == &uring_backend)
        cr_skip_test("%s", error.text);
    cr_assert_eq(status, GYRE_OK, "%s", error.text);
}

void ends_open(const struct loop_backend *backend)
{
    open_loop(&caller, backend);
    open_loop(&answerer, backend);
    struct dice dice = {1};
    for (size_t i = 0; i + sizeof(uint64_t) <= sizeof pattern; i += sizeof(uint64_t))
        memcpy(pattern + i, &(uint64_t){dice_roll(&dice)}, sizeof(uint64_t));
}

void ends_close(void)
{
    TURN_UNTIL(caller.loop.sockets + answerer.loop.sockets == 0);
    struct loop *loops[] = {&caller.loop, &answerer.loop};
    for (size_t i = 0; i < COUNT_OF(loops); i++) {
        cr_assert(list_empty(&loops[i]->pollers) && !loop_has_timers(loops[i]));
        loops[i]->backend->close(loops[i]);
        descriptor_close(&loops[i]->doorbell);
    }
}
