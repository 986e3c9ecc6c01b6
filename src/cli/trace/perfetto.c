/* A rank is a process, and its host and its GPU operations on each communicator are a thread. The
 * slices of a thread may not overlap, so operations that do get further threads. */
#include "cli/trace/views.h"

#include "base/dtype.h"
#include "base/util.h"
#include "cli/common/escape.h"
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
    FILE *out;
    const struct recording *recording;
    uint32_t threads; /* numbered after the processes, since Perfetto has one space for both */
    ARRAY(struct track) tracks;
    uint32_t turn; /* among the tracks that are not searched */
};

/* Process 0 is the kernel's idle task to Perfetto. */
static uint32_t process_of(const struct rank_file *file)
{
    return file->rank + 1;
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
    (void)fprintf(
        page->out,
        ",\n{\"ph\": \"M\", \"name\": \"thread_name\", \"pid\": %u, \"tid\": %u, "
        "\"args\": {\"name\": \"%s (%s)\"}}",
        process_of(party->file), page->threads,
        escape(page->recording->communicators.at[party->operation->communicator].name, ESCAPE_JSON)
            .text,
        times_memory_name(traced->lane));
    return &page->tracks.at[count];
}

/* In digits, since a double would lose nanoseconds of a long run. */
static void write_microseconds(FILE *out, const char *name, uint64_t nanoseconds)
{
    (void)fprintf(out, ", \"%s\": %" PRIu64 ".%03u", name, nanoseconds / 1000,
                  (unsigned)(nanoseconds % 1000));
}

static void write_slice(struct page *page, const struct party *party)
{
    const struct trace_operation *traced = &party->operation->as_traced;
    struct track *track = find_track(page, party);
    track->free_at = traced->ended;
    FILE *out = page->out;
    (void)fprintf(out, ",\n{\"ph\": \"X\", \"name\": \"%s\", \"pid\": %u, \"tid\": %u",
                  traced->flags & TRACE_INTERNAL
                      ? traced->kind == TRACE_ALLGATHER ? "split" : "set-up"
                      : times_name(traced->kind, traced->flags & TRACE_VARIED).text,
                  process_of(party->file), track->thread);
    write_microseconds(out, "ts", traced->started + party->file->shift);
    write_microseconds(out, "dur", traced->ended - traced->started);
    const char *status = error_status_name(traced->status);
    (void)fprintf(out,
                  ", \"args\": {\"bytes\": %" PRIu64
                  ", \"dtype\": \"%s\", \"path\": \"%s\", \"status\": \"%s\"",
                  recording_size(page->recording, party->operation), dtype_name(traced->dtype),
                  trace_path_name(traced->path), status ? status : "unknown");
    write_microseconds(out, "queued_us", traced->started - traced->submitted);
    if (trace_is_collective(traced->kind))
        (void)fprintf(out, ", \"sequence\": %" PRIu64, traced->sequence);
    else
        (void)fprintf(out, ", \"peer\": %d, \"tag\": %u", traced->peer, traced->tag);
    if (trace_has_root(traced->kind))
        (void)fprintf(out, ", \"root\": %d", traced->peer);
    if (trace_reduces(traced->kind))
        (void)fprintf(out, ", \"reduction\": \"%s\"", op_name(traced->reduction));
    (void)fputs(traced->flags & TRACE_REPLAYED ? ", \"graph\": true}}" : "}}", out);
}

static int compare_lanes(const struct operation *a, const struct operation *b)
{
    ORDER_BY(a->as_traced.communicator, b->as_traced.communicator);
    ORDER_BY(a->as_traced.lane, b->as_traced.lane);
    return 0;
}

static int compare_parties(const void *left, const void *right)
{
    const struct party *a = left, *b = right;
    ORDER_BY(compare_lanes(a->operation, b->operation), 0);
    ORDER_BY(a->operation->as_traced.started, b->operation->as_traced.started);
    ORDER_BY(a->operation, b->operation);
    return 0;
}

static void write_rank(struct page *page, const struct rank_file *file)
{
    (void)fprintf(page->out,
                  "{\"ph\": \"M\", \"name\": \"process_name\", \"pid\": %u, "
                  "\"args\": {\"name\": \"rank %u (%s, pid %u)\"}}",
                  process_of(file), file->rank, escape(file->about.hostname, ESCAPE_JSON).text,
                  file->about.pid);
    struct party *parties = array_zeroed(file->operations.count, sizeof *parties);
    for (uint32_t i = 0; i < file->operations.count; i++)
        parties[i] = (struct party){file, &file->operations.at[i]};
    array_sort(parties, file->operations.count, sizeof *parties, compare_parties);
    for (uint32_t i = 0; i < file->operations.count; i++) {
        if (i == 0 || compare_lanes(parties[i - 1].operation, parties[i].operation) != 0)
            page->tracks.count = 0;
        write_slice(page, &parties[i]);
    }
    free(parties);

    for (uint32_t i = 0; i < file->incidents.count; i++) {
        (void)fprintf(page->out, ",\n{\"ph\": \"i\", \"s\": \"p\", \"name\": \"%s\", \"pid\": %u",
                      escape(file->incidents.at[i].text, ESCAPE_JSON).text, process_of(file));
        write_microseconds(page->out, "ts", file->incidents.at[i].time + file->shift);
        (void)fputc('}', page->out);
    }
}

void perfetto_write(FILE *out, const struct recording *recording)
{
    struct page page = {.out = out, .recording = recording, .threads = recording->ranks};
    (void)fputs("{\"displayTimeUnit\": \"ns\", \"traceEvents\": [", out);
    for (uint32_t i = 0; i < recording->files.count; i++) {
        (void)fputs(i ? ",\n" : "\n", out);
        write_rank(&page, &recording->files.at[i]);
    }
    (void)fputs("\n]}\n", out);
    free(page.tracks.at);
}
