/* The format of a reduction that has one sender, and so is a copy. */
#pragma once

#include "gpu/kernels/prims/reduce.cuh"

struct Verbatim : Integer<uint64_t, uint64_t, uint64_t> {
};

template <typename Format>
constexpr bool IS_COPY = false;

template <>
constexpr bool IS_COPY<Verbatim> = true;
