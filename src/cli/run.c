/* gyre run */
#include "cli/clients.h"
#include "cli/command.h"
#include "cli/common/flag.h"
#include "cli/common/say.h"
#include "cli/launch.h"
#include "cli/preload.h"
#include "cli/spawn.h"

#include <stdio.h>
#include <stdlib.h>

static const char help[] =
    "Usage: gyre run -n N [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
    "       gyre run --nccl [--] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Starts PROGRAM as N ranks on this host, each with GYRE_RANK, GYRE_SIZE, GYRE_LOCAL_RANK,\n"
    "GYRE_LOCAL_SIZE, GYRE_ADDRESS and a random GYRE_KEY, and with the variables that\n"
    "torch.distributed reads. If one fails, the others are stopped.\n"
    "\n"
    "  -n N              the number of ranks\n"
    "  --nccl            give PROGRAM Gyre in place of NCCL; without -n, just become PROGRAM,\n"
    "                    which may be another launcher, such as torchrun\n"
    "  --keep-going      let the others run on when a rank fails\n"
    "  --restart[=TIMES] first start a rank that fails again, up to so many times (default 3)\n"
    "  --grace DURATION  the time between SIGTERM and SIGKILL (default 2s)\n"
    "  -h, --help        print this help\n"
    "\n"
    "The exit status is that of the first rank to fail, or 128 plus the signal that ended it.\n";

int command_run(int argc, char **argv)
{
    static const struct option flags[] = {
        {"nccl", no_argument, NULL, 'N'},          {"keep-going", no_argument, NULL, 'K'},
        {"restart", optional_argument, NULL, 'R'}, {"grace", required_argument, NULL, 'G'},
        {"help", no_argument, NULL, 'h'},          {0}};
    say_as("gyre run");
    struct launch launch = {.grace = LAUNCH_GRACE};
    bool nccl = false, supervises = false;

    /* The + leaves the program's own options alone. */
    for (int flag; (flag = flag_next(argc, argv, "+:n:h", flags, help)) != -1;) {
        switch (flag) {
        case 'n':
            launch.ranks = flag_ranks("-n", optarg);
            break;
        case 'N':
            nccl = true;
            break;
        case 'K':
            launch.keep_going = supervises = true;
            break;
        case 'R':
            launch.restarts = optarg ? flag_ranks("--restart", optarg) : LAUNCH_RESTARTS;
            supervises = true;
            break;
        case 'G':
            launch.grace = flag_duration("--grace", optarg);
            supervises = true;
            break;
        }
    }
    if (!launch.ranks && (!nccl || supervises))
        say_misuse("say how many ranks to start, with -n");
    if (optind == argc)
        say_misuse("name the program to run");
    launch.program = argv[optind];
    launch.arguments = argv + optind;
    if (nccl) {
        clients_warn(launch.program);
        preload_nccl();
    }
    return launch.ranks ? launch_job(&launch) : spawn_in_place(&launch);
}
