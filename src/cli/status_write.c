/* The three forms of `gyre status`. */
#include "base/clock.h"
#include "base/dtype.h"
#include "base/util.h"
#include "cli/common/escape.h"
#include "cli/status.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const state_names[STATES] = {"meeting", "forming", "working", "failed",
                                                "closing"};
static const char *const memory_names[] = {[GYRE_HOST] = "host", [GYRE_GPU] = "gpu"};

static const struct status_communicator *end_of(const struct answer *answer)
{
    return answer->communicators + answer->process.communicator_count;
}

static size_t memory_count(const struct status_communicator *comm)
{
    return comm->has_gpu ? 2 : 1;
}

static size_t listed_messages(const struct status_communicator *comm)
{
    return least(comm->message_count, STATUS_MESSAGES);
}

static int count_ranks(const struct status_ranks *ranks)
{
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(ranks->bits); i++)
        count += __builtin_popcountll(ranks->bits[i]);
    return count;
}

/* All ranks that the communicator waits for, in anything. */
static struct status_ranks all_awaited(const struct status_communicator *comm)
{
    struct status_ranks ranks = comm->lagging;
    for (size_t i = 0; i < COUNT_OF(ranks.bits); i++)
        ranks.bits[i] |= comm->collectives[GYRE_HOST].awaited.bits[i] |
                         comm->collectives[GYRE_GPU].awaited.bits[i];
    for (size_t i = 0; i < listed_messages(comm); i++)
        status_add_rank(&ranks, comm->messages[i].peer);
    return ranks;
}

/* ---- Text ---- */

/* "rank 3" or "ranks 1, 4-7, 9". */
static void print_ranks(const struct status_ranks *ranks)
{
    const char *before = count_ranks(ranks) == 1 ? "rank " : "ranks ";
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        int first = rank;
        if (!status_has_rank(ranks, rank))
            continue;
        while (rank + 1 < MAX_RANKS && status_has_rank(ranks, rank + 1))
            rank++;
        printf("%s%d", before, first);
        if (rank > first)
            printf("-%d", rank);
        before = ", ";
    }
}

static void print_pending(const struct trace_operation *op, uint64_t now)
{
    printf("  pending  %s", status_describe(op).text);
    if (op->submitted)
        printf(", for %s", status_show_time(clock_until(op->submitted, now)).text);
}

static void print_waits(const struct status_communicator *comm, uint64_t now)
{
    for (size_t memory = 0; memory < memory_count(comm); memory++) {
        const struct status_collective *collective = &comm->collectives[memory];
        if (!collective->op.kind)
            continue;
        print_pending(&collective->op, now);
        printf("%s", collective->all_entered ? "; all ranks have entered it" : "");
        if (count_ranks(&collective->awaited) > 0) {
            printf("; waiting for ");
            print_ranks(&collective->awaited);
        }
        printf("\n");
    }
    for (size_t i = 0; i < listed_messages(comm); i++) {
        print_pending(&comm->messages[i], now);
        printf("\n");
    }
    if (comm->message_count > STATUS_MESSAGES)
        printf("  pending  %" PRIu64 " more messages\n", comm->message_count - STATUS_MESSAGES);
}

static void print_history(const struct status_communicator *comm, uint64_t now)
{
    for (size_t memory = 0; memory < memory_count(comm); memory++) {
        const gyre_counters *counters = &comm->counters[memory];
        uint64_t timed = counters->operations - counters->unrecorded;
        printf("  %-8s %" PRIu64 " operations, %" PRIu64 " errors, %" PRIu64 " bytes in, %" PRIu64
               " bytes out",
               memory_names[memory], counters->operations, counters->errors, counters->bytes_in,
               counters->bytes_out);
        if (timed > 0)
            printf(", %s each", status_show_time(counters->nanoseconds / timed).text);
        printf("\n");
    }
    if (comm->trace[0] || comm->trace_dropped)
        printf("  trace    %s, %" PRIu64 " operations dropped\n",
               comm->trace[0] ? escape(comm->trace, ESCAPE_TERMINAL).text : "given up",
               comm->trace_dropped);
    for (const struct trace_operation *op = comm->recent; op < comm->recent + comm->recent_count;
         op++)
        printf("  %-8s %9s ago: %s by %s, %s%s%s\n", op == comm->recent ? "recent" : "",
               status_show_time(clock_until(op->ended, now)).text, status_describe(op).text,
               trace_path_name(op->path), status_show_time(op->ended - op->started).text,
               op->status ? ", " : "", op->status ? gyre_status_name(op->status) : "");
}

