/* What `gyre trace` makes of a recording. The caller checks the files for errors. Main thread. */
#pragma once

#include "cli/trace/recording.h"

/* Times by operation and size, and which rank arrives last. */
void summary_write(FILE *out, const struct recording *recording, bool json);

/* One time line for all ranks, in the JSON trace event format that Perfetto opens. */
void perfetto_write(FILE *out, const struct recording *recording);

/* PREFIX.RANK.et for each file, and ASTRA-sim's file of groups. It ends the process if it cannot.
 */
void chakra_export(const char *prefix, const struct recording *recording);
