#include "cli/trace/recording.h"

#include "cli/trace/warning.h"

#include <string.h>

/* ---- Runs ---- */

struct mention {
    struct membership *membership;
    uint32_t file;
};

typedef ARRAY(struct mention) mention_list;

static int compare_mentions(const void *left, const void *right)
{
    const struct mention *a = left, *b = right;
    ORDER_BY(a->membership->token, b->membership->token);
    ORDER_BY(a->membership->size, b->membership->size);
    ORDER_BY(a->file, b->file);
    ORDER_BY(a->membership->number, b->membership->number);
    return 0;
}

static bool are_of_one(const struct mention *a, const struct mention *b)
{
    return a->membership->token == b->membership->token &&
           a->membership->size == b->membership->size;
}

/* Those of one communicator come out side by side. The caller frees them. */
static mention_list list_mentions(const struct recording *recording)
{
    mention_list mentions = {0};
    for (uint32_t i = 0; i < recording->files.count; i++)
        for (uint32_t j = 0; j < recording->files.at[i].memberships.count; j++)
            ARRAY_ADD(mentions, (struct mention){&recording->files.at[i].memberships.at[j], i});
    ARRAY_SORT(mentions, compare_mentions);
    return mentions;
}

static int compare_ages(const void *left, const void *right)
{
    const struct rank_file *a = left, *b = right;
    ORDER_BY(a->clock.realtime, b->clock.realtime);
    return strcmp(a->path, b->path);
}

/* Files that have a communicator in common are of one run. They are left oldest first. */
static void keep_run(struct recording *recording, uint32_t wanted)
{
    ARRAY_SORT(recording->files, compare_ages);
    uint32_t *runs = sets_create(recording->files.count), oldest = NOWHERE, kept = 0;
    mention_list mentions = list_mentions(recording);
    for (uint32_t i = 1; i < mentions.count; i++)
        if (are_of_one(&mentions.at[i - 1], &mentions.at[i]))
            sets_join(runs, mentions.at[i - 1].file, mentions.at[i].file);
    for (uint32_t i = 0; i < recording->files.count; i++)
        if (sets_find(runs, i) == i && (++recording->runs == wanted || wanted == 0))
            oldest = i;
    for (uint32_t i = 0; i < recording->files.count; i++) {
        if (sets_find(runs, i) == oldest)
            recording->files.at[kept++] = recording->files.at[i];
        else
            rank_file_free(&recording->files.at[i]);
    }
    recording->files.count = kept;
    free(mentions.at);
    free(runs);
}

/* ---- Ranks ---- */

static int compare_ranks(const void *left, const void *right)
{
    const struct rank_file *a = left, *b = right;
    ORDER_BY(a->rank, b->rank);
    ORDER_BY(a->about.rank, b->about.rank);
    return compare_ages(a, b);
}

/* The ranks of the oldest world keep their numbers. Those of other worlds follow, world by world:
 * newcomers and replacements, or the other stages of a pipeline. */
static gyre_status number_ranks(struct recording *recording, struct error *error)
{
    struct rank_file *files = recording->files.at;
    for (uint32_t i = 0; i < recording->files.count; i++) {
        files[i].rank = 0; /* for now, the oldest file of its world */
        while (files[files[i].rank].about.job != files[i].about.job)
            files[i].rank++;
    }
    ARRAY_SORT(recording->files, compare_ranks);
    recording->ranks = files[0].about.size;
    uint32_t expected = 0;
    for (uint32_t i = 0; i < recording->files.count; i++) {
        if (i > 0 && files[i].about.job == files[i - 1].about.job &&
            files[i].about.rank == files[i - 1].about.rank)
            return error_set(error, GYRE_ERR_INVALID, "%s and %s are the same rank of one run",
                             files[i - 1].path, files[i].path);
        bool keeps = files[i].rank == 0 && files[i].about.rank < files[0].about.size;
        files[i].rank = keeps ? (uint32_t)files[i].about.rank : recording->ranks++;
        expected += expected == files[i].rank;
    }
    if (recording->files.count < recording->ranks)
        warning_add("the run of %s has %u ranks, but only %u files; rank %u is the first without",
                    files[0].path, recording->ranks, recording->files.count, expected);
    return GYRE_OK;
}

/* ---- Communicators ---- */

static void add_member(const struct recording *recording, struct communicator *communicator,
                       const struct mention *mention)
{
    const struct rank_file *file = &recording->files.at[mention->file];
    const struct trace_rank *world = &recording->files.at[0].about;
    const struct membership *membership = mention->membership;
    /* One file's word serves for the members that have none. */
    for (uint32_t place = 0; communicator->present == 0 && place < communicator->size; place++) {
        int32_t member = membership->members[place];
        bool is_known = file->about.job == world->job && member >= 0 && member < world->size;
        communicator->ranks[place] = is_known ? (uint32_t)member : NOWHERE;
    }
    communicator->ranks[membership->place] = file->rank;
    communicator->present++;
}

