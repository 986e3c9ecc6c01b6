#include "core/comm/shrink/reach.h"

#include <assert.h>

void reach_add(struct reach_map *map, int rank, enum reach_level level)
{
    if (level == REACH_GOOD)
        return;
    assert(map->count < MAX_CALLED);
    map->entries[map->count++] = (struct reach_entry){(uint16_t)rank, (uint8_t)level};
}

bool reach_has_cut(const struct reach_map *map)
{
    for_each_entry (entry, map) {
        if (entry->level == REACH_CUT)
            return true;
    }
    return false;
}

static bool has_other_entry(const struct reach_map *one, const struct reach_map *other,
                            const struct rank_set *out, enum reach_level least)
{
    for_each_entry (entry, one) {
        if (entry->level >= least && !rank_set_has(out, entry->rank) &&
            entry->level != reach_of(other, entry->rank))
            return true;
    }
    return false;
}

bool reach_differs(const struct reach_map *one, const struct reach_map *other,
                   const struct rank_set *out, enum reach_level least)
{
    return has_other_entry(one, other, out, least) || has_other_entry(other, one, out, least);
}

void reach_write(struct writer *writer, const struct reach_map *map)
{
    write_u8(writer, map->count);
    write_u8(writer, map->awaits_idle);
    for_each_entry (entry, map) {
        write_u16(writer, entry->rank);
        write_u8(writer, entry->level);
    }
}

void reach_read(struct reader *reader, struct reach_map *map, int size)
{
    unsigned count = read_u8(reader);
    *map = (struct reach_map){.awaits_idle = read_u8(reader) != 0};
    for (unsigned i = 0; i < count && !reader->broken; i++) {
        int rank = read_u16(reader);
        unsigned level = read_u8(reader);
        reader->broken |= count > MAX_CALLED || rank >= size || level > REACH_CUT;
        if (!reader->broken)
            reach_add(map, rank, (enum reach_level)level);
    }
}
