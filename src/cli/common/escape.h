/* Names from a trace may hold any bytes. These make well-formed UTF-8 of them. Pure. */
#pragma once

#include "format/trace_format.h"

enum escape_style {
    ESCAPE_TERMINAL, /* one line that moves no cursor: controls and stray bytes become \xNN */
    ESCAPE_UTF8      /* stray bytes become U+FFFD */
};

struct escaped {
    char text[4 * TRACE_CAUSE_BYTES];
};

/* Takes as much of `name` as any text in a trace of Gyre's can have. */
struct escaped escape(const char *name, enum escape_style style);
