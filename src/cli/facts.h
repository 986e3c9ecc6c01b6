/* Writes a survey's facts for people, or as JSON with one object a line. Main thread. */
#pragma once

#include "gyre.h"

#include <stdio.h>

/* Whose facts these are. */
struct subject {
    int rank;           /* or -1 outside a job */
    int peer;           /* or -1 for the facts of a machine */
    gyre_memory memory; /* of a path */
};

void facts_write_text(FILE *out, const gyre_fact *fact);
void facts_write_json(FILE *out, const gyre_fact *fact, struct subject subject);

/* Text that grows in memory. `bytes` and `length` are good after fflush or text_close, and the
 * caller frees `bytes`. It must not move while it is open. */
struct text {
    FILE *file;
    char *bytes;
    size_t length;
};

void text_open(struct text *text);
void text_close(struct text *text);
