/* Kernels that copy, fill and check buffers. Each thread of the grid takes every so many elements.
 */
#pragma once

#include "arguments.h"

struct alignas(16) Vector {
    uint32_t words[4];
};

DEVICE uint64_t thread_in_grid()
{
    return uint64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

DEVICE uint64_t threads_in_grid()
{
    return uint64_t(gridDim.x) * blockDim.x;
}

DEVICE void copy_vectors(const copy_arguments &copy, uint64_t thread, uint64_t threads)
{
    for (uint64_t i = thread; i < copy.vectors; i += threads)
        static_cast<Vector *>(copy.to)[i] = static_cast<const Vector *>(copy.from)[i];
}

/* Calls visit(element, the same element of the first period) for each that follows that period. */
template <typename Element, typename Visit>
DEVICE void visit_repeats_of(const repeat_arguments &arguments, Visit visit)
{
    Element *elements = static_cast<Element *>(arguments.buffer);
    const uint64_t period = arguments.period, step = threads_in_grid() % period;
    uint64_t first = thread_in_grid() % period;
    for (uint64_t i = period + thread_in_grid(); i < arguments.count; i += threads_in_grid()) {
        visit(elements[i], elements[first]);
        first += step;
        first -= first >= period ? period : 0;
    }
}

template <typename Visit>
DEVICE void visit_repeats(const repeat_arguments &arguments, Visit visit)
{
    if (arguments.element_bytes == 1)
        visit_repeats_of<uint8_t>(arguments, visit);
    else if (arguments.element_bytes == 2)
        visit_repeats_of<uint16_t>(arguments, visit);
    else if (arguments.element_bytes == 4)
        visit_repeats_of<uint32_t>(arguments, visit);
    else
        visit_repeats_of<uint64_t>(arguments, visit);
}

DEVICE void write_repeats(const repeat_arguments &arguments)
{
    visit_repeats(arguments, [](auto &element, auto first) { element = first; });
}

DEVICE void count_wrong_repeats(const repeat_arguments &arguments)
{
    unsigned long long wrong = 0;
    visit_repeats(arguments, [&](auto element, auto first) { wrong += element != first; });
    if (wrong)
        add_atomically(arguments.wrong, wrong);
}
