/* Rank 0's HTTP interface: POST /generate and GET /status, on the event loop's thread. */
#pragma once

#include "weights.h"

#include <event2/event.h>

/* Port 0 takes any, and the log says which. */
void http_open(struct event_base *loop, const char *host, uint16_t port,
               const struct config *config);
void http_close(void);
