#include "net/shm/fd_message.h"

#include "base/descriptor.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(FD_MESSAGE_FDS * sizeof(int))];
};

int fd_message_send(int socket, const struct fd_message *fd_message)
{
    size_t count = 0;
    while (count < FD_MESSAGE_FDS && fd_message->fds[count] >= 0)
        count++;
    union rights rights = {.space = {0}};
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    rights.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    memcpy(rights.space + CMSG_LEN(0), fd_message->fds, count * sizeof(int));

    struct iovec words = {(void *)fd_message->words, sizeof fd_message->words};
    struct msghdr message = {.msg_iov = &words,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_SPACE(count * sizeof(int))};
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}

int fd_message_receive(int socket, struct fd_message *fd_message)
{
    struct fd_message got = {.fds = {-1, -1, -1}};
    union rights rights = {.space = {0}};
    struct iovec words = {got.words, sizeof got.words};
    struct msghdr message = {.msg_iov = &words,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen =
                                 CMSG_LEN(sizeof got.fds)}; /* padding holds one more */

    descriptor_lock();
    ssize_t bytes = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int code = bytes < 0 ? errno : 0;
    if (bytes >= 0 && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(got.fds, rights.space + CMSG_LEN(0), rights.header.cmsg_len - CMSG_LEN(0));
    for (size_t i = 0; i < FD_MESSAGE_FDS; i++) {
        if (got.fds[i] >= 0 && (got.fds[i] = descriptor_adopt(got.fds[i])) < 0)
            code = ENOMEM;
    }
    descriptor_unlock(0);

    if (code == 0 && (message.msg_flags & MSG_CTRUNC))
        code = got.fds[FD_MESSAGE_FDS - 1] < 0 ? EMFILE : EPROTO; /* no room here, or too many */
    if (code == 0 && bytes != sizeof got.words)
        code = bytes == 0 ? ECONNRESET : EPROTO;
    if (code == 0)
        *fd_message = got;
    for (size_t i = 0; code != 0 && i < FD_MESSAGE_FDS; i++)
        descriptor_close(&got.fds[i]);
    return code;
}
