#include "conformance/host_memory.h"

#include "core/plan/tuning.h"
#include "host/paths.h"
#include "support/process.h"

#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 256
};

static unsigned char *take(struct memory *memory, size_t bytes)
{
    (void)memory;
    void *block = NULL;
    CHECK_EQUAL(posix_memalign(&block, ALIGNMENT, bytes), 0);
    return block;
}

static void give_back(struct memory *memory, void *block)
{
    (void)memory;
    free(block);
}

static void copy(struct memory *memory, void *to, const void *from, size_t bytes)
{
    (void)memory;
    memcpy(to, from, bytes);
}

static void renew_comm(struct memory *memory)
{
    host_memory_close(memory);
    rank_barrier(memory->self);
    memory->comm = paths_create_comm(memory->self);
}

struct memory host_memory_open(const struct rank *self, size_t effort)
{
    static const struct memory_functions functions = {.take = take,
                                                      .give_back = give_back,
                                                      .write = copy,
                                                      .read = copy,
                                                      .renew_comm = renew_comm};
    struct memory memory = {.functions = &functions,
                            .self = self,
                            .comm = paths_create_comm(self),
                            .kind = GYRE_HOST,
                            .guard_bytes = ALIGNMENT,
                            .longest = UNDER_SANITIZER ? 2 * MIB : 4 * MIB,
                            .effort = effort};
    memory_add_edge(&memory, shm_coll_one_shot_bytes(self->size));
    memory_add_edge(&memory, SHM_COLL_SLOT_BYTES);
    memory_add_edge(&memory, shm_coll_cell_bytes(self->size));
    memory_add_edge(&memory, shm_coll_cell_bytes(self->size) * SHM_COLL_DEPTH);
    memory_add_edge(&memory, SMALL_SHARD_BYTES);
    memory_add_edge(&memory, SHARD_BYTES * 2);
    memory_add_edge(&memory, EAGER_BYTES);
    memory_add_edge(&memory, PIECE_LIMIT);
    memory_add_edge(&memory, ROUND_BYTES);
    memory_add_edge(&memory, ROUND_BYTES * ROUNDS_IN_FLIGHT);
    return memory;
}

void host_memory_close(struct memory *memory)
{
    rank_barrier(memory->self);
    CHECK_OK(gyre_comm_destroy(memory->comm));
}
