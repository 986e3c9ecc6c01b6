/* A GPU's timer, in the host's time. All of a process's communicators on that GPU share it, so that
 * their operations keep the order in which the GPU ran them. Any thread. */
#pragma once

#include <stdint.h>

struct gpu_clock;

/* It lasts as long as the process. NULL if memory is short. */
struct gpu_clock *gpu_clock_of(const uint8_t uuid[16]);

/* The host has just seen this reading. */
void gpu_clock_sample(struct gpu_clock *clock, uint64_t reading);

/* Turns a kernel's two readings into times, which are not before `submitted`. Needs a sample. */
void gpu_clock_convert(struct gpu_clock *clock, uint64_t submitted, uint64_t *started,
                       uint64_t *ended);
