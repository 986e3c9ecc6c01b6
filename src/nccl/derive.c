/* Forming a communicator from another: split, shrink and growth. */
#include "nccl/create.h"
#include "nccl/group.h"
#include "nccl/id.h"

#include <string.h>

static ncclResult_t hold_parent(struct formation *plan, ncclComm_t parent, ncclComm_t *result)
{
    if (!result)
        return fail_null(plan->function, "the place for the new communicator");
    *result = NULL;
    return comm_hold(plan->function, parent, WORKING | REVOKED, &plan->parent);
}

/* Unless `checked` is a failure. After any failure the parent is no longer held. */
static ncclResult_t open_child(struct formation *plan, ncclResult_t checked,
                               const ncclConfig_t *config)
{
    ncclResult_t result = checked == ncclSuccess
                              ? comm_open(plan->function, plan->parent, config, &plan->child)
                              : checked;
    if (result != ncclSuccess)
        comm_drop(plan->parent);
    return result;
}

static gyre_comm *working_parent(const struct formation *formation)
{
    return formation->interim ? formation->interim : formation->parent->core;
}

/* To Gyre a revoked communicator has failed, and carries no split or growth. A shrink gives its
 * ranks one that does. A growth needs them all, as they keep their numbers. */
static gyre_status revive(struct formation *formation)
{
    int quorum = formation->size > 0 ? formation->parent->size : 0;
    return gyre_comm_shrink(formation->parent->core, GYRE_SHRINK_SPEC(.quorum = quorum),
                            &formation->interim, GYRE_OPTS(.request = &formation->request));
}

static ncclResult_t run_on_working_parent(struct formation *plan,
                                          gyre_status (*step)(struct formation *formation),
                                          ncclComm_t *result)
{
    if (plan->parent->phase != REVOKED)
        return formation_run(plan, step, result);
    plan->next_step = step;
    return formation_run(plan, revive, result);
}

static gyre_status split(struct formation *formation)
{
    return gyre_comm_split(working_parent(formation), formation->color, formation->key,
                           formation->child ? formation->child->name : NULL, &formation->made,
                           GYRE_OPTS(.request = &formation->request));
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part,
                           ncclConfig_t *config)
{
    if (color < NCCL_SPLIT_NOCOLOR)
        return group_note(fail_invalid(__func__, "the color is %d", color));
    struct formation plan = {.function = __func__, .color = color, .key = key};
    ncclResult_t result = hold_parent(&plan, comm, part);
    if (result == ncclSuccess && color != NCCL_SPLIT_NOCOLOR)
        result = open_child(&plan, ncclSuccess, config);
    if (result != ncclSuccess)
        return group_note(result);
    unsigned identity[] = {plan.parent->splits++, (unsigned)color};
    if (plan.child)
        plan.child->hash = id_hash(plan.parent->hash, identity, sizeof identity);
    return group_note(run_on_working_parent(&plan, split, part));
}

static gyre_status shrink(struct formation *formation)
{
    return gyre_comm_shrink(formation->parent->core, formation->spec, &formation->made,
                            GYRE_OPTS(.request = &formation->request));
}

static ncclResult_t check_excluded(const char *function, const struct comm *comm,
                                   const int *excluded, int count)
{
    if (count < 0 || (count > 0 && !excluded))
        return fail_invalid(function, "there is no list of %d ranks", count);
    for (int i = 0; i < count; i++) {
        bool repeated = false;
        for (int earlier = 0; earlier < i; earlier++)
            repeated |= excluded[earlier] == excluded[i];
        if (excluded[i] < 0 || excluded[i] >= comm->size || excluded[i] == comm->rank || repeated)
            return fail_invalid(function,
                                "cannot exclude rank %d: list other ranks below %d, each once",
                                excluded[i], comm->size);
    }
    return ncclSuccess;
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int excluded_count, ncclComm_t *smaller,
                            ncclConfig_t *config, int flags)
{
    if (flags != NCCL_SHRINK_DEFAULT && flags != NCCL_SHRINK_ABORT)
        return group_note(fail_invalid(__func__, "the flags are %d", flags));
    struct formation plan = {.function = __func__, .is_shrink = true};
    ncclResult_t result = hold_parent(&plan, comm, smaller);
    struct comm *parent = plan.parent;
    if (result == ncclSuccess)
        result =
            open_child(&plan, check_excluded(__func__, parent, excluded, excluded_count), config);
    if (result != ncclSuccess)
        return group_note(result);
    plan.child->hash = ~parent->hash;
    for (int i = 0; i < excluded_count; i++) /* in any order */
        plan.child->hash += id_hash(parent->hash, &excluded[i], sizeof excluded[i]);

    if (flags == NCCL_SHRINK_ABORT)
        comm_revoke(parent);
    else if (gyre_comm_status(parent->core) != GYRE_OK)
        gyre_comm_abort(parent->core); /* the program is recovering, so release its streams */
    /* The caller works out the new ranks for itself, so nobody else may be left out. */
    plan.spec = GYRE_SHRINK_SPEC(.exclude = excluded, .exclude_count = (size_t)excluded_count,
                                 .quorum = parent->size - excluded_count, .name = plan.child->name);
    return group_note(formation_run(&plan, shrink, smaller));
}

static gyre_status grow(struct formation *formation)
{
    struct comm *child = formation->child;
    child->hash = id_hash(0, &formation->id, sizeof formation->id);
    gyre_status status = gyre_comm_grow(
        working_parent(formation),
        GYRE_COMM_SPEC(.size = formation->size, .id = &formation->id, .name = child->name),
        &formation->made, GYRE_OPTS(.request = &formation->request));
    if (status == GYRE_OK)
        id_note_use(&formation->id);
    return status;
}

/* Any of the old ranks may have the id, and the others have zeros. With no id, or two that differ,
 * the result is no id, and all are refused. */
static gyre_status share_id(struct formation *formation)
{
    formation->next_step = grow;
    return gyre_allreduce(working_parent(formation), &formation->id, &formation->id,
                          sizeof formation->id, GYRE_U8, GYRE_MAX,
                          GYRE_OPTS(.request = &formation->request));
}

static ncclResult_t check_growth(const struct formation *plan, const ncclUniqueId *id, int rank)
{
    if (rank != -1)
        return fail_invalid(plan->function, "an old rank keeps its number, and gives -1, not %d",
                            rank);
    if (plan->size <= plan->parent->size)
        return fail_invalid(plan->function, "%d ranks cannot grow to %d", plan->parent->size,
                            plan->size);
    if (id && id_is_address(id))
        return fail_invalid(plan->function, "take the id from ncclCommGetUniqueId");
    return create_check_size(plan->function, plan->size);
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *grown, ncclConfig_t *config)
{
    if (!comm)
        return group_note(create_rank(__func__, grown, size, rank, id, config, true));
    struct formation plan = {.function = __func__, .size = size};
    ncclResult_t result = hold_parent(&plan, comm, grown);
    if (result == ncclSuccess)
        result = open_child(&plan, check_growth(&plan, id, rank), config);
    if (result != ncclSuccess)
        return group_note(result);
    if (id)
        memcpy(&plan.id, id, sizeof plan.id);
    return group_note(run_on_working_parent(&plan, share_id, grown));
}
