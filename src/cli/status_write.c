/* The three forms of `gyre status`. */
#include "base/clock.h"
#include "base/dtype.h"
#include "base/util.h"
#include "cli/common/device.h"
#include "cli/common/escape.h"
#include "cli/common/json.h"
#include "cli/status.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const state_names[STATES] = {"meeting", "forming", "working", "failed",
                                                "closing"};

/* NOLINTBEGIN(bugprone-macro-parentheses): `comm` is declared here */
#define for_each_communicator(comm, answer)                                                        \
    for (const struct status_communicator *comm = (answer)->communicators;                         \
         comm < (answer)->communicators + (answer)->process.communicator_count; comm++)
/* NOLINTEND(bugprone-macro-parentheses) */

static size_t memory_count(const struct status_communicator *comm)
{
    return comm->has_gpu ? 2 : 1;
}

static size_t listed_messages(const struct status_communicator *comm)
{
    return least(comm->message_count, STATUS_MESSAGES);
}

/* All ranks that the communicator waits for, in anything. */
static struct rank_set all_awaited(const struct status_communicator *comm)
{
    struct rank_set ranks = comm->lagging;
    for (size_t i = 0; i < COUNT_OF(ranks.bits); i++)
        ranks.bits[i] |= comm->collectives[GYRE_HOST].awaited.bits[i] |
                         comm->collectives[GYRE_GPU].awaited.bits[i];
    for (size_t i = 0; i < listed_messages(comm); i++)
        rank_set_add(&ranks, comm->messages[i].peer);
    return ranks;
}

/* ---- Text ---- */

static void print_ranks(const struct rank_set *ranks)
{
    char text[MAX_RANKS * sizeof "4095, "];
    rank_set_format(ranks, 2, text, sizeof text);
    printf("%s", text);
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
        if (rank_set_count(&collective->awaited) > 0) {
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
               memory_name(memory), counters->operations, counters->errors, counters->bytes_in,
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
    for_each_communicator (comm, answer) {
        printf("\n\"%s\": ", escape(comm->name, ESCAPE_TERMINAL).text);
        if (comm->rank >= 0)
            printf("rank %d of %d, ", comm->rank, comm->size);
        printf("%s", state_names[comm->state]);
        if (comm->state == STATE_BOOTSTRAP) {
            printf(" the other ranks, which have not all come");
        } else if (comm->state == STATE_FAILED) {
            printf(" with %s: %s", gyre_status_name(comm->status),
                   escape(comm->cause, ESCAPE_TERMINAL).text);
        } else if (rank_set_count(&comm->lagging) > 0) {
            printf("; waiting for ");
            print_ranks(&comm->lagging);
        }
        printf("\n");
        print_waits(comm, process->now);
        print_history(comm, process->now);
    }
}

/* ---- JSON ---- */

static void write_awaited(struct json *json, const struct rank_set *ranks)
{
    json_open(json, "waiting_for", '[');
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        if (rank_set_has(ranks, rank))
            json_int(json, NULL, rank);
    }
    json_close(json, ']');
}

static void open_operation(struct json *json, const struct trace_operation *op)
{
    json_open(json, NULL, '{');
    json_text(json, "op", trace_kind_name(op->kind));
    json_text(json, "memory", memory_name(op->memory == GYRE_GPU));
    json_operation_arguments(json, op);
    json_text(json, "dtype", dtype_name(op->dtype));
    json_uint(json, "bytes_in", op->bytes_in);
    json_uint(json, "bytes_out", op->bytes_out);
    json_text(json, "path", trace_path_name(op->path));
    if (op->submitted) {
        json_uint(json, "submitted_ns", op->submitted);
        json_uint(json, "started_ns", op->started);
    }
}

