/* ncclCommGetUniqueId and ncclCommGrow. */
#include "nccl/user.h"

/* Returns the call's result. Only `maker`, among the old ranks, passes the id. */
static ncclResult_t grow(const struct user *user, int maker, int size, int claimed,
                         ncclConfig_t *config, ncclComm_t *grown)
{
    ncclUniqueId id = {{0}};
    if (user->rank == maker)
        CHECK_NCCL(ncclCommGetUniqueId(user->comm, &id));
    rank_broadcast(user->self, maker, &id, sizeof id);
    if (user->comm)
        return ncclCommGrow(user->comm, size, user->rank == maker ? &id : NULL, -1, grown, config);
    return user->rank < size ? ncclCommGrow(NULL, size, &id, claimed, grown, config) : ncclSuccess;
}

static void move_to(struct user *user, ncclComm_t grown, int size)
{
    uint64_t hash = grown ? user_properties(grown).commHash : 0, first = hash;
    rank_broadcast(user->self, 0, &first, sizeof first);
    if (!grown)
        return;
    CHECK_EQUAL(hash, first);
    CHECK(!user->comm || user_properties(user->comm).commHash != hash);
    user_check_place(grown, user->rank, size);
    CHECK_NCCL(ncclCommDestroy(user->comm));
    user->comm = grown;
    CHECK_EQUAL(user_sum(user, grown, 1 << user->rank), (1 << size) - 1);
}

static void refuse_mistakes(const struct user *user)
{
    const ncclResult_t bad = ncclInvalidArgument;
    ncclComm_t grown = NULL;
    if (user->comm) {
        CHECK_REFUSED(ncclCommGrow(user->comm, 2, NULL, -1, &grown, NULL), bad, "cannot grow to 2");
        CHECK_REFUSED(ncclCommGrow(user->comm, 3, NULL, 0, &grown, NULL), bad, "gives -1");
        CHECK_REFUSED(ncclCommGrow(user->comm, 3, NULL, -1, &grown, NULL), bad, "unset");
        CHECK_REFUSED(ncclCommGrow(user->comm, 257, NULL, -1, &grown, NULL), ncclInvalidUsage,
                      "at most 256");
    }
    CHECK_REFUSED(ncclCommGrow(NULL, 257, &(ncclUniqueId){{0}}, 256, &grown, NULL),
                  ncclInvalidUsage, "at most 256");
    CHECK_REFUSED(ncclCommGrow(NULL, 3, NULL, 2, &grown, NULL), bad, "the id is NULL");
    CHECK_REFUSED(grow(user, 0, 3, 1, NULL, &grown), bad, "number 1, which an old one has");
    CHECK(!grown);
    if (user->comm)
        CHECK_EQUAL(user_sum(user, user->comm, 2), 4);
}

static void grow_twice(const struct rank *self)
{
    bool is_revoked = self->variant;
    struct user user = user_open_bare(self);
    ncclComm_t grown = NULL;
    if (self->rank == 0)
        CHECK_NCCL(ncclCommInitAll(&user.comm, 1, NULL));
    CHECK_NCCL(grow(&user, 0, 2, 1, NULL, &grown));
    move_to(&user, grown, 2);
    if (!is_revoked)
        refuse_mistakes(&user);
    rank_barrier(self);
    if (is_revoked && user.comm)
        CHECK_NCCL(ncclCommRevoke(user.comm, NCCL_REVOKE_DEFAULT));

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = self->rank != 2;
    config.commName = self->rank ? "larger" : NULL;
    CHECK_RESULT(grow(&user, 1, 3, 2, &config, &grown),
                 config.blocking ? ncclSuccess : ncclInProgress);
    CHECK_NCCL(user_await_change(grown, ncclInProgress));
    move_to(&user, grown, 3);
    user_close(&user);
}

Test(growth, old_ranks_keep_their_numbers_and_need_no_id)
{
    user_run(grow_twice, 3, false, NULL);
}

Test(growth, a_revoked_communicator_grows_too)
{
    user_run(grow_twice, 3, true, NULL);
}
