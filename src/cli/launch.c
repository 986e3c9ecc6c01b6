/* The ranks stay in the launcher's process group, so that the terminal treats the job as one
 * program: rank 0 can read from it, and Ctrl-C and Ctrl-Z reach everyone. */
#include "cli/launch.h"

#include "base/util.h"
#include "cli/common/array.h"
#include "cli/common/say.h"
#include "cli/orphans.h"
#include "cli/spawn.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct job {
    const struct launch *launch;
    sigset_t signals; /* blocked, and taken with sigtimedwait */
    sigset_t mask;    /* the one before that, for the ranks */
    pid_t *ranks;     /* 0 for a rank that is not running */
    int *restarts;    /* of each rank so far */
    int running;
    int status; /* of the first rank to fail */
    bool stopping;
    bool ending; /* a rank has finished, or the job was told to: a new one would find nobody */
    uint64_t kill_at;
};

static void signal_ranks(const struct job *job, int number)
{
    for (int rank = 0; rank < job->launch->ranks; rank++)
        if (job->ranks[rank] > 0)
            kill(job->ranks[rank], number);
}

static void stop_ranks(struct job *job)
{
    job->stopping = true;
    job->kill_at = clock_after(clock_now(), job->launch->grace);
    signal_ranks(job, SIGTERM);
}

static void report_failure(int rank, int how, const char *sequel)
{
    if (WIFSIGNALED(how))
        say("rank %d was ended by signal %d (%s)%s", rank, WTERMSIG(how), strsignal(WTERMSIG(how)),
            sequel);
    else
        say("rank %d exited with status %d%s", rank, WEXITSTATUS(how), sequel);
}

/* Returns whether the rank runs again. */
static bool restart(struct job *job, int rank, int how)
{
    if (job->ending || job->restarts[rank] == job->launch->restarts)
        return false;
    job->restarts[rank]++;
    report_failure(rank, how, "; starting it again");
    bool started = spawn_rank(job->launch, rank, &job->mask, &job->ranks[rank]) == 0;
    job->running += started;
    return started;
}

static void on_rank_ended(struct job *job, int rank, int how)
{
    job->ranks[rank] = 0;
    job->running--;
    int status = WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
    job->ending |= status == 0;
    if (status == 0 || job->stopping || restart(job, rank, how))
        return;
    if (job->status == 0)
        job->status = status;

    bool stop = !job->launch->keep_going && job->running > 0;
    report_failure(rank, how, stop ? "; stopping the others" : "");
    if (stop)
        stop_ranks(job);
}

/* Collects `child`, or any child for -1. Returns whether one had ended. */
static bool collect(struct job *job, pid_t child)
{
    int how = 0;
    child = waitpid(child, &how, WNOHANG);
    if (child <= 0)
        return false;
    for (int rank = 0; rank < job->launch->ranks; rank++)
        if (job->ranks[rank] == child)
            on_rank_ended(job, rank, how);
    return true;
}

static void on_signal(struct job *job, const siginfo_t *info)
{
    if (info->si_signo == SIGCHLD) {
        /* Pending signals merge, and the one that is kept names the first child to end: the cause,
         * where the others ended because they lost a peer. */
        if (info->si_pid > 0)
            collect(job, info->si_pid);
        while (collect(job, -1)) {
        }
        return;
    }
    job->ending |= info->si_signo != SIGUSR1 && info->si_signo != SIGUSR2;
    bool from_keyboard =
        info->si_code == SI_KERNEL && (info->si_signo == SIGINT || info->si_signo == SIGQUIT);
    if (!from_keyboard)
        signal_ranks(job, info->si_signo);
}

static void supervise(struct job *job)
{
    while (job->running > 0) {
        uint64_t left = clock_until(clock_now(), job->kill_at);
        if (left == 0) {
            signal_ranks(job, SIGKILL);
            job->kill_at = NEVER;
            continue;
        }
        siginfo_t info;
        struct timespec timeout = clock_timespec(left);
        if (sigtimedwait(&job->signals, &info, left == NEVER ? NULL : &timeout) > 0)
            on_signal(job, &info);
    }
}

static void block_signals(sigset_t *signals, sigset_t *before)
{
    static const int taken[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigemptyset(signals);
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        sigaddset(signals, taken[i]);
    /* If our parent left SIGCHLD ignored, the kernel would discard the ranks' statuses. */
    (void)signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, signals, before);
}

char *launch_own_program(void)
{
    static char program[PATH_MAX];
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        say_fatal("cannot find this program through /proc/self/exe: %s", error_describe(errno));
    return program;
}

struct device_survey launch_survey_gpus(void)
{
    struct device_survey survey = {0};
    int ends[2];
    pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0)
        say_fatal("cannot start a process: %s", error_describe(errno));
    if (child == 0) {
        survey = device_survey();
        _exit(write(ends[1], &survey, sizeof survey) == sizeof survey ? 0 : 1);
    }
    close(ends[1]);
    if (read(ends[0], &survey, sizeof survey) != sizeof survey)
        survey = (struct device_survey){.why_not = "the CUDA driver failed to start"};
    close(ends[0]);
    waitpid(child, NULL, 0);
    return survey;
}

int launch_job(const struct launch *launch)
{
    struct job job = {.launch = launch, .kill_at = NEVER};
    job.ranks = array_zeroed(launch->ranks, sizeof *job.ranks);
    job.restarts = array_zeroed(launch->ranks, sizeof *job.restarts);

    struct reserved_ports ports = spawn_prepare(launch->ranks);
    block_signals(&job.signals, &job.mask);
    orphans_adopt();

    for (int rank = 0; rank < launch->ranks && job.status == 0; rank++) {
        job.status = spawn_rank(launch, rank, &job.mask, &job.ranks[rank]);
        job.running += job.status == 0;
    }
    if (job.status != 0)
        stop_ranks(&job);
    supervise(&job);

    orphans_end(launch->grace);
    close(ports.torch_store);
    close(ports.bootstrap);
    free(job.restarts);
    free(job.ranks);
    return job.status;
}
