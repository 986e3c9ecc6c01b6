/* The ring of the shared-memory transport, with both ends on one thread. */
#include "dice.h"
#include "net/shm/ring.h"

#include <criterion/criterion.h>
#include <string.h>

enum {
    LONGEST = 64 * KIB,
    PERIOD = 251
};

static struct ring ring;
static struct ring_writer writer = {.ring = &ring};
static struct ring_reader reader = {.ring = &ring};
static unsigned char pattern[2 * LONGEST + PERIOD], buffer[LONGEST];
static size_t sent, received;

/* No byte is 0, so whatever is left in the ring would pass for a header. */
static void make_pattern(void)
{
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (unsigned char)(1 + i % PERIOD);
}

TestSuite(ring, .init = make_pattern);

static size_t write_parts(size_t first, size_t second, bool quiet)
{
    unsigned char *from = pattern + sent % PERIOD;
    struct iovec parts[] = {{from, first}, {from + first, second}};
    size_t moved = ring_write(&writer, parts, 2, first + second, quiet);
    sent += moved;
    return moved;
}

/* Returns whether that made room for a writer who waits. */
static bool read_some(size_t room)
{
    bool made_room = false;
    size_t moved = ring_read(&reader, buffer, room, &made_room);
    if (moved == 0 || moved > room || memcmp(buffer, pattern + received % PERIOD, moved) != 0)
        cr_assert_fail("%zu wrong bytes at %zu", moved, received);
    received += moved;
    return made_room;
}

Test(ring, bytes_come_out_as_they_went_in_and_promised_room_is_there)
{
    struct dice dice = {1};
    for (int turn = 0; turn < 100000; turn++) {
        size_t first = dice_scale(&dice, 2 * KIB), second = dice_scale(&dice, LONGEST) - 1;
        bool has_room = ring_has_room(&writer, first + second);
        if (write_parts(first, second, false) < first + second && has_room)
            cr_assert_fail("%zu and %zu bytes did not fit", first, second);
        for (size_t reads = dice_below(&dice, turn / 1000 % 2 ? 30 : 2);
             reads > 0 && received < sent; reads--)
            read_some(dice_scale(&dice, LONGEST));
        if ((ring_peek(&reader) == RING_EMPTY) != (received == sent))
            cr_assert_fail("%zu bytes of %zu have come", received, sent);
    }
}

Test(ring, a_writer_that_found_no_room_hears_once_when_there_is)
{
    while (ring_has_room(&writer, 1))
        write_parts(1, 0, true);
    cr_assert_geq(sent, RING_BYTES / 64 - 16);
    int reports = 0;
    while (received < sent)
        reports += read_some(1);
    cr_assert_eq(reports, 1);
    cr_assert(ring_has_room(&writer, LONGEST));
}

Test(ring, each_record_keeps_its_mark)
{
    write_parts(10, 0, true);
    write_parts(10, 0, false);
    cr_assert_eq(ring_peek(&reader), RING_QUIET);
    read_some(LONGEST);
    cr_assert_eq(ring_peek(&reader), RING_LOUD);
}

Test(ring, wild_headers_and_counts_lead_nowhere_outside)
{
    static char all[RING_BYTES];
    bool made_room = false;
    memset(ring.bytes, 0xff, sizeof ring.bytes);
    reader.place = RING_BYTES - 64;
    cr_assert_lt(ring_read(&reader, all, sizeof all, &made_room), 64);
    ring.taken = UINT64_MAX / 3;
    for (int i = 0; i < 10; i++)
        write_parts(100, LONGEST, false);
    cr_assert_lt(sent, RING_BYTES);
}
