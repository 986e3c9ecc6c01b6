#include "cli/trace/warning.h"

#include "base/utf8.h"
#include "cli/common/array.h"
#include "cli/common/say.h"

#include <inttypes.h>

struct kind {
    const char *subject;
    uint64_t count;
    char first[ERROR_TEXT_BYTES];
};

static enum log_level threshold = LOG_WARN;
static ARRAY(struct kind) kinds;

void warning_set_level(enum log_level level)
{
    threshold = level;
}

static struct kind *kind_of(const char *subject)
{
    for (uint32_t i = 0; i < kinds.count; i++)
        if (kinds.at[i].subject == subject)
            return &kinds.at[i];
    ARRAY_ADD(kinds, (struct kind){.subject = subject});
    return &kinds.at[kinds.count - 1];
}

void warning_add_about(const char *subject, const char *format, ...)
{
    struct kind *kind = kind_of(subject);
    if (kind->count++ > 0 && threshold < LOG_DEBUG)
        return;
    char raw[2 * ERROR_TEXT_BYTES], later[ERROR_TEXT_BYTES];
    char *text = kind->count == 1 ? kind->first : later;
    FORMAT_INTO(raw, format);
    utf8_make_line(text, ERROR_TEXT_BYTES, raw); /* a format may cut a name within a character */
    if (threshold >= LOG_DEBUG)
        say("debug: %s", text);
}

void warning_flush(void)
{
    for (uint32_t i = 0; i < kinds.count && threshold >= LOG_WARN; i++) {
        const struct kind *kind = &kinds.at[i];
        if (kind->count == 1)
            say("warning: %s", kind->first);
        else
            say("warning: %s (and %" PRIu64 " more like it)", kind->first, kind->count - 1);
    }
    kinds.count = 0;
}
