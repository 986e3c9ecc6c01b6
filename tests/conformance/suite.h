/* The conformance suite for the collectives. All ranks of a job call the same parts, each with its
 * own memory. A part leaves the memory's communicator working. */
#pragma once

#include "conformance/memory.h"

/* The table of cases: every collective in every form, bit for bit against the reference. */
void suite_check_results(struct memory *memory);

/* Bad arguments are refused, and harm nothing. */
void suite_check_refusals(struct memory *memory);

/* Ranks that disagree all hear so, and write nothing outside their outputs. Three ranks or more. */
void suite_check_disagreements(struct memory *memory);

/* gyre_broadcast_bytes, for host memory. */
void suite_check_broadcast_bytes(struct memory *memory);

/* gyre_allreduce_rmsnorm and gyre_dispatch, with their refusals and failures. */
void suite_check_rmsnorm(struct memory *memory);
void suite_check_dispatch(struct memory *memory);

/* A gyre_moe: its results; its refusals and failures; and its use after rank 1 of three or more is
 * killed, which leaves the memory with the survivors' communicator. */
void suite_check_moe(struct memory *memory);
void suite_check_moe_mistakes(struct memory *memory);
void suite_check_moe_survives_a_kill(struct memory *memory, bool in_combine);

/* opts.gpu_scale, for GPU memory. */
void suite_check_gpu_scale(struct memory *memory);

/* Counts and offsets that do not fit in 32 bits. Two ranks, each with a buffer of this size. */
#define SUITE_HUGE_BYTES (((size_t)1 << 32) + 3000017)
void suite_check_huge_messages(struct memory *memory, unsigned char *buffer);
