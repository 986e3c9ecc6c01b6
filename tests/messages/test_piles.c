/* Ten times as many pending things cost about ten times the processor time, not a hundred. One rank
 * talks to itself, so that no other's speed matters. */
#include "host/paths.h"

#include <time.h>

enum {
    FEW = 2000,
    MANY = 10 * FEW,
    MOST_RATIO = 30,
    ATTEMPTS = 3,
    AN_HOUR_MS = 3600 * 1000
};

static gyre_request *requests[2 * MANY];
static int values[MANY], numbers[MANY];

static void receive_all(gyre_comm *comm, int count, int peer, uint64_t timeout_ms)
{
    for (int i = 0; i < count; i++) {
        values[i] = -1;
        CHECK_OK(gyre_recv(comm, &values[i], 1, GYRE_I32, peer, i,
                           GYRE_OPTS(.request = &requests[i], .timeout_ms = timeout_ms)));
    }
}

static void send_in_reverse(gyre_comm *comm, int count)
{
    for (int i = count - 1; i >= 0; i--) {
        numbers[i] = i;
        CHECK_OK(gyre_send(comm, &numbers[i], 1, GYRE_I32, 0, i,
                           GYRE_OPTS(.request = &requests[count + i])));
    }
    for (int i = 0; i < 2 * count; i++)
        CHECK_OK(gyre_wait(requests[i]));
    for (int i = 0; i < count; i++)
        CHECK_EQUAL(values[i], i);
}

static void match_named(gyre_comm *comm, int count)
{
    receive_all(comm, count, 0, 0);
    send_in_reverse(comm, count);
}

static void match_any_peer(gyre_comm *comm, int count)
{
    receive_all(comm, count, GYRE_ANY_PEER, AN_HOUR_MS);
    send_in_reverse(comm, count);
}

/* From the last, or one walk from the first could keep pace with all the cancellations. */
static void cancel_in_turn(int count)
{
    for (int i = count - 1; i >= 0; i--) {
        CHECK_OK(gyre_cancel(requests[i]));
        CHECK_STATUS(gyre_wait(requests[i]), GYRE_ERR_CANCELLED);
    }
}

static void cancel_receives(gyre_comm *comm, int count)
{
    receive_all(comm, count, 0, AN_HOUR_MS);
    cancel_in_turn(count);
}

static void cancel_watches(gyre_comm *comm, int count)
{
    for (int i = 0; i < count; i++)
        CHECK_OK(gyre_comm_watch(
            comm, GYRE_OPTS(.request = &requests[i], .timeout_ms = AN_HOUR_MS - (uint64_t)i)));
    cancel_in_turn(count);
}

/* Each is registered twice over, and then found by its id, its address and its handle. */
static void use_regions(gyre_comm *comm, int count)
{
    static gyre_region *regions[2 * MANY];
    static gyre_region_id ids[MANY];
    for (int i = 0; i < count; i++) {
        CHECK_OK(gyre_register(comm, &values[i], sizeof(int), &regions[i], NULL));
        CHECK_OK(
            gyre_register(comm, values, sizeof(int) * (size_t)(i + 1), &regions[count + i], NULL));
        CHECK_OK(gyre_region_export(regions[i], NULL, &ids[i]));
    }
    for (int i = 0; i < count; i++) {
        numbers[i] = count + i;
        CHECK_OK(gyre_put(comm, &numbers[i], sizeof(int),
                          GYRE_TRANSFER(.region = &ids[i], .block_count = 1,
                                        .blocks = &(gyre_block){.bytes = sizeof(int)}),
                          GYRE_OPTS(.request = &requests[i])));
    }
    for (int i = 0; i < count; i++) {
        CHECK_OK(gyre_wait(requests[i]));
        CHECK_EQUAL(values[i], count + i);
    }
    for (int i = 0; i < 2 * count; i++)
        CHECK_OK(gyre_deregister(regions[i], NULL));
}

static void (*const piles[])(gyre_comm *comm, int count) = {
    match_named, match_any_peer, cancel_receives, cancel_watches, use_regions};

static double cost(const struct rank *self, gyre_comm *comm, int count, int times)
{
    clock_t start = clock();
    for (int i = 0; i < times; i++)
        piles[self->variant](comm, count);
    return (double)(clock() - start) / times;
}

static void compare(const struct rank *self)
{
    gyre_comm *comm = rank_create_comm(self);
    double ratio = MOST_RATIO;
    for (int i = 0; i < ATTEMPTS && ratio >= MOST_RATIO; i++)
        ratio = cost(self, comm, MANY, 1) / cost(self, comm, FEW, 5);
    CHECK_THAT(ratio < MOST_RATIO, "ten times as many cost %.0f times as much", ratio);
    CHECK_OK(gyre_comm_destroy(comm));
}

#define PILE(name, number) TEST_ON(piles, name, "spin=0", compare, 1, .variant = (number))

PILE(receives_are_matched_in_any_order, 0)
PILE(receives_from_any_peer_are_too, 1)
PILE(receives_are_cancelled_one_by_one, 2)
PILE(watches_are_too, 3)
PILE(regions_are_found_among_many, 4)
