#include "cli/trace/views.h"

#include "base/clock.h"
#include "base/util.h"
#include "cli/common/escape.h"
#include "cli/common/json.h"
#include "cli/trace/times.h"

#include <inttypes.h>

/* A GPU's timer steps by up to 1 us, so two equal durations can differ by this. */
#define LEAST_SURE_GAP (2 * MICROSECOND)

struct lateness {
    uint64_t collectives; /* of those that another rank's file has too */
    uint64_t last;
    double held_up_us; /* from the last but one's arrival to this rank's */
};

static struct sample sample_of(const struct recording *recording, const struct operation *operation)
{
    const struct trace_operation *traced = &operation->as_traced;
    const struct communicator *communicator = &recording->communicators.at[operation->communicator];
    return (struct sample){.communicator = communicator->name,
                           .bytes = recording_size(recording, operation),
                           .nanoseconds = traced->ended - traced->started,
                           .ranks = communicator->size,
                           .kind = traced->kind,
                           .memory = traced->memory,
                           .varied = traced->flags & TRACE_VARIED,
                           .counts = true};
}

static void add_collective(sample_list *samples, const struct recording *recording,
                           const struct party *parties, uint32_t count)
{
    struct sample shared = sample_of(recording, parties[0].operation);
    for (uint32_t i = 1; i < count; i++)
        shared.bytes = greatest(shared.bytes, recording_size(recording, parties[i].operation));
    for (uint32_t i = 0; i < count; i++) {
        shared.nanoseconds = sample_of(recording, parties[i].operation).nanoseconds;
        shared.counts = i == 0;
        ARRAY_ADD(*samples, shared);
    }
}

static uint64_t arrival_of(const struct party *party)
{
    return party->operation->as_traced.started + party->file->shift;
}

static uint64_t duration_of(const struct party *party)
{
    return party->operation->as_traced.ended - party->operation->as_traced.started;
}

/* How long after `other` the later one surely arrived. Between two hosts' or two GPUs' clocks a gap
 * may be only the error of their offset. So there it counts as far as the other took longer, which
 * no offset changes. */
static uint64_t sure_gap(const struct party *later, const struct party *other)
{
    uint64_t gap = arrival_of(later) - arrival_of(other);
    if (later->operation->as_traced.memory == GYRE_HOST &&
        later->file->about.kernel == other->file->about.kernel)
        return gap;
    gap = least(gap, clock_until(duration_of(later), duration_of(other)));
    return gap > LEAST_SURE_GAP ? gap : 0;
}

static void add_arrivals(struct lateness *by_file, const struct recording *recording,
                         const struct party *parties, uint32_t count)
{
    const struct party *last = parties;
    for (const struct party *party = parties; party < parties + count; party++) {
        by_file[party->file - recording->files.at].collectives++;
        last = arrival_of(party) > arrival_of(last) ? party : last;
    }
    uint64_t gap = UINT64_MAX;
    for (const struct party *party = parties; party < parties + count; party++)
        gap = party == last ? gap : least(gap, sure_gap(last, party));
    struct lateness *late = &by_file[last->file - recording->files.at];
    late->last += gap > 0;
    late->held_up_us += (double)gap / 1000;
}

static uint64_t count_failures(const struct rank_file *file)
{
    uint64_t count = 0;
    for (uint32_t i = 0; i < file->operations.count; i++)
        count += file->operations.at[i].as_traced.status != GYRE_OK;
    return count;
}

static void write_ranks_json(FILE *out, const struct recording *recording,
                             const struct lateness *by_file)
{
    for (uint32_t i = 0; i < recording->files.count; i++) {
        const struct rank_file *file = &recording->files.at[i];
        struct json json = json_start(out);
        json_uint(&json, "rank", file->rank);
        json_text(&json, "host", file->about.hostname);
        json_uint(&json, "pid", file->about.pid);
        json_uint(&json, "operations", file->operations.count);
        json_uint(&json, "failed", count_failures(file));
        json_uint(&json, "collectives", by_file[i].collectives);
        json_uint(&json, "last", by_file[i].last);
        json_fixed(&json, "held_up_us", by_file[i].held_up_us, 3);
        json_finish(&json);
    }
}

static void write_ranks_table(FILE *out, const struct recording *recording,
                              const struct lateness *by_file)
{
    uint32_t worst = 0;
    (void)fprintf(out, "\n%4s %11s %7s %12s %6s %11s  %s\n", "rank", "operations", "failed",
                  "arrived last", "share", "held up ms", "process");
    for (uint32_t i = 0; i < recording->files.count; i++) {
        const struct rank_file *file = &recording->files.at[i];
        const struct lateness *lateness = &by_file[i];
        (void)fprintf(out, "%4u %11u %7" PRIu64 " %12" PRIu64 " %5.0f%% %11.3f  %s, pid %u\n",
                      file->rank, file->operations.count, count_failures(file), lateness->last,
                      100 * (double)lateness->last / (double)greatest(lateness->collectives, 1),
                      lateness->held_up_us / 1000,
                      escape(file->about.hostname, ESCAPE_TERMINAL).text, file->about.pid);
        worst = lateness->held_up_us > by_file[worst].held_up_us ? i : worst;
    }
    if (by_file[worst].last > 0)
        (void)fprintf(out,
                      "\nRank %u held the others up longest: it arrived last in %" PRIu64
                      " of %" PRIu64 " collectives.\n",
                      recording->files.at[worst].rank, by_file[worst].last,
                      by_file[worst].collectives);
}

static void write_incidents(FILE *out, const struct rank_file *file, bool as_json)
{
    for (uint32_t i = 0; i < file->incidents.count; i++) {
        const struct incident *incident = &file->incidents.at[i];
        double at_us = (double)(int64_t)(incident->time + file->shift) / 1000;
        if (as_json) {
            struct json json = json_start(out);
            json_uint(&json, "rank", file->rank);
            json_fixed(&json, "at_us", at_us, 3);
            json_text(&json, "incident", incident->text);
            json_finish(&json);
        } else {
            (void)fprintf(out, "Rank %u, at %.3f s: %s\n", file->rank, at_us / 1e6,
                          escape(incident->text, ESCAPE_TERMINAL).text);
        }
    }
}

void summary_write(FILE *out, const struct recording *recording, bool json)
{
    sample_list samples = {0};
    struct lateness *by_file = array_zeroed(recording->files.count, sizeof *by_file);
    for (uint32_t first = 0, end = 0; first < recording->collectives.count; first = end) {
        const struct party *parties = &recording->collectives.at[first];
        end = recording_collective_end(recording, first);
        if (parties->operation->as_traced.flags & TRACE_INTERNAL)
            continue;
        add_collective(&samples, recording, parties, end - first);
        if (end - first > 1)
            add_arrivals(by_file, recording, parties, end - first);
    }
    for (uint32_t i = 0; i < recording->files.count; i++) {
        for (uint32_t j = 0; j < recording->files.at[i].operations.count; j++) {
            const struct operation *operation = &recording->files.at[i].operations.at[j];
            if (operation->as_traced.status == GYRE_OK &&
                !trace_is_collective(operation->as_traced.kind))
                ARRAY_ADD(samples, sample_of(recording, operation));
        }
    }
    times_print(out, &samples, json);
    (json ? write_ranks_json : write_ranks_table)(out, recording, by_file);
    for (uint32_t i = 0; i < recording->files.count; i++)
        write_incidents(out, &recording->files.at[i], json);
    free(by_file);
}
