/* Moving bytes with an eye on the caches. Any thread. */
#pragma once

#include "base/autotune.h"

/* memcpy by non-temporal stores, which go to memory without fetching the old contents. */
void copy_past_caches(void *to, const void *from, size_t bytes);

/* Starts fetching these bytes, for a read to come. */
static inline void copy_prefetch(const char *from, size_t bytes)
{
    for (uintptr_t at = round_down((uintptr_t)from, 64); at < (uintptr_t)from + bytes; at += 64)
        __builtin_prefetch(as_pointer(at));
}

/* Starts taking these cache lines from the cores that have read them, for a write to come. */
void copy_prepare(void *to, size_t bytes);

/* Copies into a staging buffer that other cores read, again and again. Ordinary stores are best
 * while those cores share a cache with ours. Between dies or sockets each line must first be taken
 * back from its last reader, and non-temporal stores can be twice as quick. `stores` chooses; its
 * second method is the non-temporal one. */
void copy_to_staging(struct autotuner *stores, void *to, const void *from, size_t bytes);

/* Whether such a copy would most likely bypass the caches. */
bool copy_to_staging_is_non_temporal(const struct autotuner *stores, size_t bytes);
