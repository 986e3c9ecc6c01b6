#include "base/handle.h"
#include "base/fork.h"

#include "base/util.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* From its lowest bit up, a handle has an index, a kind, a generation, and a mark that no address
 * has. A slot's state is its handle with these in place of the index: pins, CLAIMED and VALID. */
enum {
    INDEX_BITS = 24,
    KIND_BITS = 3,
    CHUNK_SLOTS = 4096,
    MAX_SLOTS = 1 << INDEX_BITS
};

#define INDEX_MASK ((uint64_t)MAX_SLOTS - 1)
#define KIND_MASK (((UINT64_C(1) << KIND_BITS) - 1) << INDEX_BITS)
#define GENERATION (UINT64_C(1) << (INDEX_BITS + KIND_BITS))
#define MARK (UINT64_C(1) << 62)
#define GENERATION_MASK (MARK - GENERATION)
#define VALID (UINT64_C(1) << (INDEX_BITS - 1))
#define CLAIMED (VALID >> 1)
#define PINS (CLAIMED - 1)

_Static_assert(sizeof(void *) == sizeof(uint64_t), "a handle needs 64 bits");

struct slot {
    _Atomic uint64_t state;
    void *_Atomic object;
    uint32_t next_free;
};

/* Chunks are never freed, as stale handles may come at any time. Slots are reused, so the table is
 * only as large as the most handles that there have been at once. */
static struct slot first_chunk[CHUNK_SLOTS];
static struct slot *_Atomic chunks[MAX_SLOTS / CHUNK_SLOTS] = {first_chunk};

static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t slot_count, first_free = MAX_SLOTS;

/* A forked child leaves the first so many slots to its parent, so their handles never come back. */
static uint32_t inherited;

static void disown_slots(void)
{
    inherited = slot_count;
    first_free = MAX_SLOTS;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    pthread_atfork(NULL, NULL, disown_slots);
}

static uint32_t index_of(const void *handle)
{
    return (uintptr_t)handle & INDEX_MASK;
}

static struct slot *slot_at(uint32_t index)
{
    struct slot *chunk = chunks[index / CHUNK_SLOTS];
    return chunk ? &chunk[index % CHUNK_SLOTS] : NULL;
}

/* MAX_SLOTS if there is none. */
static uint32_t take_slot(void)
{
    uint32_t index = first_free;
    if (index != MAX_SLOTS) {
        first_free = slot_at(index)->next_free;
        return index;
    }
    if (slot_count < MAX_SLOTS && !slot_at(slot_count))
        chunks[slot_count / CHUNK_SLOTS] = calloc(CHUNK_SLOTS, sizeof(struct slot));
    return slot_count < MAX_SLOTS && slot_at(slot_count) ? slot_count++ : MAX_SLOTS;
}

static void *issue(uint32_t index, uint64_t kind_bits)
{
    struct slot *slot = slot_at(index);
    uint64_t name = MARK | ((slot->state + GENERATION) & GENERATION_MASK) | kind_bits;
    /* Pairs with the loads of the state in the look-ups. */
    atomic_store_explicit(&slot->state, name | VALID, memory_order_release);
    return as_pointer(name | index);
}

void *handle_open(enum handle_kind kind, void *object)
{
    pthread_mutex_lock(&lock);
    uint32_t index = take_slot();
    pthread_mutex_unlock(&lock);
    if (index == MAX_SLOTS)
        return NULL;
    slot_at(index)->object = object;
    return issue(index, (uint64_t)kind << INDEX_BITS);
}

void handle_revoke(const void *handle)
{
    struct slot *slot = slot_at(index_of(handle));
    atomic_fetch_and(&slot->state, ~VALID);
    while (slot->state & PINS)
        sched_yield();
}

void *handle_renew(const void *handle)
{
    return issue(index_of(handle), (uintptr_t)handle & KIND_MASK);
}

void handle_close(const void *handle)
{
    if (!handle)
        return;
    struct slot *slot = slot_at(index_of(handle));
    handle_revoke(handle);
    slot->object = NULL;
    pthread_mutex_lock(&lock);
    slot->next_free = first_free;
    first_free = index_of(handle);
    pthread_mutex_unlock(&lock);
}

/* Adds `mark` to the state, if the handle is valid and has none of `obstacles`. */
static void *look_up(const void *handle, enum handle_kind kind, uint64_t obstacles, uint64_t mark)
{
    struct slot *slot = slot_at(index_of(handle));
    uint64_t wanted = ((uintptr_t)handle & ~INDEX_MASK) | VALID;
    if (!slot || index_of(handle) < inherited || (wanted & KIND_MASK) >> INDEX_BITS != kind)
        return NULL;
    for (uint64_t state = slot->state; (state & (~INDEX_MASK | VALID | obstacles)) == wanted;) {
        if (!mark || atomic_compare_exchange_weak(&slot->state, &state, state + mark))
            return slot->object;
    }
    return NULL;
}

void *handle_find(const void *handle, enum handle_kind kind)
{
    return look_up(handle, kind, 0, 0);
}

bool handle_is_inherited(const void *handle)
{
    return ((uintptr_t)handle & MARK) && index_of(handle) < inherited;
}

void *handle_claim(const void *handle, enum handle_kind kind)
{
    return look_up(handle, kind, CLAIMED, CLAIMED);
}

void *handle_pin(const void *handle, enum handle_kind kind)
{
    return look_up(handle, kind, 0, 1);
}

void handle_unpin(const void *handle)
{
    atomic_fetch_sub(&slot_at(index_of(handle))->state, 1);
}
