/* Reads one file of GYRE_TRACE. Whatever is whole before a cut or a damaged record is kept. */
#include "cli/trace/recording.h"

#include "base/dtype.h"
#include "cli/trace/warning.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* Beyond any real one, and low enough that no sum or difference overflows. */
#define TIME_LIMIT (UINT64_C(1) << 62)
#define BYTES_LIMIT (UINT64_C(1) << 46)

enum {
    FIRST_BUFFER_BYTES = 4096 /* it grows to hold a record, and those have a limit */
};

struct source {
    FILE *file;
    uint8_t *buffer;
    uint32_t capacity;
    struct reader reader;
    uint64_t record;             /* the number of the one being read, from 1 */
    struct trace_operation last; /* for trace_expand */
    uint64_t dropped;
    bool has_end;
};

static bool refill(struct source *source)
{
    size_t kept = (size_t)(source->reader.end - source->reader.at);
    memmove(source->buffer, source->reader.at, kept);
    if (kept == source->capacity)
        source->buffer = array_grow(source->buffer, &source->capacity, 1);
    size_t added = fread(source->buffer + kept, 1, source->capacity - kept, source->file);
    source->reader = reader_on(source->buffer, kept + added);
    return added > 0;
}

static int compare_to_number(const void *number, const void *membership)
{
    ORDER_BY(*(const uint32_t *)number, ((const struct membership *)membership)->number);
    return 0;
}

static bool take_communicator(struct rank_file *file, const struct trace_communicator *given)
{
    uint32_t count = file->memberships.count;
    if (count > 0 && given->number <= file->memberships.at[count - 1].number)
        return false;
    int32_t *members = array_zeroed(given->size, sizeof *members);
    for (int32_t place = 0; place < given->size; place++)
        members[place] = trace_member(given, place);
    ARRAY_ADD(file->memberships, (struct membership){.token = given->token,
                                                     .number = given->number,
                                                     .place = given->rank,
                                                     .size = given->size,
                                                     .name = paths_format("%s", given->name),
                                                     .members = members});
    return true;
}

static const char *find_flaw(const struct trace_operation *given,
                             const struct membership *membership)
{
    if (!membership)
        return "names an unknown communicator";
    if (given->kind == 0 || given->kind >= TRACE_KINDS || given->memory > GYRE_GPU ||
        given->dtype >= DTYPE_COUNT || given->reduction >= OP_COUNT)
        return "is an operation that this version does not know";
    if (given->submitted > given->started || given->started > given->ended ||
        given->ended >= TIME_LIMIT)
        return "has impossible times";
    if (given->status != GYRE_OK)
        return NULL;
    if (given->bytes_in >= BYTES_LIMIT || given->bytes_out >= BYTES_LIMIT || given->tag > INT32_MAX)
        return "has an impossible size or tag";
    bool has_peer = trace_has_root(given->kind) || !trace_is_collective(given->kind);
    return has_peer && (uint32_t)given->peer >= membership->size ? "names an unknown peer" : NULL;
}

static void take_operation(struct rank_file *file, const struct trace_operation *given,
                           uint64_t record)
{
    const struct membership *membership =
        bsearch(&given->communicator, file->memberships.at, file->memberships.count,
                sizeof *membership, compare_to_number);
    const char *flaw = find_flaw(given, membership);
    if (flaw) {
        warning_add_about(flaw, "%s: record %" PRIu64 " %s, and is left out", file->path, record,
                          flaw);
        return;
    }
    /* Until the files are joined, `communicator` is the membership. */
    ARRAY_ADD(file->operations, (struct operation){*given, membership - file->memberships.at,
                                                   .place = membership->place});
}

