/* The gyre command: finds the subcommand. */
#include "base/util.h"
#include "cli/command.h"
#include "cli/common/say.h"
#include "gyre.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    const char *summary;
    int (*main)(int argc, char **argv);
} commands[] = {
    {"run", "start a program as the ranks of a job on this host", command_run},
    {"bench", "time an operation and check its results", command_bench},
    {"doctor", "say what this machine offers, and which paths a job gets", command_doctor},
    {"status", "ask a running process what its communicators are doing", command_status},
    {"trace", "turn a job's trace into a summary, a time line or Chakra files", command_trace},
    {"replay", "run a Chakra trace's communication on Gyre, and time it", command_replay},
};

static void print_help(void)
{
    printf("Usage: gyre COMMAND [ARGUMENT...]\n"
           "       gyre --version\n\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-8s%s\n", commands[i].name, commands[i].summary);
    printf("\nEach command has its own --help.\n");
}

int main(int argc, char **argv)
{
    if (argc < 2)
        say_misuse("name a command, such as run or bench");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].main(argc - 1, argv + 1);

    if (strcmp(argv[1], "--version") == 0)
        printf("gyre %s\n", gyre_version());
    else if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
        print_help();
    else
        say_misuse("unknown command \"%s\"", argv[1]);
    return EXIT_SUCCESS;
}
