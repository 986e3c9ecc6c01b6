/* Messages to the person at the terminal, on stderr. Any thread may use them. */
#pragma once

#include "base/error.h"

#include <stdlib.h>

enum {
    EXIT_USAGE = 2
};

/* Names the command for later messages: "gyre bench". Keeps the pointer. */
void say_as(const char *command);

void say(const char *format, ...) PRINTF_LIKE(1, 2);

/* These end the process at once: other ranks, threads or kernels may be waiting for this one, and
 * its death is what releases them. */
_Noreturn void say_exit(int status);
#define say_fatal(...) (say(__VA_ARGS__), say_exit(EXIT_FAILURE))
#define say_misuse(...) (say(__VA_ARGS__), say_exit(EXIT_USAGE))

/* For the result of a call to libgyre. It is inline, as not all users of this module link that. */
static inline void require_ok(gyre_status status)
{
    if (status != GYRE_OK)
        say_fatal("%s (%s)", gyre_last_error(), gyre_status_name(status));
}
