#include "core/coll/rmsnorm.h"

#include "core/plan/tuning.h"
#include "core/reduce/normalise.h"

static bool wind_up(gyre_request *request)
{
    struct rmsnorm_state *state = request_state(request, struct rmsnorm_state);
    const struct norm *norm = &state->norm;
    for (size_t elements = 0; state->done < norm->tokens && elements < NORM_ROUND_ELEMENTS;
         elements += norm->hidden)
        normalise_row(norm, op_desc_dtype(&request->call.desc), request->call.out, state->done++);
    return state->done < norm->tokens;
}

const struct request_kind rmsnorm_kind = {
    .help = coll_queue_help, .wind_up = wind_up, .binding = true, .in_groups = true};
