/* Reads a command line. Whatever is wrong with it ends the process, with a message. */
#pragma once

#include <getopt.h>
#include <stddef.h>
#include <stdint.h>

/* getopt_long, with our own words for its complaints. `letters` has ':' before the first letter. */
int flag_next(int argc, char **argv, const char *letters, const struct option *flags);

/* Each of these reads the value `text` of the option `flag`. */
int flag_ranks(const char *flag, const char *text);
size_t flag_count(const char *flag, const char *text, size_t most);
size_t flag_size(const char *flag, const char *text);
uint64_t flag_duration(const char *flag, const char *text);
/* Returns the value's place among `names`. */
size_t flag_choice(const char *flag, const char *text, const char *const *names, size_t count);
