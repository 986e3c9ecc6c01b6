#include "faults/caller.h"

#include "support/check.h"
#include "support/process.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int caller_bootstrap_port(const struct rank *self)
{
    return (int)strtol(strrchr(self->address, ':') + 1, NULL, 10);
}

int caller_open(int port, const void *data, size_t bytes)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    for (;; process_sleep_ms(1)) {
        int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        CHECK(fd >= 0);
        if (connect(fd, (const struct sockaddr *)&address, sizeof address) == 0) {
            CHECK_EQUAL(send(fd, data, bytes, MSG_NOSIGNAL), bytes);
            return fd;
        }
        CHECK_EQUAL(errno, ECONNREFUSED);
        close(fd);
    }
}

size_t caller_await_hangup(int fd, void *answer, size_t room)
{
    size_t total = 0;
    for (ssize_t got; (got = read(fd, (char *)answer + total, room - total)) > 0;)
        total += (size_t)got;
    CHECK_THAT(total < room, "the answer is too long");
    close(fd);
    return total;
}
