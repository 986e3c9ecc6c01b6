/* Reads a command line. Whatever is wrong with it ends the process, with a message. Main thread. */
#pragma once

#include <getopt.h>
#include <stddef.h>
#include <stdint.h>

/* getopt_long, with our own words for its complaints. `letters` has ':' before the first letter.
 * For the flag 'h' it prints `help` and exits. */
int flag_next(int argc, char **argv, const char *letters, const struct option *flags,
              const char *help);

/* Refuses `word`, which follows the last argument, unless it is NULL. */
void flag_end(const char *word);

/* Each of these reads the value `text` of the option `flag`. */
int flag_ranks(const char *flag, const char *text);
size_t flag_count(const char *flag, const char *text, size_t most);
size_t flag_size(const char *flag, const char *text);
uint64_t flag_duration(const char *flag, const char *text);
/* Returns the value's place among `names`. */
size_t flag_choice(const char *flag, const char *text, const char *const *names, size_t count);
