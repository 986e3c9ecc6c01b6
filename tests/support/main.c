/* A test program is both Criterion's runner and each process of its jobs. */
#include "support/job_memory.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], JOB_PROCESS_FLAG) == 0)
        return rank_process_main((int)strtol(argv[2], NULL, 10), (int)strtol(argv[3], NULL, 10));

    struct criterion_test_set *tests = criterion_initialize();
    bool passed = !criterion_handle_args(argc, argv, true) || criterion_run_all_tests(tests);
    criterion_finalize(tests);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