void status_print_text(const struct answer *answer)
{
    const struct status_process *process = &answer->process;
    printf("Process %ld on %s, ", answer->pid, escape(process->hostname, ESCAPE_TERMINAL).text);
    printf("Gyre %s on ", escape(process->library, ESCAPE_TERMINAL).text);
    printf("%s%s\n", escape(process->loop, ESCAPE_TERMINAL).text,
           process->communicator_count ? "" : ", with no communicator");
    for (const struct status_communicator *comm = answer->communicators; comm < end_of(answer);
         comm++) {
        printf("\n\"%s\": ", escape(comm->name, ESCAPE_TERMINAL).text);
        if (comm->rank >= 0)
            printf("rank %d of %d, ", comm->rank, comm->size);
        printf("%s", state_names[comm->state]);
        if (comm->state == STATE_BOOTSTRAP) {
            printf(" the other ranks, which have not all come");
        } else if (comm->state == STATE_FAILED) {
            printf(" with %s: %s", gyre_status_name(comm->status),
                   escape(comm->cause, ESCAPE_TERMINAL).text);
        } else if (count_ranks(&comm->lagging) > 0) {
            printf("; waiting for ");
            print_ranks(&comm->lagging);
        }
        printf("\n");
        print_waits(comm, process->now);
        print_history(comm, process->now);
    }
}

/* ---- JSON ---- */

static void put_text(const char *name, const char *text)
{
    printf(", \"%s\": \"%s\"", name, escape(text, ESCAPE_JSON).text);
}

static void put_number(const char *name, uint64_t number)
{
    printf(", \"%s\": %" PRIu64, name, number);
}

static void put_ranks(const struct status_ranks *ranks)
{
    printf(", \"waiting_for\": [");
    for (int rank = 0, count = 0; rank < MAX_RANKS; rank++) {
        if (status_has_rank(ranks, rank))
            printf("%s%d", count++ ? ", " : "", rank);
    }
    printf("]");
}

static void open_operation(const struct trace_operation *op, bool is_first)
{
    printf("%s{\"op\": \"%s\"", is_first ? "" : ", ", trace_kind_name(op->kind));
    put_text("memory", memory_names[op->lane == GYRE_GPU]);
    if (trace_is_collective(op->kind))
        put_number("sequence", op->sequence);
    else
        printf(", \"peer\": %d, \"tag\": %u", op->peer, op->tag);
    if (trace_has_root(op->kind))
        printf(", \"root\": %d", op->peer);
    if (trace_reduces(op->kind))
        put_text("reduction", op_name(op->reduction));
    put_text("dtype", dtype_name(op->dtype));
    put_number("bytes_in", op->bytes_in);
    put_number("bytes_out", op->bytes_out);
    put_text("path", trace_path_name(op->path));
    if (op->submitted) {
        put_number("submitted_ns", op->submitted);
        put_number("started_ns", op->started);
    }
}

