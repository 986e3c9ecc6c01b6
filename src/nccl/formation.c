#include "nccl/formation.h"

#include "nccl/group.h"
#include "nccl/thread.h"

#include <stdio.h>
#include <stdlib.h>

static bool has_ended(const struct comm *comm)
{
    return comm && comm->ended;
}

static gyre_status advance(struct formation *formation, bool cancel)
{
    if (cancel || has_ended(formation->child) || has_ended(formation->parent))
        gyre_cancel(formation->request);
    gyre_status status = gyre_test(formation->request);
    if (status == GYRE_PENDING)
        return status;
    gyre_request_release(formation->request);
    if (status != GYRE_OK || !formation->next_step)
        return status;
    gyre_status (*step)(struct formation *) = formation->next_step;
    formation->next_step = NULL;
    status = step(formation);
    return status == GYRE_OK ? GYRE_PENDING : status;
}

/* Gyre would go on with host buffers alone where it cannot carry the GPU's. */
static gyre_status adopt(struct comm *child, gyre_comm *made)
{
    const char *path = NULL;
    int rank = gyre_comm_rank(made), size = gyre_comm_size(made);
    gyre_status status = gyre_comm_path(made, (rank + 1) % size, GYRE_GPU, &path);
    if (status != GYRE_OK)
        return status;
    child->rank = rank;
    child->size = size;
    child->core = made;

    char line[TEXT_BYTES];
    (void)snprintf(line, sizeof line,
                   "Gyre %s stands in for NCCL as rank %d of %d on device %d; "
                   "the GPU's path to the next rank is \"%s\"",
                   gyre_version(), rank, size, child->device, path);
    return gyre_log(GYRE_LOG_INFO, line);
}

/* Gyre lets a newcomer take an old rank's number, and NCCL does not. All ranks see the same. */
static struct failure check_growth(const struct formation *formation)
{
    struct failure failure = {.result = ncclSuccess};
    for (int rank = gyre_comm_size(formation->made) - 1; rank >= 0; rank--) {
        int former = gyre_comm_former_rank(formation->made, rank);
        if (former < 0 || former == rank)
            continue;
        failure.result = ncclInvalidArgument;
        (void)snprintf(failure.text, sizeof failure.text,
                       "Gyre's %s: a new rank asked for number %d, which an old one has",
                       formation->function, former);
    }
    return failure;
}

static struct failure conclude(struct formation *formation, gyre_status status)
{
    struct comm *child = formation->child, *parent = formation->parent;
    struct failure outcome = failure_of(formation->function, status);
    if (status == GYRE_OK && formation->size > 0)
        outcome = check_growth(formation);
    if (outcome.result == ncclSuccess && child)
        outcome = failure_of(formation->function, adopt(child, formation->made));
    bool succeeded = outcome.result == ncclSuccess;
    if (!succeeded)
        gyre_comm_destroy(formation->made);
    gyre_comm_destroy(formation->interim);
    if (child || (parent && !parent->blocking)) {
        lock_take();
        (child ? child : parent)->failure = outcome;
        lock_give();
    }

    /* A shrink has dealt with the parent's failure, and PyTorch asks the parent how that went. */
    if (succeeded && parent && formation->is_shrink && gyre_comm_status(parent->core) != GYRE_OK)
        comm_revoke(parent);
    comm_settle(child, succeeded ? WORKING : UNFORMED, parent);
    return outcome;
}

/* It looks at each in turn, because one thread may be forming several ranks. */
ncclResult_t formation_finish_all(struct formation *list, bool cancel)
{
    ncclResult_t result = ncclSuccess;
    for (unsigned pause = 0; list;) {
        for (struct formation **link = &list, *formation; (formation = *link);) {
            gyre_status status = advance(formation, cancel);
            if (status == GYRE_PENDING) {
                link = &formation->next;
                continue;
            }
            bool wanted = !cancel && !has_ended(formation->child) && result == ncclSuccess;
            struct failure outcome = conclude(formation, status);
            if (outcome.result != ncclSuccess && result == ncclSuccess)
                result = wanted ? report(&outcome) : outcome.result;
            *link = formation->next;
            free(formation);
        }
        if (list)
            pause_longer(&pause);
    }
    return result;
}

static void *finish_alone(void *formation)
{
    formation_finish_all(formation, false);
    return NULL;
}

static ncclResult_t hand_to_thread(struct formation *formation)
{
    const char *function = formation->function;
    int code = thread_start(finish_alone, formation);
    if (code == 0)
        return ncclInProgress;
    formation_finish_all(formation, true);
    return fail(ncclSystemError, function, "cannot start a thread (error %d)", code);
}

static ncclResult_t finish_or_defer(struct formation *formation)
{
    if (!(formation->parent ? formation->parent : formation->child)->blocking)
        return hand_to_thread(formation);
    return group_take_formation(formation) ? ncclSuccess : formation_finish_all(formation, false);
}

ncclResult_t formation_run(const struct formation *plan,
                           gyre_status (*first_step)(struct formation *formation),
                           ncclComm_t *result)
{
    struct comm *child = plan->child;
    if (plan->parent)
        plan->parent->formations++;
    if (child) { /* held a second time, as a watchdog may abort it once it is in `*result` */
        comm_try_hold(child->handle.value);
        *result = child->handle.value;
    }

    struct formation *formation = malloc(sizeof *formation);
    if (formation)
        *formation = *plan;
    ncclResult_t outcome = formation ? translate(plan->function, first_step(formation))
                                     : fail_no_memory(plan->function);
    if (formation && outcome == ncclSuccess) {
        outcome = finish_or_defer(formation);
    } else {
        comm_settle(child, UNFORMED, plan->parent);
        free(formation);
    }

    if (!child)
        return outcome;
    if (is_failure(outcome)) {
        *result = NULL;
        comm_end(child);
    }
    comm_drop(child);
    return outcome;
}
