/* Names from a trace may hold any bytes. These make well-formed UTF-8 of them. */
#pragma once

#include "format/trace_format.h"

enum escape_style {
    ESCAPE_TERMINAL, /* one line that moves no cursor: controls and stray bytes become \xNN */
    ESCAPE_JSON,     /* for the inside of a string; stray bytes become U+FFFD */
    ESCAPE_UTF8      /* only that last change */
};

struct escaped {
    char text[6 * TRACE_CAUSE_BYTES];
};

/* Takes as much of `name` as any text in a trace of Gyre's can have. */
struct escaped escape(const char *name, enum escape_style style);
