/* A rank is a process, and its host and its GPU operations on each communicator are a thread. The
 * slices of a thread may not overlap, so operations that do get further threads. */
#include "cli/trace/views.h"

#include "base/dtype.h"
#include "base/util.h"
#include "cli/common/device.h"
#include "cli/common/json.h"
#include "cli/trace/times.h"

#include <inttypes.h>

enum {
    TRACKS_SEARCHED = 64
};

struct track {
    uint32_t thread;
    uint64_t free_at;
};

struct page {
    struct json json;
    const struct recording *recording;
    uint32_t threads; /* numbered after the processes, since Perfetto has one space for both */
    ARRAY(struct track) tracks;
    uint32_t turn; /* among the tracks that are not searched */
};

/* Each event has a line of its own. */
static void open_event(struct json *json, const char *phase, const char *name,
                       const struct rank_file *file)
{
    json->spacing = "\n";
    json_open(json, NULL, '{');
    json_text(json, "ph", phase);
    json_text(json, "name", name);
    json_uint(json, "pid", file->rank + 1); /* 0 is the kernel's idle task to Perfetto */
}

/* Names a thread or, for thread 0, the process. Frees `name`. */
static void write_name(struct json *json, const struct rank_file *file, uint32_t thread, char *name)
{
    open_event(json, "M", thread ? "thread_name" : "process_name", file);
    if (thread)
        json_uint(json, "tid", thread);
    json_open(json, "args", '{');
    json_text(json, "name", name);
    json_close(json, '}');
    json_close(json, '}');
    free(name);
}

static struct track *find_track(struct page *page, const struct party *party)
{
    const struct trace_operation *traced = &party->operation->as_traced;
    uint32_t count = page->tracks.count;
    for (uint32_t i = 0; i < least(count, TRACKS_SEARCHED + 1); i++) {
        uint32_t place = i < TRACKS_SEARCHED ? i : i + page->turn++ % (count - i);
        if (page->tracks.at[place].free_at <= traced->started)
            return &page->tracks.at[place];
    }
    ARRAY_ADD(page->tracks, (struct track){.thread = ++page->threads});
    const char *name = page->recording->communicators.at[party->operation->communicator].name;
    write_name(&page->json, party->file, page->threads,
               paths_format("%s (%s)", name, memory_name(traced->memory)));
    return &page->tracks.at[count];
}

/* In digits, since a double would lose nanoseconds of a long run. */
static void write_microseconds(struct json *json, const char *name, uint64_t nanoseconds)
{
    json_print(json, name, "%" PRIu64 ".%03u", nanoseconds / 1000, (unsigned)(nanoseconds % 1000));
}

static void write_slice(struct page *page, const struct party *party)
{
    const struct trace_operation *traced = &party->operation->as_traced;
    struct track *track = find_track(page, party);
    track->free_at = traced->ended;
    struct json *json = &page->json;
    open_event(json, "X",
               traced->flags & TRACE_INTERNAL
                   ? trace_internal_name(traced->kind)
                   : times_name(traced->kind, traced->flags & TRACE_VARIED).text,
               party->file);
    json_uint(json, "tid", track->thread);
    write_microseconds(json, "ts", traced->started + party->file->shift);
    write_microseconds(json, "dur", traced->ended - traced->started);
    const char *status = error_status_name(traced->status);
    json_open(json, "args", '{');
    json_uint(json, "bytes", recording_size(page->recording, party->operation));
    json_text(json, "dtype", dtype_name(traced->dtype));
    json_text(json, "path", trace_path_name(traced->path));
    json_text(json, "status", status ? status : "unknown");
    write_microseconds(json, "queued_us", traced->started - traced->submitted);
    json_operation_arguments(json, traced);
    if (traced->flags & TRACE_REPLAYED)
        json_bool(json, "graph", true);
    json_close(json, '}');
    json_close(json, '}');
}

static int compare_queues(const struct operation *a, const struct operation *b)
{
    ORDER_BY(a->as_traced.communicator, b->as_traced.communicator);
    ORDER_BY(a->as_traced.memory, b->as_traced.memory);
    return 0;
}

static int compare_parties(const void *left, const void *right)
{
    const struct party *a = left, *b = right;
    ORDER_BY(compare_queues(a->operation, b->operation), 0);
    ORDER_BY(a->operation->as_traced.started, b->operation->as_traced.started);
    ORDER_BY(a->operation, b->operation);
    return 0;
}

static void write_rank(struct page *page, const struct rank_file *file)
{
    write_name(
        &page->json, file, 0,
        paths_format("rank %u (%s, pid %u)", file->rank, file->about.hostname, file->about.pid));
    struct party *parties = array_zeroed(file->operations.count, sizeof *parties);
    for (uint32_t i = 0; i < file->operations.count; i++)
        parties[i] = (struct party){file, &file->operations.at[i]};
    array_sort(parties, file->operations.count, sizeof *parties, compare_parties);
    for (uint32_t i = 0; i < file->operations.count; i++) {
        if (i == 0 || compare_queues(parties[i - 1].operation, parties[i].operation) != 0)
            page->tracks.count = 0;
        write_slice(page, &parties[i]);
    }
    free(parties);

    for (uint32_t i = 0; i < file->incidents.count; i++) {
        open_event(&page->json, "i", file->incidents.at[i].text, file);
        write_microseconds(&page->json, "ts", file->incidents.at[i].time + file->shift);
        json_text(&page->json, "s", "p");
        json_close(&page->json, '}');
    }
}

void perfetto_write(FILE *out, const struct recording *recording)
{
    struct page page = {
        .json = json_start(out), .recording = recording, .threads = recording->ranks};
    json_text(&page.json, "displayTimeUnit", "ns");
    json_open(&page.json, "traceEvents", '[');
    for (uint32_t i = 0; i < recording->files.count; i++)
        write_rank(&page, &recording->files.at[i]);
    page.json.spacing = "\n";
    json_close(&page.json, ']');
    json_finish(&page.json);
    free(page.tracks.at);
}
