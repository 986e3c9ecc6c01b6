/* gyre status: finding a process's socket, and reading its answer. */
#include "cli/status.h"

#include "cli/command.h"
#include "cli/common/array.h"
#include "cli/common/flag.h"
#include "cli/common/say.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char help[] =
    "Usage: gyre status PID [--json | --prometheus]\n"
    "\n"
    "Asks a running process of the same user what each of its communicators is doing, and which\n"
    "ranks it waits for. The progress thread answers, so the application's threads may be stuck.\n"
    "\n"
    "  --json        one object\n"
    "  --prometheus  the counters and waits, in Prometheus's text format\n"
    "  -h, --help    print this help\n";

enum {
    TIMEOUT_SECONDS = 5,
    MOST_COMMUNICATORS = 1 << 16
};

/* The id by which the process knows itself, which differs in a container. */
static long own_pid_of(const char *folder, long pid)
{
    char line[512];
    FILE *file = fopen(phrase_of("%s/status", folder).text, "re");
    while (file && fgets(line, sizeof line, file)) {
        const char *last = strrchr(line, '\t');
        if (last && strncmp(line, "NSpid:", strlen("NSpid:")) == 0)
            pid = strtol(last, NULL, 10);
    }
    if (file)
        (void)fclose(file);
    return pid;
}

static _Noreturn void fail_to_hear(long pid)
{
    say_fatal("process %ld did not answer in %d s; it is stopped, or a callback holds its progress "
              "thread",
              pid, TIMEOUT_SECONDS);
}

static int call(long pid)
{
    struct phrase folder = phrase_of("/proc/%ld", pid);
    struct sockaddr_un address;
    struct ucred owner;
    if (kill((pid_t)pid, 0) < 0 && errno == ESRCH)
        say_fatal("there is no process %ld", pid);
    /* A process may hide its namespace, which is then most likely ours. */
    bool is_shown = access(phrase_of("%s/ns/pid", folder.text).text, F_OK) == 0;
    socklen_t length = status_address(is_shown ? folder.text : "/proc/self",
                                      own_pid_of(folder.text, pid), &address);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0)
        say_fatal("cannot make a socket: %s", error_describe(errno));
    if (connect(fd, (struct sockaddr *)&address, length) < 0) {
        if (errno == EAGAIN)
            fail_to_hear(pid);
        say_fatal("process %ld has not called gyre_init, or has a network namespace of its own; "
                  "for one in a container, run this there",
                  pid);
    }
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){sizeof owner}) < 0 ||
        owner.uid != geteuid())
        say_fatal("process %ld belongs to another user, and answers only that one", pid);
    return fd;
}

static void receive(int fd, long pid, void *to, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = TEMP_FAILURE_RETRY(recv(fd, (char *)to + done, bytes - done, 0));
        if (got < 0 && errno == EAGAIN)
            fail_to_hear(pid);
        if (got <= 0)
            say_fatal("process %ld hung up before it had answered", pid);
        done += (size_t)got;
    }
}

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

static bool check(struct status_communicator *comm)
{
    TERMINATE(comm->name);
    TERMINATE(comm->cause);
    TERMINATE(comm->trace);
    return comm->state < STATES && comm->size <= MAX_RANKS && comm->recent_count <= STATUS_RECENT;
}

static struct answer ask(long pid)
{
    struct answer answer = {.pid = pid};
    struct status_process *process = &answer.process;
    int fd = call(pid);
    receive(fd, pid, process, sizeof *process);
    TERMINATE(process->library);
    TERMINATE(process->loop);
    TERMINATE(process->hostname);
    if (process->version != STATUS_VERSION ||
        process->communicator_bytes != sizeof *answer.communicators ||
        process->communicator_count > MOST_COMMUNICATORS)
        say_fatal("process %ld has another version of Gyre; use the `gyre` that came with it", pid);
    answer.communicators = array_zeroed(process->communicator_count, sizeof *answer.communicators);
    for (uint32_t i = 0; i < process->communicator_count; i++) {
        receive(fd, pid, &answer.communicators[i], sizeof *answer.communicators);
        if (!check(&answer.communicators[i]))
            say_fatal("process %ld gave an unreadable answer", pid);
    }
    close(fd);
    return answer;
}

int command_status(int argc, char **argv)
{
    static const struct option flags[] = {{"json", no_argument, NULL, 'J'},
                                          {"prometheus", no_argument, NULL, 'P'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    say_as("gyre status");
    int format = 0;
    for (int flag; (flag = flag_next(argc, argv, ":h", flags, help)) != -1; format = flag) {
        if (format && format != flag)
            say_misuse("give --json or --prometheus, not both");
    }
    if (optind >= argc)
        say_misuse("name a process by its id");
    flag_end(argv[optind + 1]);

    char *end = NULL;
    long pid = strtol(argv[optind], &end, 10);
    if (*end || pid < 1 || pid > INT_MAX)
        say_misuse("\"%s\" is not a process id", argv[optind]);
    struct answer answer = ask(pid);
    if (format == 'J')
        status_print_json(&answer);
    else if (format == 'P')
        status_print_prometheus(&answer);
    else
        status_print_text(&answer);
    free(answer.communicators);
    if (fflush(stdout) != 0 || ferror(stdout))
        say_fatal("cannot write the status");
    return EXIT_SUCCESS;
}
