/* Passing a few numbers and descriptors in one message on a Unix socket. Any thread; nothing here
 * blocks. */
#pragma once

#include <stdint.h>

enum {
    FD_MESSAGE_FDS = 3
};

struct fd_message {
    uint64_t words[3];
    int fds[FD_MESSAGE_FDS]; /* the unused ones come last, and are -1 */
};

/* Both return 0 or an errno. The sender keeps its descriptors, and the receiver owns new ones. */
int fd_message_send(int socket, const struct fd_message *fd_message);
int fd_message_receive(int socket, struct fd_message *fd_message);