static void write_operations(struct json *json, const struct status_communicator *comm)
{
    json_open(json, "pending", '[');
    for (size_t memory = 0; memory < memory_count(comm); memory++) {
        const struct status_collective *collective = &comm->collectives[memory];
        if (!collective->op.kind)
            continue;
        open_operation(json, &collective->op);
        write_awaited(json, &collective->awaited);
        json_bool(json, "all_entered", collective->all_entered);
        json_close(json, '}');
    }
    for (size_t i = 0; i < listed_messages(comm); i++) {
        open_operation(json, &comm->messages[i]);
        json_close(json, '}');
    }
    json_close(json, ']');
    json_uint(json, "pending_messages", comm->message_count);
    json_open(json, "recent", '[');
    for (size_t i = 0; i < comm->recent_count; i++) {
        const struct trace_operation *op = &comm->recent[i];
        open_operation(json, op);
        json_uint(json, "ended_ns", op->ended);
        json_text(json, "status", gyre_status_name(op->status));
        json_bool(json, "replayed", op->flags & TRACE_REPLAYED);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void write_counters(struct json *json, const char *memory, const gyre_counters *counters)
{
    json_open(json, memory, '{');
    json_uint(json, "operations", counters->operations);
    json_uint(json, "errors", counters->errors);
    json_uint(json, "bytes_in", counters->bytes_in);
    json_uint(json, "bytes_out", counters->bytes_out);
    json_uint(json, "nanoseconds", counters->nanoseconds);
    json_uint(json, "unrecorded", counters->unrecorded);
    json_open(json, "latency", '[');
    for (size_t i = 0; i < GYRE_LATENCY_BUCKETS; i++)
        json_uint(json, NULL, counters->latency[i]);
    json_close(json, ']');
    json_close(json, '}');
}

static void write_communicator(struct json *json, const struct status_communicator *comm)
{
    struct rank_set awaited = all_awaited(comm);
    json_open(json, NULL, '{');
    json_print(json, "token", "\"%016" PRIx64 "\"", comm->token);
    json_text(json, "name", comm->name);
    json_int(json, "rank", comm->rank);
    json_int(json, "size", comm->size);
    json_text(json, "state", state_names[comm->state]);
    if (comm->state == STATE_FAILED) {
        json_text(json, "status", gyre_status_name(comm->status));
        json_int(json, "culprit", comm->culprit);
        json_text(json, "cause", comm->cause);
    }
    write_awaited(json, &awaited);
    write_operations(json, comm);
    for (size_t memory = 0; memory < memory_count(comm); memory++)
        write_counters(json, memory_name(memory), &comm->counters[memory]);
    json_text(json, "trace", comm->trace);
    json_uint(json, "trace_dropped", comm->trace_dropped);
    json_close(json, '}');
}

void status_print_json(const struct answer *answer)
{
    struct json json = json_start(stdout);
    json_int(&json, "pid", answer->pid);
    json_text(&json, "host", answer->process.hostname);
    json_text(&json, "version", answer->process.library);
    json_text(&json, "loop", answer->process.loop);
    json_uint(&json, "now_ns", answer->process.now);
    json_open(&json, "communicators", '[');
    for (size_t i = 0; i < answer->process.communicator_count; i++)
        write_communicator(&json, &answer->communicators[i]);
    json_close(&json, ']');
    json_finish(&json);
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
        for_each_communicator (comm, answer) {
            for (size_t memory = 0; memory < memory_count(comm); memory++) {
                begin_sample(totals[i].name, answer, comm);
                printf(
                    ",memory=\"%s\"} %" PRIu64 "\n", memory_name(memory),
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
        printf(",memory=\"%s\",le=\"%s\"} %" PRIu64 "\n", memory_name(memory), bound, count);
    }
    begin_sample("latency_seconds_sum", answer, comm);
    printf(",memory=\"%s\"} %.9f\n", memory_name(memory), (double)counters->nanoseconds / SECOND);
    begin_sample("latency_seconds_count", answer, comm);
    printf(",memory=\"%s\"} %" PRIu64 "\n", memory_name(memory), count);
}

static void print_gauges(const struct answer *answer)
{
    begin_family("state", "gauge", "1 for the state that the communicator is in.");
    for_each_communicator (comm, answer) {
        for (int state = 0; state < STATES; state++) {
            begin_sample("state", answer, comm);
            printf(",state=\"%s\"} %d\n", state_names[state], comm->state == state);
        }
    }
    begin_family("collective_wait_seconds", "gauge", "The age of the pending host collective.");
    for_each_communicator (comm, answer) {
        const struct trace_operation *op = &comm->collectives[GYRE_HOST].op;
        begin_sample("collective_wait_seconds", answer, comm);
        printf("} %.6f\n",
               op->kind ? (double)clock_until(op->submitted, answer->process.now) / SECOND : 0);
    }
    begin_family("waiting_for", "gauge", "1 for each peer that this rank waits for.");
    for_each_communicator (comm, answer) {
        struct rank_set awaited = all_awaited(comm);
        for (int peer = 0; peer < comm->size; peer++) {
            if (!rank_set_has(&awaited, peer))
                continue;
            begin_sample("waiting_for", answer, comm);
            printf(",peer=\"%d\"} 1\n", peer);
        }
    }
}

static void print_peers(const struct answer *answer, const struct status_communicator *comm,
                        size_t memory)
{
    for (unsigned path = 0; path < TRACE_PATHS; path++) {
        if (comm->peers[memory][path] == 0)
            continue;
        begin_sample("peers", answer, comm);
        printf(",memory=\"%s\",path=\"%s\"} %" PRIu32 "\n", memory_name(memory),
               trace_path_name(path), comm->peers[memory][path]);
    }
}

void status_print_prometheus(const struct answer *answer)
{
    print_totals(answer);
    begin_family("latency_seconds", "histogram", "The time that operations took.");
    for_each_communicator (comm, answer) {
        for (size_t memory = 0; memory < memory_count(comm); memory++)
            print_histogram(answer, comm, memory);
    }
    print_gauges(answer);
    begin_family("peers", "gauge", "The ranks that this one reaches by each path.");
    for_each_communicator (comm, answer) {
        for (size_t memory = 0; memory < memory_count(comm); memory++)
            print_peers(answer, comm, memory);
    }
    begin_family("trace_dropped_total", "counter", "Operations missing from the rank's trace.");
    for_each_communicator (comm, answer) {
        begin_sample("trace_dropped_total", answer, comm);
        printf("} %" PRIu64 "\n", comm->trace_dropped);
    }
}
