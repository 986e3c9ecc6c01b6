/* Gyre's GPU operations, with CUDA's host functions in place of Gyre's callbacks. */
#include "bench/job.h"
#include "cli/common/say.h"

static const char introduction[] =
    "Usage: bench-hostfunc OP [-n THREADS] [OPTION...]\n"
    "\n"
    "Like gyre bench --memory gpu --mode callback, but hears of each call's end through\n"
    "cuLaunchHostFunc. Without -n it is one rank of a launcher's job.\n";

int main(int argc, char **argv)
{
    say_as("bench-hostfunc");
    struct options options = options_parse(argc, argv, introduction);
    if (options.memory == MEMORY_HOST || options.mode > MODE_CALLBACK)
        say_misuse("this measures only --memory gpu --mode callback");
    options_refuse_shaped(&options);
    if (options.hosts)
        say_misuse("only gyre bench takes --hosts");
    options.memory = MEMORY_GPU;
    options.mode = MODE_CALLBACK;

    struct driver driver = gyre_driver;
    driver.name = "hostfunc";
    driver.start = NULL;
    return job_run(&driver, options);
}
