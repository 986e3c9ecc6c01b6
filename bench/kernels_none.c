/* kernels.h for a build without CUDA, which finds no GPU and so never comes here. */
#include "bench/kernels.h"

#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
/* clang-format off */
struct kernels *kernels_load(void *stream) { abort(); }
void kernels_free(struct kernels *kernels) { abort(); }
void kernels_copy(const struct kernels *kernels, void *to, const void *from, size_t bytes) { abort(); }
void kernels_repeat(const struct kernels *kernels, struct periodic periodic) { abort(); }
uint64_t kernels_count_wrong(const struct kernels *kernels, struct periodic periodic) { abort(); }
void kernels_normalise(const struct kernels *kernels, const struct call *call) { abort(); }
/* clang-format on */
/* NOLINTEND(misc-unused-parameters) */
