#include "cli/common/escape.h"

#include "base/utf8.h"

#include <stdio.h>
#include <string.h>

struct escaped escape(const char *name, enum escape_style style)
{
    struct escaped escaped;
    char *to = escaped.text;
    const unsigned char *from = (const unsigned char *)name;
    for (const unsigned char *end = from + strnlen(name, TRACE_CAUSE_BYTES - 1); from < end;) {
        size_t length = utf8_length((const char *)from);
        if (style == ESCAPE_TERMINAL && (length == 0 || utf8_is_control((const char *)from))) {
            to += sprintf(to, "\\x%02x", *from);
            length = 1;
        } else if (length == 0) {
            to = stpcpy(to, "\xef\xbf\xbd");
            length = 1;
        } else {
            if (style == ESCAPE_TERMINAL && (*from == '"' || *from == '\\'))
                *to++ = '\\';
            to = mempcpy(to, from, length);
        }
        from += length;
    }
    *to = '\0';
    return escaped;
}
