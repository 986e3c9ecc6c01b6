#include "cli/common/say.h"

#include "base/utf8.h"

#include <stdio.h>

static const char *speaker = "gyre";

void say_as(const char *command)
{
    speaker = command;
}

/* One write a line, so that the lines of different ranks do not mix. */
void say(const char *format, ...)
{
    char text[2 * ERROR_TEXT_BYTES], line[sizeof text];
    FORMAT_INTO(text, format);
    utf8_make_line(line, sizeof line, text); /* it may quote a file */
    (void)fprintf(stderr, "%s: %s\n", speaker, line);
}

void say_exit(int status)
{
    if (status == EXIT_USAGE)
        (void)fprintf(stderr, "See '%s --help'.\n", speaker);
    _Exit(status);
}
