#include "cli/spawn.h"

#include "cli/common/say.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    KEY_BYTES = 32,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

static void set_text(const char *variable, const char *text)
{
    if (setenv(variable, text, 1) != 0)
        say_fatal("cannot set %s: %s", variable, error_describe(errno));
}

static void set_number(const char *variable, const char *prefix, int number)
{
    char text[32];
    (void)snprintf(text, sizeof text, "%s%d", prefix, number);
    set_text(variable, text);
}

/* For Gyre, and for torch.distributed. */
static void set_both(const char *ours, const char *torchs, int number)
{
    set_number(ours, "", number);
    set_number(torchs, "", number);
}

static void set_random_key(void)
{
    unsigned char key[KEY_BYTES];
    if (getrandom(key, sizeof key, 0) != sizeof key)
        say_fatal("cannot make a random key: %s", error_describe(errno));
    char text[2 * KEY_BYTES + 1];
    for (size_t i = 0; i < KEY_BYTES; i++)
        (void)snprintf(text + 2 * i, 3, "%02x", key[i]);
    set_text("GYRE_KEY", text);
}

/* While this socket is bound the kernel hands its port to nobody else. Since it does not listen,
 * rank 0 can still bind there, by name and with SO_REUSEADDR. */
static int reserve_port(in_addr_t host, const char *variable, const char *prefix)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(host)}};
    socklen_t length = sizeof address;
    int on = 1;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* The option comes after the bind, which then picks a port that no one shares. */
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &length) != 0)
        say_fatal("cannot reserve a port for %s: %s", variable, error_describe(errno));
    set_number(variable, prefix, ntohs(address.sin_port));
    return fd;
}

struct reserved_ports spawn_prepare(int ranks)
{
    set_both("GYRE_SIZE", "WORLD_SIZE", ranks);
    set_both("GYRE_LOCAL_SIZE", "LOCAL_WORLD_SIZE", ranks);
    set_random_key();
    set_text("MASTER_ADDR", "127.0.0.1");
    /* Under torchrun this would make rank 0 look for the store, and not start it. */
    unsetenv("TORCHELASTIC_USE_AGENT_STORE");
    /* PyTorch's store binds its port on every address. */
    return (struct reserved_ports){reserve_port(INADDR_LOOPBACK, "GYRE_ADDRESS", "127.0.0.1:"),
                                   reserve_port(INADDR_ANY, "MASTER_PORT", "")};
}

/* Returns only on failure, with errno set. */
static void become_rank(const struct launch *launch, int rank, const sigset_t *mask, pid_t launcher)
{
    /* A launcher that is killed cannot stop its ranks, so the kernel does. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher)
        _exit(EXIT_FAILURE);
    if (rank > 0) {
        int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
        if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0)
            return;
    }
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(launch->program, launch->arguments);
}

/* Returns 0 or an errno value, which the child sends down a pipe that a good exec closes. */
static int fork_and_exec(const struct launch *launch, int rank, const sigset_t *mask, pid_t *pid)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    pid_t launcher = getpid();
    pid_t child = fork();
    int code = child < 0 ? errno : 0;
    if (child == 0) {
        become_rank(launch, rank, mask, launcher);
        code = errno;
        _exit(write(ends[1], &code, sizeof code) > 0 ? EXIT_CANNOT_RUN : EXIT_FAILURE);
    }
    close(ends[1]);
    if (child > 0 && read(ends[0], &code, sizeof code) > 0)
        waitpid(child, NULL, 0);
    close(ends[0]);
    if (code == 0)
        *pid = child;
    return code;
}

static int explain_refusal(const struct launch *launch, int code)
{
    say("cannot run \"%s\": %s", launch->program, error_describe(code));
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int spawn_in_place(const struct launch *launch)
{
    execvp(launch->program, launch->arguments);
    return explain_refusal(launch, errno);
}

int spawn_rank(const struct launch *launch, int rank, const sigset_t *mask, pid_t *pid)
{
    set_both("GYRE_RANK", "RANK", rank);
    set_both("GYRE_LOCAL_RANK", "LOCAL_RANK", rank);
    if (launch->hosts)
        set_number("GYRE_HOSTID", "pretended-", rank * launch->hosts / launch->ranks);
    int code = fork_and_exec(launch, rank, mask, pid);
    return code == 0 ? 0 : explain_refusal(launch, code);
}
