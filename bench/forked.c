#include "forked.h"

#include "gyre.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void require(bool condition, const char *what)
{
    if (condition)
        return;
    (void)fprintf(stderr, "%s: %s failed. %s\n", program_invocation_short_name, what,
                  gyre_last_error());
    _exit(EXIT_FAILURE);
}

long number_argument(int argc, char **argv, int index, long fallback)
{
    char *end = NULL;
    long value = index < argc ? strtol(argv[index], &end, 10) : fallback;
    return end && (*end || end == argv[index]) ? -1 : value;
}

void *map_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mapping shared memory");
    return memory;
}

void run_forked(int size, int victim, void (*run)(void *job, int rank), void *job)
{
    pid_t doomed = 0;
    (void)fflush(stdout);
    for (int rank = 0; rank < size; rank++) {
        pid_t pid = fork();
        require(pid >= 0, "fork");
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            run(job, rank);
            _exit(EXIT_SUCCESS);
        }
        doomed = rank == victim ? pid : doomed;
    }
    int status = 0;
    for (pid_t pid; (pid = wait(&status)) > 0;)
        require(pid == doomed ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0,
                "a rank");
}
