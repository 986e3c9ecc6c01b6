#include "goal.h"

#include "dice.h"

#include "base/dtype.h"
#include "base/util.h"
#include "core/reduce/reduce.h"

#include <stdlib.h>

static const struct form {
    bool in_has_blocks, out_has_blocks; /* one for each rank */
    bool from_root, to_root;
} forms[KIND_BARRIER + 1] = {
    [KIND_REDUCE] = {.to_root = true},
    [KIND_REDUCESCATTER] = {.in_has_blocks = true},
    [KIND_BROADCAST] = {.from_root = true},
    [KIND_ALLGATHER] = {.out_has_blocks = true},
    [KIND_GATHER] = {.out_has_blocks = true, .to_root = true},
    [KIND_SCATTER] = {.in_has_blocks = true, .from_root = true},
    [KIND_ALLTOALL] = {.in_has_blocks = true, .out_has_blocks = true},
};

static const struct form *form_of(const struct exercise *exercise)
{
    return &forms[op_desc_kind(&exercise->desc)];
}

bool goal_allows_in_place(const struct exercise *exercise)
{
    return op_desc_kind(&exercise->desc) < KIND_ALLTOALL;
}

/* ---- Blocks ---- */

static size_t bytes_of(const struct exercise *exercise, size_t count)
{
    return count * dtype_bytes(op_desc_dtype(&exercise->desc));
}

static size_t bytes_between(const struct exercise *exercise, int from, int to)
{
    const struct form *form = form_of(exercise);
    if (!(exercise->desc.call & CALL_VARIED))
        return bytes_of(exercise, exercise->desc.count);
    if (form->out_has_blocks && from == 1)
        return 0; /* a rank that sends nothing at all */
    struct dice dice = {(uint64_t)(form->out_has_blocks ? from : 0) * MAX_RANKS +
                        (uint64_t)(form->in_has_blocks ? to : 0)};
    /* Among very many ranks most blocks are empty, as those of experts are. */
    uint64_t thirds = dice_below(&dice, exercise->site->layout.size > 64 ? 64 : 4);
    return thirds > 3 ? 0 : bytes_of(exercise, divide_up(exercise->desc.count * thirds, 3));
}

static void lay_out(struct extent *blocks, const struct exercise *exercise, int rank, bool input)
{
    int size = exercise->site->layout.size, twist = exercise->desc.call & CALL_VARIED ? rank : 0;
    size_t end = 0, gap = bytes_of(exercise, (size_t)twist % 3);
    for (int i = 0; i < size; i++) {
        int peer = (twist + i) % size;
        blocks[peer].offset = end + gap;
        blocks[peer].bytes = bytes_between(exercise, input ? rank : peer, input ? peer : rank);
        end = blocks[peer].offset + blocks[peer].bytes;
    }
}

void goal_pose(struct question *question, const struct exercise *exercise, int rank)
{
    const struct op_desc *desc = &exercise->desc;
    question->problem = (struct problem){
        .layout = &exercise->site->layout,
        .rank = rank,
        .call = &question->call,
        .element_bytes = bytes_of(exercise, 1),
        .partial_bytes = reduce_partial_bytes(op_desc_dtype(desc), op_desc_op(desc)),
        .scratch_bytes = exercise->scratch_bytes};
    question->call = (struct call){.desc = *desc};
    if (!(desc->call & CALL_VARIED))
        return;
    question->call.desc.count = dice_roll(&(struct dice){desc->count}); /* a hash */
    if (form_of(exercise)->in_has_blocks) {
        lay_out(question->in_blocks, exercise, rank, true);
        question->call.in_blocks = question->in_blocks;
    }
    if (form_of(exercise)->out_has_blocks) {
        lay_out(question->out_blocks, exercise, rank, false);
        question->call.out_blocks = question->out_blocks;
    }
}

/* ---- Goals ---- */

static term input_of(struct terms *terms, int rank)
{
    return term_of(terms, TERM_INPUT, (uint32_t)rank, 0);
}