static void put_operations(const struct status_communicator *comm)
{
    size_t count = 0;
    printf(", \"pending\": [");
    for (size_t memory = 0; memory < memory_count(comm); memory++) {
        const struct status_collective *collective = &comm->collectives[memory];
        if (!collective->op.kind)
            continue;
        open_operation(&collective->op, count++ == 0);
        put_ranks(&collective->awaited);
        printf(", \"all_entered\": %s}", collective->all_entered ? "true" : "false");
    }
    for (size_t i = 0; i < listed_messages(comm); i++) {
        open_operation(&comm->messages[i], count++ == 0);
        printf("}");
    }
    printf("], \"pending_messages\": %" PRIu64 ", \"recent\": [", comm->message_count);
    for (size_t i = 0; i < comm->recent_count; i++) {
        const struct trace_operation *op = &comm->recent[i];
        open_operation(op, i == 0);
        put_number("ended_ns", op->ended);
        put_text("status", gyre_status_name(op->status));
        printf(", \"replayed\": %s}", op->flags & TRACE_REPLAYED ? "true" : "false");
    }
    printf("]");
}

static void put_counters(const char *memory, const gyre_counters *counters)
{
    printf(", \"%s\": {\"operations\": %" PRIu64, memory, counters->operations);
    put_number("errors", counters->errors);
    put_number("bytes_in", counters->bytes_in);
    put_number("bytes_out", counters->bytes_out);
    put_number("nanoseconds", counters->nanoseconds);
    put_number("unrecorded", counters->unrecorded);
    for (size_t i = 0; i < GYRE_LATENCY_BUCKETS; i++)
        printf("%s%" PRIu64, i ? ", " : ", \"latency\": [", counters->latency[i]);
    printf("]}");
}

void status_print_json(const struct answer *answer)
{
    printf("{\"pid\": %ld", answer->pid);
    put_text("host", answer->process.hostname);
    put_text("version", answer->process.library);
    put_text("loop", answer->process.loop);
    put_number("now_ns", answer->process.now);
    printf(", \"communicators\": [");
    for (const struct status_communicator *comm = answer->communicators; comm < end_of(answer);
         comm++) {
        struct status_ranks awaited = all_awaited(comm);
        printf("%s{\"token\": \"%016" PRIx64 "\"", comm == answer->communicators ? "" : ", ",
               comm->token);
        put_text("name", comm->name);
        printf(", \"rank\": %d, \"size\": %d", comm->rank, comm->size);
        put_text("state", state_names[comm->state]);
        if (comm->state == STATE_FAILED) {
            put_text("status", gyre_status_name(comm->status));
            printf(", \"culprit\": %d", comm->culprit);
            put_text("cause", comm->cause);
        }
        put_ranks(&awaited);
        put_operations(comm);
        for (size_t memory = 0; memory < memory_count(comm); memory++)
            put_counters(memory_names[memory], &comm->counters[memory]);
        put_text("trace", comm->trace);
        put_number("trace_dropped", comm->trace_dropped);
        printf("}");
    }
    printf("]}\n");
}

/* ---- Prometheus ---- */

static void begin_family(const char *name, const char *type, const char *help)
{
    printf("# HELP gyre_%s %s\n# TYPE gyre_%s %s\n", name, help, name, type);
}

/* Up to the labels' closing brace. Names need not be unique, so the token is a label too; before
 * there is one, the communicator's place in the list stands in. */
static void begin_sample(const char *name, const struct answer *answer,
                         const struct status_communicator *comm)
{
    struct escaped valid = escape(comm->name, ESCAPE_UTF8);
    printf("gyre_%s{communicator=\"", name);
    for (const char *at = valid.text; *at; at++) {
        if (*at == '"' || *at == '\\' || *at == '\n')
            putchar('\\');
        putchar(*at == '\n' ? 'n' : *at);
    }
    printf("\",token=\"%016" PRIx64 "\",rank=\"%d\"",
           comm->token ? comm->token : (uint64_t)(comm - answer->communicators), comm->rank);
}

