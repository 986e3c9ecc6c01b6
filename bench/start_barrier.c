/* Rank 0 listens on an abstract socket, which leaves no file behind. The others connect, and its
 * closing the connections releases them. */
#include "bench/start_barrier.h"

#include "base/clock.h"
#include "cli/common/say.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define TIMEOUT (60 * SECOND)

_Noreturn static void give_up(void)
{
    say_fatal("--mode create waited a minute for the ranks, which must all be on this host");
}

static void gather(int listener, const struct sockaddr_un *place, long others)
{
    int *connections = calloc(others + 1, sizeof *connections);
    if (!connections)
        say_fatal("out of memory");
    if (bind(listener, (const struct sockaddr *)place, sizeof *place) != 0 ||
        listen(listener, (int)others) != 0)
        say_fatal("cannot listen for the other ranks: %s", error_describe(errno));
    for (long i = 0; i < others; i++) {
        if (poll(&(struct pollfd){listener, POLLIN, 0}, 1, TIMEOUT / MILLISECOND) == 0)
            give_up();
        connections[i] = accept(listener, NULL, NULL);
        if (connections[i] < 0)
            say_fatal("cannot accept another rank: %s", error_describe(errno));
    }
    for (long i = 0; i < others; i++)
        close(connections[i]);
    free(connections);
}

static void wait_for_rank_zero(int connection, const struct sockaddr_un *place)
{
    uint64_t deadline = clock_now() + TIMEOUT;
    while (connect(connection, (const struct sockaddr *)place, sizeof *place) != 0) {
        if (clock_now() > deadline)
            give_up();
        usleep(1000);
    }
    char nothing = 0;
    while (read(connection, &nothing, 1) < 0 && errno == EINTR) {
    }
}

void start_barrier(const char *address, long rank, long size)
{
    if (!address || rank < 0 || size < 1)
        say_misuse("--mode create needs -n, or ranks that gyre run started");
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    (void)snprintf(place.sun_path + 1, sizeof place.sun_path - 1, "gyre-bench-%s", address);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        say_fatal("cannot make a socket: %s", error_describe(errno));
    if (rank == 0)
        gather(fd, &place, size - 1);
    else
        wait_for_rank_zero(fd, &place);
    close(fd);
}
