#include "cli/common/flag.h"

#include "cli/common/say.h"
#include "config/config.h"
#include "config/parse.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int flag_next(int argc, char **argv, const char *letters, const struct option *flags,
              const char *help)
{
    int before = optind;
    int flag = getopt_long(argc, argv, letters, flags, NULL);
    if (flag == 'h') {
        printf("%s", help);
        exit(EXIT_SUCCESS);
    }
    if (flag == ':')
        say_misuse("%s needs a value", argv[optind - 1]);
    if (flag == '?' && optind > before && strncmp(argv[optind - 1], "--", 2) == 0)
        say_misuse("unknown option \"%s\"", argv[optind - 1]);
    if (flag == '?')
        say_misuse("unknown option \"-%c\"", optopt);
    return flag;
}

void flag_end(const char *word)
{
    if (word)
        say_misuse("unexpected argument \"%s\"", word);
}

int flag_ranks(const char *flag, const char *text)
{
    uint64_t ranks = 0;
    if (parse_integer(span_of(text), &ranks) != PARSE_OK || ranks < 1 || ranks > MAX_RANKS)
        say_misuse("%s takes a number from 1 to %d, not \"%s\"", flag, MAX_RANKS, text);
    return (int)ranks;
}

size_t flag_count(const char *flag, const char *text, size_t most)
{
    size_t count = flag_size(flag, text);
    if (count < 1 || count > most)
        say_misuse("%s must be from 1 to %zu", flag, most);
    return count;
}

size_t flag_size(const char *flag, const char *text)
{
    uint64_t bytes = 0;
    if (parse_size(span_of(text), &bytes) != PARSE_OK || bytes > PTRDIFF_MAX)
        say_misuse("%s takes sizes such as 8, 1K or 4M, not \"%s\"", flag, text);
    return bytes;
}

uint64_t flag_duration(const char *flag, const char *text)
{
    uint64_t duration = 0;
    if (parse_duration(span_of(text), &duration) != PARSE_OK)
        say_misuse("%s takes a duration such as 50ms or 2s, not \"%s\"", flag, text);
    return duration;
}

size_t flag_choice(const char *flag, const char *text, const char *const *names, size_t count)
{
    char list[256] = "";
    for (size_t i = 0; i < count; i++) {
        if (span_is(span_trim(span_of(text)), names[i]))
            return i;
        const char *separator = i + 1 < count ? ", " : " or ";
        size_t used = strlen(list);
        (void)snprintf(list + used, sizeof list - used, "%s%s", i ? separator : "", names[i]);
    }
    say_misuse("%s must be %s, not \"%s\"", flag, list, text);
}
