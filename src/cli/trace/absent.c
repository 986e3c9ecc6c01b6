/* Stands in for all that needs Chakra's format, in a build without its libraries. */
#include "cli/command.h"
#include "cli/common/say.h"
#include "cli/trace/views.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REMEDY "rebuild with protobuf-c and its compiler, zlib and Jansson installed"

static const char replay_help[] =
    "Usage: gyre replay PREFIX [-n N] [OPTION...]\n"
    "\n"
    "Runs the communication of a Chakra trace on Gyre. This build lacks that format;\n" REMEDY
    ".\n";

_Noreturn static void decline(void)
{
    say_fatal("this build lacks Chakra's format; " REMEDY);
}

void chakra_export(const char *prefix, const struct recording *recording)
{
    (void)prefix;
    (void)recording;
    decline();
}

int command_replay(int argc, char **argv)
{
    say_as("gyre replay");
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            printf("%s", replay_help);
            return EXIT_SUCCESS;
        }
    }
    decline();
}
