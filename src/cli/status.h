/* Prints a process's answer to `gyre status`. Main thread. */
#pragma once

#include "format/status_format.h"

/* Checked: its texts end, and its numbers are within their arrays. */
struct answer {
    long pid;
    struct status_process process;
    struct status_communicator *communicators;
};

void status_print_text(const struct answer *answer);
void status_print_json(const struct answer *answer);
void status_print_prometheus(const struct answer *answer);
