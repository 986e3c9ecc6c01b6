/* The benchmark's kernels. They share nothing with Gyre's. KERNEL(name, type) heads a kernel that
 * takes `arguments` of that type; it and DEVICE come from the file that includes this one. */
#pragma once

#include "buffers.cuh"
#include "unfused.cuh"

KERNEL(bench_copy, copy_arguments)
{
    copy_vectors(arguments, thread_in_grid(), threads_in_grid());
}

KERNEL(bench_repeat, repeat_arguments)
{
    write_repeats(arguments);
}

KERNEL(bench_count_wrong, repeat_arguments)
{
    count_wrong_repeats(arguments);
}

KERNEL(bench_unfused, unfused_arguments)
{
    add_and_normalise_row(arguments);
}
