/* The reasons that forming kept for each path that it did not take. */
#include "core/comm/paths/paths.h"
#include "core/diag/survey.h"

#include <string.h>

static void mesh_explain(const struct peer *peer, struct error *why_not)
{
    error_refuse(why_not, peer->refusal_code, "%s", peer->refusal);
}

/* The paths for each kind of memory, the best first. The last is never refused. */
static const struct path_entry {
    const char *name;
    void (*explain)(const struct peer *peer, struct error *why_not);
} host_ladder[] = {{"shm", mesh_explain}, {"rdma", rdma_paths_explain}, {"tcp", NULL}},
  gpu_ladder[] = {{"peer", gpu_paths_explain}, {"direct", gpu_direct_explain}, {"relay", NULL}};

void survey_path(const gyre_comm *comm, int peer, gyre_memory memory, const char *used,
                 const struct survey *survey)
{
    for (const struct path_entry *path_entry = memory == GYRE_GPU ? gpu_ladder : host_ladder;
         peer != comm->cstate.rank && path_entry->explain && strcmp(path_entry->name, used) != 0;
         path_entry++) {
        struct error why_not;
        path_entry->explain(&comm->peers[peer], &why_not);
        survey_report(survey, "path", path_entry->name, "refused", why_not.text,
                      remedy_for(path_entry->name, why_not.refusal));
    }
    survey_report(survey, "path", used, "used", "", "");
}
