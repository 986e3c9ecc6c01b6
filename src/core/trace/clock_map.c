#include "core/trace/clock_map.h"

#include "base/clock.h"
#include "base/util.h"

#include <string.h>

/* Errors of microseconds, spread over this, hardly change a duration. */
#define GENTLE_SPAN MILLISECOND

static uint64_t time_on(const struct clock_line *line, uint64_t reading)
{
    __uint128_t scale = line->scale;
    if (reading < line->reading)
        return clock_until((uint64_t)((line->reading - reading) * scale >> 32), line->time);
    return line->time + (uint64_t)((reading - line->reading) * scale >> 32);
}

/* Rounds down, so that the line stays below the one that follows it. */
static void aim_at(struct clock_line *line, const struct clock_line *next)
{
    __uint128_t rise = next->time - line->time;
    line->scale = (uint64_t)((rise << 32) / (next->reading - line->reading));
}

static size_t line_of(const struct clock_map *map, uint64_t reading)
{
    size_t line = map->count - 1;
    while (line > 0 && map->lines[line].reading > reading)
        line--;
    return line;
}

/* The far past becomes one straight line, which a steady drift fits well. */
static void append(struct clock_map *map, struct clock_line line)
{
    if (map->count == CLOCK_MAP_LINES) {
        if (map->lines[0].reading > map->lines[1].reading)
            map->lines[0] = map->lines[1];
        memmove(&map->lines[1], &map->lines[2], (--map->count - 1) * sizeof line);
        aim_at(&map->lines[0], &map->lines[1]);
    }
    map->lines[map->count++] = line;
}

void clock_map_steer(struct clock_map *map, struct clock_line truth)
{
    if (map->converted == 0) {
        map->lines[0] = truth;
        map->count = 1;
        return;
    }
    size_t last = line_of(map, map->converted);
    struct clock_line bend = {.reading = map->converted,
                              .time = time_on(&map->lines[last], map->converted)};
    uint64_t right = time_on(&truth, bend.reading);
    __uint128_t span = GENTLE_SPAN + 2 * (greatest(right, bend.time) - least(right, bend.time));
    struct clock_line after = {.reading = bend.reading + (uint64_t)((span << 32) / truth.scale),
                               .scale = truth.scale};
    after.time = time_on(&truth, after.reading);
    aim_at(&bend, &after);

    map->count = last + (last == 0 || map->lines[last].reading < bend.reading);
    append(map, bend);
    append(map, after);
}

uint64_t clock_map_convert(struct clock_map *map, uint64_t reading)
{
    map->converted = greatest(map->converted, reading);
    return time_on(&map->lines[line_of(map, reading)], reading);
}
