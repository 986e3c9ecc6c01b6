#include "support/spawn.h"

#include "base/util.h"
#include "support/job_memory.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static size_t count_words(const char *const *words)
{
    size_t count = 0;
    while (words && words[count])
        count++;
    return count;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_inherited(const struct job *job, const char *variable)
{
    /* BXFI_ would make the process a Criterion worker; the rest would change Gyre's settings. */
    static const char *const withheld[] = {"BXFI_", "GYRE_",  "NCCL_",      "OMPI_",
                                           "PMI_",  "SLURM_", "MASTER_",    "MPI_",
                                           "RANK=", "LOCAL_", "WORLD_SIZE="};
    for (size_t i = 0; i < count_words(job->environment); i++)
        if (strncmp(variable, job->environment[i], strcspn(variable, "=") + 1) == 0)
            return false;
    for (size_t i = 0; i < COUNT_OF(withheld); i++)
        if (starts_with(variable, withheld[i]))
            return starts_with(variable, "GYRE_LOG=") || starts_with(variable, "GYRE_RDMA=");
    return true;
}

static const char **make_environment(const struct job *job)
{
    size_t added = count_words(job->environment);
    size_t present = count_words((const char *const *)environ);
    const char **environment = calloc(added + present + 1, sizeof *environment);
    if (!environment)
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < added; i++)
        environment[count++] = job->environment[i];
    for (size_t i = 0; i < present; i++)
        if (is_inherited(job, environ[i]))
            environment[count++] = environ[i];
    return environment;
}

/* Runs after a fork of a process with threads, so it makes only system calls. */
static _Noreturn void become(const char **command, const char **environment, pid_t parent,
                             int job_memory_descriptor, int output)
{
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    (void)signal(SIGPIPE, SIG_DFL);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    fcntl(job_memory_descriptor, F_SETFD, 0);
    if (getppid() == parent)
        execvpe(command[0], (char *const *)command, (char *const *)environment);
    _exit(EXIT_NOT_FOUND);
}

pid_t spawn_process(const struct job *job, int first_rank, int job_memory_descriptor, int output)
{
    char program[PATH_MAX] = "";
    const char *command[64] = {0};
    size_t words = count_words(job->wrapper);
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0 ||
        words + 5 > COUNT_OF(command))
        return -1;

    char descriptor_text[16];
    char rank_text[16];
    (void)snprintf(descriptor_text, sizeof descriptor_text, "%d", job_memory_descriptor);
    (void)snprintf(rank_text, sizeof rank_text, "%d", first_rank);
    for (size_t i = 0; i < words; i++)
        command[i] = job->wrapper[i];
    command[words++] = program;
    command[words++] = JOB_PROCESS_FLAG;
    command[words++] = descriptor_text;
    command[words] = rank_text;

    const char **environment = make_environment(job);
    if (!environment)
        return -1;
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0)
        become(command, environment, parent, job_memory_descriptor, output);
    /* Both sides set the group, so that it exists whichever runs first. */
    if (pid > 0)
        setpgid(pid, pid);
    free(environment);
    return pid;
}
