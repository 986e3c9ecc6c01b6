/* Who owns the other end of a TCP connection over loopback, according to the kernel. Any thread. */
#pragma once

#include "base/error.h"

/* GYRE_ERR_DENIED for another user, GYRE_ERR_PEER_LOST if that end has closed, and any other
 * failure is this process's own. The other end must have been accepted. */
gyre_status socket_owner_check(int fd, struct error *error);
