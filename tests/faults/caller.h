/* Plain sockets on loopback, with which a test calls the listeners of its own job. */
#pragma once

#include "support/rank.h"

#include <stddef.h>

/* The port of the job's address. */
int caller_bootstrap_port(const struct rank *self);

/* Waits for a listener at the port, connects, and sends the bytes. */
int caller_open(int port, const void *data, size_t bytes);

/* Reads to the end, closes, and returns how much came. */
size_t caller_await_hangup(int fd, void *answer, size_t room);