/* Of all inputs, each with its own rank's scale, in the order of docs/numerics.md. */
static term reduction_of(struct terms *terms, const struct site *site)
{
    int size = site->layout.size, count = 0;
    term *sums = symbols_allocate((size_t)size, sizeof *sums);
    uint64_t *ids = symbols_allocate((size_t)size, sizeof *ids);
    for (int rank = 0; rank < size; rank++) {
        term value = term_of(terms, TERM_WIDEN, input_of(terms, rank), (uint32_t)rank);
        int host = 0;
        while (host < count && ids[host] != site->host_ids[rank])
            host++;
        if (host == count)
            ids[count++] = site->host_ids[rank];
        sums[host] = sums[host] ? term_of(terms, TERM_ADD, sums[host], value) : value;
    }
    for (; count > 1; count = (count + 1) / 2) {
        for (int i = 0; i < count; i += 2)
            sums[i / 2] = i + 1 < count ? term_of(terms, TERM_ADD, sums[i], sums[i + 1]) : sums[i];
    }
    term result = term_of(terms, TERM_FINISH, sums[0], 0);
    free(ids);
    free(sums);
    return result;
}

static void put(struct sheet *sheet, struct extent extent, term value, size_t position)
{
    struct run *last = sheet->count > 0 ? &sheet->runs[sheet->count - 1] : NULL;
    if (last && last->value == value && last->offset + last->bytes == extent.offset &&
        last->position + last->bytes == position)
        last->bytes += extent.bytes; /* one run is far cheaper to follow than many */
    else if (extent.bytes > 0)
        sheet_write(sheet, (struct run){extent.offset, extent.bytes, position, .value = value});
}

/* The position of what goes to `rank`. It is the same in all inputs, whatever their offsets. */
static size_t position_for(const struct exercise *exercise, int rank)
{
    size_t stride = bytes_of(exercise, exercise->desc.count);
    return form_of(exercise)->in_has_blocks ? (size_t)rank * stride : 0;
}

static void give(struct goal *goal, const struct exercise *exercise, int rank, term own)
{
    if (!form_of(exercise)->in_has_blocks) {
        put(&goal->given, (struct extent){0, bytes_between(exercise, rank, rank)}, own, 0);
        return;
    }
    struct extent blocks[MAX_RANKS];
    lay_out(blocks, exercise, rank, true);
    for (int to = 0; to < exercise->site->layout.size; to++)
        put(&goal->given, blocks[to], own, position_for(exercise, to));
    goal->shifts[AREA_OUT] = blocks[rank].offset;
}

/* `single` is what an output without blocks holds. */
static void want(struct goal *goal, const struct exercise *exercise, int rank, struct terms *terms,
                 term single)
{
    size_t position = position_for(exercise, rank);
    if (!form_of(exercise)->out_has_blocks) {
        put(&goal->wanted, (struct extent){0, bytes_between(exercise, rank, rank)}, single,
            position);
        return;
    }
    struct extent blocks[MAX_RANKS];
    lay_out(blocks, exercise, rank, false);
    for (int from = 0; from < exercise->site->layout.size; from++)
        put(&goal->wanted, blocks[from], input_of(terms, from), position);
    goal->shifts[AREA_IN] = blocks[rank].offset;
}

struct goal *goals_make(const struct exercise *exercise, struct terms *terms)
{
    const struct form *form = form_of(exercise);
    int size = exercise->site->layout.size, root = op_desc_root(&exercise->desc);
    term single = form->from_root ? input_of(terms, root) : reduction_of(terms, exercise->site);
    struct goal *goals = symbols_allocate((size_t)size, sizeof *goals);
    for (int rank = 0; rank < size; rank++) {
        if (!form->from_root || rank == root)
            give(&goals[rank], exercise, rank, input_of(terms, rank));
        if (!form->to_root || rank == root)
            want(&goals[rank], exercise, rank, terms, single);
    }
    return goals;
}

void goals_free(struct goal *goals, int size)
{
    for (int rank = 0; rank < size; rank++) {
        sheet_free(&goals[rank].given);
        sheet_free(&goals[rank].wanted);
    }
    free(goals);
}
