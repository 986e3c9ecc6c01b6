/* Valid as C99 and as C++11, and includes nothing before gyre.h. Exits with 0 if the initialiser
 * macros give the documented defaults and the library is the header's version. */
#include <gyre.h>

#include <stdio.h>
#include <string.h>

static int initialisers_give_defaults(void)
{
    gyre_opts opts = GYRE_OPTS_INIT;
    gyre_result result = GYRE_RESULT_INIT;
    gyre_comm_spec spec = GYRE_COMM_SPEC_INIT;
    gyre_shrink_spec shrink = GYRE_SHRINK_SPEC_INIT;
    gyre_transfer transfer = GYRE_TRANSFER_INIT;
    gyre_rmsnorm norm = GYRE_RMSNORM_INIT;
    gyre_moe_spec experts = GYRE_MOE_SPEC_INIT;
    gyre_moe_tokens tokens = GYRE_MOE_TOKENS_INIT;
    gyre_moe_rows rows = GYRE_MOE_ROWS_INIT;
    gyre_counters counters = GYRE_COUNTERS_INIT;
    return opts.struct_size == sizeof opts && !opts.callback && opts.memory == GYRE_HOST &&
           result.struct_size == sizeof result && result.status == GYRE_PENDING &&
           spec.struct_size == sizeof spec && spec.size == 0 && !spec.address &&
           shrink.struct_size == sizeof shrink && transfer.struct_size == sizeof transfer &&
           norm.struct_size == sizeof norm && experts.struct_size == sizeof experts &&
           tokens.struct_size == sizeof tokens && rows.struct_size == sizeof rows &&
           counters.struct_size == sizeof counters;
}

static int literals_set_their_size(void)
{
#ifdef __cplusplus
    return 1; /* only C has them */
#else
    const gyre_opts *opts = GYRE_OPTS(.timeout_ms = GYRE_FOREVER);
    const gyre_comm_spec *spec = GYRE_COMM_SPEC(.rank = 1, .size = 2);
    const gyre_shrink_spec *shrink = GYRE_SHRINK_SPEC(.quorum = 1);
    const gyre_transfer *transfer = GYRE_TRANSFER(.peer = 1);
    return opts->struct_size == sizeof *opts && opts->timeout_ms == GYRE_FOREVER &&
           spec->struct_size == sizeof *spec && spec->size == 2 &&
           shrink->struct_size == sizeof *shrink && transfer->struct_size == sizeof *transfer;
#endif
}

static int versions_agree(void)
{
    char version[32];
    (void)snprintf(version, sizeof version, "%d.%d.%d", GYRE_VERSION_MAJOR, GYRE_VERSION_MINOR,
                   GYRE_VERSION_PATCH);
    return strcmp(version, gyre_version()) == 0;
}

int main(void)
{
    return !(initialisers_give_defaults() && literals_set_their_size() && versions_agree());
}
