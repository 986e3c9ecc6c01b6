/* What a command that is about to start ranks needs to know of the host's GPUs. */
#pragma once

#include "cli/common/device.h"

/* A child asks: a process that has started CUDA has threads, so it cannot launch ranks, and it
 * holds one of MPS's few places for clients. */
struct device_survey gpus_survey_in_child(void);