/* Returns false for a record that cannot be where it is. */
static bool take_record(struct rank_file *file, struct source *source,
                        const struct trace_record *record)
{
    static const uint16_t opening[] = {TRACE_RANK, TRACE_CLOCK, TRACE_COMMUNICATOR};
    if (source->record <= 3 ? record->type != opening[source->record - 1]
                            : record->type == TRACE_RANK)
        return false;
    switch (record->type) {
    case TRACE_RANK:
        file->about = record->rank;
        return true;
    case TRACE_CLOCK:
        if (source->record == 2)
            file->clock = record->clock;
        return record->clock.monotonic < TIME_LIMIT && record->clock.realtime < TIME_LIMIT;
    case TRACE_COMMUNICATOR:
        return take_communicator(file, &record->communicator);
    case TRACE_OPERATION:
        take_operation(file, &record->operation, source->record);
        return true;
    case TRACE_DROPPED:
        source->dropped += record->dropped.count;
        ARRAY_ADD(file->incidents,
                  (struct incident){record->dropped.time,
                                    paths_format("%" PRIu64 " operations were not recorded",
                                                 record->dropped.count)});
        return true;
    case TRACE_FAILURE:
        ARRAY_ADD(file->incidents, (struct incident){record->failure.time,
                                                     paths_format("%s", record->failure.cause)});
        return true;
    case TRACE_END:
        source->has_end = true;
        return true;
    default:
        warning_add("%s: record %" PRIu64 " has the unknown type %u, and is left out", file->path,
                    source->record, record->type);
        return true;
    }
}

static gyre_status read_records(struct rank_file *file, struct source *source, struct error *error)
{
    refill(source);
    enum trace_reading reading = trace_read_header(&source->reader);
    if (reading == TRACE_DAMAGED || reading == TRACE_NEWER)
        return error_set(error, GYRE_ERR_INVALID, "%s is %s", file->path,
                         reading == TRACE_NEWER ? "in a format that needs a newer Gyre"
                                                : "not a trace of Gyre's");
    while (reading == TRACE_WHOLE) {
        struct trace_record record;
        source->record++;
        while ((reading = trace_read(&source->reader, &record)) == TRACE_CUT && refill(source)) {
        }
        if (reading == TRACE_WHOLE &&
            (!trace_expand(&source->last, &record) || !take_record(file, source, &record)))
            reading = TRACE_DAMAGED;
    }
    if (ferror(source->file))
        return error_system(error, errno, "cannot read %s", file->path);
    if (reading == TRACE_OVERSIZED)
        return error_set(error, GYRE_ERR_INVALID,
                         "%s: record %" PRIu64 " claims more than the 1 MiB that is allowed",
                         file->path, source->record);
    if (reading == TRACE_DAMAGED)
        warning_add("%s: record %" PRIu64 " is damaged, and the rest of the file is left out",
                    file->path, source->record);
    else if (!source->has_end || source->reader.at < source->reader.end)
        warning_add("%s has no end: its rank still runs, was killed or ran out of disk",
                    file->path);
    if (source->dropped)
        warning_add("%s lacks %" PRIu64 " operations that its rank could not write in time",
                    file->path, source->dropped);
    return GYRE_OK;
}

gyre_status rank_file_read(struct rank_file *file, struct error *error)
{
    struct source source = {.file = fopen(file->path, "re"), .capacity = FIRST_BUFFER_BYTES};
    if (!source.file)
        return error_system(error, errno, "cannot read %s", file->path);
    source.buffer = array_zeroed(source.capacity, 1);
    source.reader = reader_on(source.buffer, 0);
    gyre_status status = read_records(file, &source, error);
    free(source.buffer);
    (void)fclose(source.file);
    return status;
}

void rank_file_free(struct rank_file *file)
{
    for (uint32_t i = 0; i < file->memberships.count; i++) {
        free(file->memberships.at[i].name);
        free(file->memberships.at[i].members);
    }
    for (uint32_t i = 0; i < file->incidents.count; i++)
        free(file->incidents.at[i].text);
    free(file->memberships.at);
    free(file->incidents.at);
    free(file->operations.at);
}
