#include "support/job.h"

#include "support/job_memory.h"
#include "support/port.h"
#include "support/process.h"
#include "support/spawn.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DEFAULT_TIMEOUT_MS = 120000,
    MOST_PROCESSES_UNDER_TSAN = 5,
    /* After one process fails, the others get this long to give their side of it. */
    LAST_WORDS_MS = 100
};

struct process {
    pid_t pid; /* 0 once reaped */
    int first_rank;
    int output;
};

struct run {
    const struct job *job;
    struct job_report *report;
    struct job_memory *job_memory;
    int job_memory_descriptor;
    int port_holder;
    int count;
    struct process processes[JOB_MAX_RANKS];
};

__attribute__((format(printf, 2, 3))) static void note(struct run *run, const char *format, ...)
{
    size_t used = strlen(run->report->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(run->report->text + used, sizeof run->report->text - used, format, arguments);
    va_end(arguments);
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static void describe_ranks(const struct job *job, struct job_memory *job_memory)
{
    int host_count = 0;
    for (int rank = 0; rank < job->size; rank++) {
        char hostid[16] = "";
        if (job->hosts) {
            int first = (int)(strchr(job->hosts, job->hosts[rank]) - job->hosts);
            job_memory->host_of_rank[rank] =
                first == rank ? host_count++ : job_memory->host_of_rank[first];
            (void)snprintf(hostid, sizeof hostid, "hostid=%c", job->hosts[rank]);
        }
        char *settings = job_memory->ranks[rank].settings;
        const size_t room = sizeof job_memory->ranks[rank].settings;
        int length = snprintf(settings, room, "%s %s %s", or_empty(job->settings), hostid,
                              or_empty(job->rank_settings[rank]));
        cr_assert_lt((size_t)length, room, "the settings are too long");
    }
}

static void open_job_memory(struct run *run)
{
    const struct job *job = run->job;
    run->job_memory_descriptor = memfd_create("job memory", MFD_CLOEXEC);
    cr_assert_eq(ftruncate(run->job_memory_descriptor, sizeof(struct job_memory)), 0);
    struct job_memory *job_memory = run->job_memory = job_memory_map(run->job_memory_descriptor);
    cr_assert_not_null(job_memory);

    job_memory->function = (uintptr_t)job->function - (uintptr_t)job_memory_map;
    job_memory->size = job->size;
    job_memory->threads = job->threads ? job->threads : 1;
    job_memory->variant = job->variant;
    job_memory->manual_init = job->manual_init;
    job_memory->by_id = job->by_id;
    cr_assert_eq(job->size % job_memory->threads, 0, "the ranks do not fill whole processes");
    cr_assert_leq(job->argument_bytes, sizeof job_memory->argument);
    if (job->argument)
        memcpy(job_memory->argument, job->argument, job->argument_bytes);
    describe_ranks(job, job_memory);
}

static void reserve_address(struct run *run)
{
    struct job_memory *job_memory = run->job_memory;
    const char *host = run->job->host ? run->job->host : "127.0.0.1";
    const char *loopback = host[0] == '[' ? "::1" : "127.0.0.1";
    int port = 0;
    run->port_holder = port_reserve(loopback, &port);
    cr_assert_geq(run->port_holder, 0, "cannot reserve a port on %s", loopback);
    (void)snprintf(job_memory->address, sizeof job_memory->address, "%s:%d", host, port);
    (void)snprintf(job_memory->loopback, sizeof job_memory->loopback, "%s", loopback);
}

static void start_processes(struct run *run)
{
    for (int rank = 0; rank < run->job->size; rank += run->job_memory->threads) {
        int output = memfd_create("rank output", MFD_CLOEXEC);
        cr_assert_eq(fcntl(output, F_SETFL, O_APPEND), 0);
        pid_t pid = spawn_process(run->job, rank, run->job_memory_descriptor, output);
        cr_assert_gt(pid, 0, "cannot start rank %d", rank);
        run->processes[run->count++] = (struct process){pid, rank, output};
    }
}

static bool has_ended(const struct process *process)
{
    siginfo_t info = {0};
    waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT);
    return info.si_pid != 0;
}

/* Ends the process and whatever it started. Until it is reaped, its id names no other group. */
static int reap(struct run *run, struct process *process)
{
    int status = 0;
    kill(-process->pid, SIGKILL);
    waitpid(process->pid, &status, 0);
    process->pid = 0;
    for (int i = 0; i < run->job_memory->threads; i++)
        run->job_memory->ranks[process->first_rank + i].exited = true;
    job_memory_announce(run->job_memory);
    return status;
}

static enum job_outcome judge_exit(struct run *run, int rank, int status)
{
    if (WIFSIGNALED(status)) {
        if (WTERMSIG(status) == SIGKILL && run->job_memory->ranks[rank].killed)
            return JOB_PASSED;
        note(run, "the process of rank %d died of signal %d\n", rank, WTERMSIG(status));
        return JOB_FAILED;
    }
    if (WEXITSTATUS(status) == EXIT_SUCCESS)
        return JOB_PASSED;
    if (WEXITSTATUS(status) == EXIT_SKIPPED)
        return JOB_SKIPPED;
    note(run, "the process of rank %d exited with status %d\n", rank, WEXITSTATUS(status));
    if (WEXITSTATUS(status) == EXIT_NOT_FOUND && run->job->wrapper)
        note(run, "is %s installed?\n", run->job->wrapper[0]);
    return JOB_FAILED;
}

static enum job_outcome supervise(struct run *run)
{
    unsigned timeout_ms = run->job->timeout_ms ? run->job->timeout_ms : DEFAULT_TIMEOUT_MS;
    uint64_t deadline = process_now_ms() + timeout_ms;
    for (int running = run->count; running > 0; process_sleep_ms(1)) {
        for (struct process *each = run->processes; each < run->processes + run->count; each++) {
            if (each->pid == 0 || !has_ended(each))
                continue;
            enum job_outcome outcome = judge_exit(run, each->first_rank, reap(run, each));
            if (outcome != JOB_PASSED)
                return outcome;
            running--;
        }
        if (running > 0 && process_now_ms() > deadline) {
            note(run, "the watchdog ended the job after %u ms\n", timeout_ms);
            return JOB_FAILED;
        }
    }
    return JOB_PASSED;
}

static void end_process(struct run *run, struct process *process)
{
    bool running = process->pid != 0 && !has_ended(process);
    if (process->pid != 0)
        reap(run, process);

    /* UBSan carries on after a report, and a killed process has no exit status to show one. */
    char *output = process_read_file(process->output);
    if (strstr(output, "Sanitizer:") || strstr(output, "runtime error:"))
        run->report->outcome = JOB_FAILED;
    if (running || output[0] != '\0')
        note(run, "--- rank %d%s [%s]\n%.8000s", process->first_rank,
             running ? ", still running" : "", run->job_memory->ranks[process->first_rank].settings,
             output);
    free(output);
    close(process->output);
}

void job_try(const struct job *job, struct job_report *report)
{
    cr_assert(job->size >= 1 && job->size <= JOB_MAX_RANKS);
    cr_assert(!job->hosts || (strlen(job->hosts) == (size_t)job->size && !job->by_id));
    struct run run = {.job = job, .report = report};
    report->text[0] = '\0';
    open_job_memory(&run);
    reserve_address(&run);
    start_processes(&run);

    report->outcome = supervise(&run);
    if (report->outcome == JOB_FAILED)
        process_sleep_ms(LAST_WORDS_MS);
    for (int i = 0; i < run.count; i++)
        end_process(&run, &run.processes[i]);

    close(run.port_holder);
    munmap(run.job_memory, sizeof *run.job_memory);
    close(run.job_memory_descriptor);
}

void job_run(const struct job *job)
{
    struct job_report report;
    job_try(job, &report);
    const char *mark = strstr(report.text, SKIP_MARK);
    if (report.outcome == JOB_SKIPPED)
        cr_skip_test("%s", mark ? mark + strlen(SKIP_MARK) : report.text);
    cr_assert_eq(report.outcome, JOB_PASSED, "a job of %d ranks (variant %d) failed:\n%s",
                 job->size, job->variant, report.text);
}

void job_skip_crowd_under_tsan(const struct job *job)
{
    if (UNDER_TSAN && job->size > MOST_PROCESSES_UNDER_TSAN * (job->threads ? job->threads : 1))
        cr_skip_test("ThreadSanitizer is left to the smaller jobs");
}