static void join_communicators(struct recording *recording)
{
    mention_list mentions = list_mentions(recording);
    for (uint32_t i = 0; i < mentions.count; i++) {
        struct membership *membership = mentions.at[i].membership;
        if (i == 0 || !are_of_one(&mentions.at[i - 1], &mentions.at[i]))
            ARRAY_ADD(
                recording->communicators,
                (struct communicator){membership->name, membership->size,
                                      .ranks = array_zeroed(membership->size, sizeof(uint32_t))});
        membership->communicator = recording->communicators.count - 1;
        add_member(recording, &recording->communicators.at[membership->communicator],
                   &mentions.at[i]);
    }
    free(mentions.at);
}

/* ---- Collectives ---- */

static int compare_queues(const struct operation *a, const struct operation *b)
{
    ORDER_BY(a->communicator, b->communicator);
    ORDER_BY(a->as_traced.memory, b->as_traced.memory);
    return 0;
}

static int compare_collectives(const struct operation *a, const struct operation *b)
{
    ORDER_BY(compare_queues(a, b), 0);
    ORDER_BY(a->as_traced.sequence, b->as_traced.sequence);
    return 0;
}

static int compare_parties(const void *left, const void *right)
{
    const struct party *a = left, *b = right;
    ORDER_BY(compare_collectives(a->operation, b->operation), 0);
    ORDER_BY(a->operation->place, b->operation->place);
    return 0;
}

static void join_operations(struct recording *recording)
{
    for (uint32_t i = 0; i < recording->files.count; i++) {
        const struct rank_file *file = &recording->files.at[i];
        for (uint32_t j = 0; j < file->operations.count; j++) {
            struct operation *operation = &file->operations.at[j];
            operation->communicator = file->memberships.at[operation->communicator].communicator;
            if (operation->as_traced.status == GYRE_OK &&
                trace_is_collective(operation->as_traced.kind))
                ARRAY_ADD(recording->collectives, (struct party){file, operation});
        }
    }
    ARRAY_SORT(recording->collectives, compare_parties);
}

uint32_t recording_collective_end(const struct recording *recording, uint32_t first)
{
    const struct party *parties = recording->collectives.at;
    uint32_t end = first + 1;
    while (end < recording->collectives.count &&
           compare_collectives(parties[first].operation, parties[end].operation) == 0)
        end++;
    return end;
}

static void mark_gaps(const struct recording *recording)
{
    const struct party *parties = recording->collectives.at;
    /* From `partial` on, each collective of the queue has lacked a member. */
    for (uint32_t first = 0, end = 0, partial = 0; first < recording->collectives.count;
         first = end) {
        const struct operation *operation = parties[first].operation;
        end = recording_collective_end(recording, first);
        if (compare_queues(parties[partial].operation, operation) != 0)
            partial = first;
        if (end - first < recording->communicators.at[operation->communicator].present)
            continue;
        for (; partial < end; partial++)
            parties[partial].operation->is_in_gap = partial < first;
    }
}

uint64_t recording_size(const struct recording *recording, const struct operation *operation)
{
    const struct trace_operation *traced = &operation->as_traced;
    if (traced->kind == TRACE_SCATTER)
        return traced->bytes_out * recording->communicators.at[operation->communicator].size;
    if (traced->kind == TRACE_BROADCAST || traced->kind == TRACE_RECEIVE ||
        traced->kind == TRACE_GET)
        return traced->bytes_out;
    return traced->bytes_in;
}

/* ---- The whole ---- */

gyre_status recording_load(struct recording *recording, const path_list *paths, uint32_t run,
                           struct error *error)
{
    *recording = (struct recording){0};
    for (uint32_t i = 0; i < paths->count; i++) {
        struct rank_file file = {.path = paths->at[i].path};
        gyre_status status = rank_file_read(&file, error);
        if (file.memberships.count > 0)
            ARRAY_ADD(recording->files, file);
        if (status != GYRE_OK)
            return status;
    }
    if (recording->files.count == 0)
        return error_set(error, GYRE_ERR_INVALID, "no file gets as far as its first communicator");
    keep_run(recording, run);
    if (recording->files.count == 0)
        return error_set(error, GYRE_ERR_INVALID, "there is no run %u: the files hold %u", run,
                         recording->runs);
    if (number_ranks(recording, error) != GYRE_OK)
        return error->status;
    join_communicators(recording);
    join_operations(recording);
    mark_gaps(recording);
    recording_align_clocks(recording);
    return GYRE_OK;
}

void recording_free(struct recording *recording)
{
    for (uint32_t i = 0; i < recording->files.count; i++)
        rank_file_free(&recording->files.at[i]);
    for (uint32_t i = 0; i < recording->communicators.count; i++)
        free(recording->communicators.at[i].ranks);
    free(recording->files.at);
    free(recording->communicators.at);
    free(recording->collectives.at);
}