static void print_totals(const struct answer *answer)
{
    static const struct {
        const char *name, *help;
        size_t offset;
    } totals[] = {
        {"operations_total", "Operations that have ended.", offsetof(gyre_counters, operations)},
        {"errors_total", "Operations that failed.", offsetof(gyre_counters, errors)},
        {"in_bytes_total", "Input of operations that succeeded.",
         offsetof(gyre_counters, bytes_in)},
        {"out_bytes_total", "Their output.", offsetof(gyre_counters, bytes_out)},
        {"unrecorded_total", "GPU operations that count only in gyre_operations_total.",
         offsetof(gyre_counters, unrecorded)}};
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        begin_family(totals[i].name, "counter", totals[i].help);
        for (const struct status_communicator *comm = answer->communicators; comm < end_of(answer);
             comm++) {
            for (size_t memory = 0; memory < memory_count(comm); memory++) {
                begin_sample(totals[i].name, answer, comm);
                printf(
                    ",memory=\"%s\"} %" PRIu64 "\n", memory_names[memory],
                    *(const uint64_t *)((const char *)&comm->counters[memory] + totals[i].offset));
            }
        }
    }
}

static void print_histogram(const struct answer *answer, const struct status_communicator *comm,
                            size_t memory)
{
    const gyre_counters *counters = &comm->counters[memory];
    uint64_t count = 0;
    for (size_t i = 0; i < GYRE_LATENCY_BUCKETS; i++) {
        char bound[32] = "+Inf";
        if (i + 1 < GYRE_LATENCY_BUCKETS)
            (void)snprintf(bound, sizeof bound, "%.6f", (double)(MICROSECOND << i) / SECOND);
        count += counters->latency[i];
        begin_sample("latency_seconds_bucket", answer, comm);
        printf(",memory=\"%s\",le=\"%s\"} %" PRIu64 "\n", memory_names[memory], bound, count);
    }
    begin_sample("latency_seconds_sum", answer, comm);
    printf(",memory=\"%s\"} %.9f\n", memory_names[memory], (double)counters->nanoseconds / SECOND);
    begin_sample("latency_seconds_count", answer, comm);
    printf(",memory=\"%s\"} %" PRIu64 "\n", memory_names[memory], count);
}

static void print_gauges(const struct answer *answer)
{
    begin_family("state", "gauge", "1 for the state that the communicator is in.");
    for (const struct status_communicator *comm = answer->communicators; comm < end_of(answer);
         comm++) {
        for (int state = 0; state < STATES; state++) {
            begin_sample("state", answer, comm);
            printf(",state=\"%s\"} %d\n", state_names[state], comm->state == state);
        }
    }
    begin_family("collective_wait_seconds", "gauge", "The age of the pending host collective.");
    for (const struct status_communicator *comm = answer->communicators; comm < end_of(answer);
         comm++) {
        const struct trace_operation *op = &comm->collectives[GYRE_HOST].op;
        begin_sample("collective_wait_seconds", answer, comm);
        printf("} %.6f\n",
               op->kind ? (double)clock_until(op->submitted, answer->process.now) / SECOND : 0);
    }
    begin_family("waiting_for", "gauge", "1 for each peer that this rank waits for.");
    for (const struct status_communicator *comm = answer->communicators; comm < end_of(answer);
         comm++) {
        struct status_ranks awaited = all_awaited(comm);
        for (int peer = 0; peer < comm->size; peer++) {
            if (!status_has_rank(&awaited, peer))
                continue;
            begin_sample("waiting_for", answer, comm);
            printf(",peer=\"%d\"} 1\n", peer);
        }
    }
}

void status_print_prometheus(const struct answer *answer)
{
    print_totals(answer);
    begin_family("latency_seconds", "histogram", "The time that operations took.");
    for (const struct status_communicator *comm = answer->communicators; comm < end_of(answer);
         comm++) {
        for (size_t memory = 0; memory < memory_count(comm); memory++)
            print_histogram(answer, comm, memory);
    }
    print_gauges(answer);
    begin_family("trace_dropped_total", "counter", "Operations missing from the rank's trace.");
    for (const struct status_communicator *comm = answer->communicators; comm < end_of(answer);
         comm++) {
        begin_sample("trace_dropped_total", answer, comm);
        printf("} %" PRIu64 "\n", comm->trace_dropped);
    }
}
