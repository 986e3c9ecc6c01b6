#include "cli/common/say.h"

#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static const char *speaker = "gyre";

void say_as(const char *command)
{
    speaker = command;
}

/* One write a line, so that the lines of different ranks do not mix. */
PRINTF_LIKE(1, 0) static void say_line(const char *format, va_list arguments)
{
    char text[2 * ERROR_TEXT_BYTES], line[sizeof text];
    (void)vsnprintf(text, sizeof text, format, arguments);
    utf8_make_line(line, sizeof line, text); /* it may quote a file */
    (void)fprintf(stderr, "%s: %s\n", speaker, line);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_line(format, arguments);
    va_end(arguments);
}

void say_fatal(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_line(format, arguments);
    va_end(arguments);
    _Exit(EXIT_FAILURE);
}

void say_misuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_line(format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "See '%s --help'.\n", speaker);
    _Exit(EXIT_USAGE);
}
