/* Each rank sends 8 bytes to every other over loopback, and spins in recv for theirs. */
#include "bench/floor/signal.h"
#include "cli/common/say.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

/* One for each other rank, in any order. */
static int connections[SIGNAL_MOST_RANKS];

static int check(const char *function, long result)
{
    if (result < 0)
        say_fatal("%s failed: %s", function, error_describe(errno));
    return (int)result;
}

#define SYSTEM(function, ...) check(#function, function(__VA_ARGS__))

static int listen_on_loopback(struct sockaddr_in *address)
{
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof *address;
    int listener = SYSTEM(socket, AF_INET, SOCK_STREAM, 0);
    SYSTEM(bind, listener, (struct sockaddr *)address, length);
    SYSTEM(listen, listener, SIGNAL_MOST_RANKS);
    SYSTEM(getsockname, listener, (struct sockaddr *)address, &length);
    return listener;
}

static void connect_all(const struct rank *rank)
{
    struct sockaddr_in ours;
    struct sockaddr_in all[SIGNAL_MOST_RANKS];
    int listener = listen_on_loopback(&ours);
    require_ok(gyre_allgather(rank->comm, &ours, all, sizeof ours, GYRE_U8, NULL));
    for (int i = 0; i < rank->size - 1; i++) {
        if (i < rank->rank) {
            connections[i] = SYSTEM(socket, AF_INET, SOCK_STREAM, 0);
            SYSTEM(connect, connections[i], (struct sockaddr *)&all[i], sizeof all[i]);
        } else {
            connections[i] = SYSTEM(accept, listener, NULL, NULL);
        }
        SYSTEM(setsockopt, connections[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    close(listener);
}

static void close_all(const struct rank *rank)
{
    for (int i = 0; i < rank->size - 1; i++)
        close(connections[i]);
}

static void receive(int connection, char *word, size_t bytes)
{
    for (size_t have = 0; have < bytes;) {
        ssize_t more = recv(connection, word + have, bytes - have, MSG_DONTWAIT);
        if (more == 0)
            say_fatal("another rank closed its connection");
        if (more < 0 && errno == EAGAIN)
            signal_relax();
        else
            have += (size_t)check("recv", more);
    }
}

static void exchange(const struct rank *rank)
{
    char word[8] = "";
    for (int i = 0; i < rank->size - 1; i++)
        SYSTEM(send, connections[i], word, sizeof word, MSG_NOSIGNAL);
    for (int i = 0; i < rank->size - 1; i++)
        receive(connections[i], word, sizeof word);
}

const struct signal tcp_signal = {"tcp", connect_all, close_all, exchange, NULL};
