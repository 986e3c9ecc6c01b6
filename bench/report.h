/* Prints results on stdout, as a table or as JSON lines, each as soon as it is known. */
#pragma once

#include "bench/driver.h"

/* One size's results, over all ranks. Times are for one call. */
struct row {
    enum operation_kind kind;
    enum mode mode;
    struct shape shape;
    size_t bytes;
    uint64_t calls; /* how many the mean is of */
    double mean_us;
    double p50_us;
    double p99_us;
    double submit_us; /* these three are 0 where they were not measured */
    double idle_us;
    double single_us;
    double bare_us; /* in a chain: its two kernels alone, which the other times leave out */
    uint64_t wrong;
};

void report_heading(struct rank *rank, enum operation_kind kind, enum mode mode, bool is_first);
void report_row(struct rank *rank, const struct row *row);
