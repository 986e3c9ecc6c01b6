/* gyre doctor with the emulator as the CUDA driver. */
#include "tests/cli/command.h"

#include <criterion/criterion.h>
#include <string.h>

TestSuite(doctor_emulated, .timeout = 120);

Test(doctor_emulated, it_lists_the_gpus_and_proves_their_paths)
{
    static const char script[] =
        "unset CUDA_VISIBLE_DEVICES; LD_LIBRARY_PATH=$TESTS/emulator:$LD_LIBRARY_PATH "
        "GYRE_GPU_SCRATCH=4M EMULATOR_DEVICES=2 %s gyre doctor -n 2";
    struct outcome outcome = command_run(script, "");
    ASSERT_STATUS(outcome, 0);
    ASSERT_HAS(outcome.out, "Emulated GPU, sm_90, GPU-e0e0e0e0-e0e0-e0e0-e0e0-e0e0e0e0e001 (the "
                            "driver reports peer access to 1 of 1 others)");
    ASSERT_HAS(outcome.out, "Rank 0 and rank 1, GPU memory\n  peer   used\n");

    outcome = command_run(script, "EMULATOR_IMPORT=corrupt EMULATOR_IMPORT_FROM=1");
    ASSERT_STATUS(outcome, 0);
    ASSERT_HAS(outcome.out, "GPU memory\n  peer   refused: at rank 1 (");
    ASSERT_HAS(outcome.out, "what rank 0 wrote to its GPU was corrupted");
    ASSERT_HAS(outcome.out, "remedy: turn ACS off");
    ASSERT_HAS(outcome.out, "\n  pinned used\n");

    outcome = command_run(script, "EMULATOR_IMPORT=fail EMULATOR_HOST_NUMA=0");
    ASSERT_STATUS(outcome, 0);
    ASSERT_HAS(outcome.out, "\n  pinned refused: at rank 0 (");
    ASSERT_HAS(outcome.out, "\n  direct refused: their host buffers do not go by RDMA\n");
    ASSERT_HAS(outcome.out, "\n  relay  used\n");
}
