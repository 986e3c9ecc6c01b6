/* Properties, parameters, explanations, and what Gyre lacks. */
#include "base/util.h"
#include "nccl/user.h"

#include <stdlib.h>
#include <string.h>

static void check_team(ncclTeam_t team, int size, int rank)
{
    CHECK(team.nRanks == size && team.rank == rank && team.stride == 1);
}

static void check_properties(const struct user *user)
{
    ncclCommProperties_t all;
    memset(&all, 0xff, sizeof all);
    all.size = offsetof(ncclCommProperties_t, commHash); /* an earlier release's */
    CHECK_REFUSED(ncclCommQueryProperties(user->comm, &all), ncclInvalidUsage, "INITIALIZER");
    all.magic = NCCL_API_MAGIC;
    CHECK_NCCL(ncclCommQueryProperties(user->comm, &all));
    CHECK(all.rank == user->rank && all.railedGinType == NCCL_GIN_TYPE_NONE);
    CHECK(all.commHash == UINT64_MAX);

    all.size = sizeof all;
    CHECK_NCCL(ncclCommQueryProperties(user->comm, &all));
    CHECK(all.size == sizeof all && all.nRanks == user->size && all.cudaDev == 0);
    CHECK(getenv("GPU_TESTS_EMULATED") || all.nvmlDev >= 0);
    CHECK(!all.deviceApiSupport && !all.multimemSupport && !all.hostRmaSupport);
    CHECK(!all.cftSupport && !all.cftMulticastSupport && !all.cftCountedSupport);
    CHECK(all.ginType == NCCL_GIN_TYPE_NONE && all.ginConnectionType == NCCL_GIN_CONNECTION_NONE);
    for (size_t type = 0; type < COUNT_OF(all.ginSupport); type++)
        CHECK(!all.ginSupport[type]);

    ncclTeam_t world = ncclTeamWorld(user->comm), local = ncclTeamLsa(user->comm);
    check_team(world, user->size, user->rank);
    check_team(local, user->size / all.nLsaTeams, 0);
    check_team(ncclTeamRail(user->comm), all.nLsaTeams, user->rank);
    check_team(ncclTeamCft(user->comm, NCCL_CFT_TEAM_FLAT), 1, 0);
    check_team(ncclTeamCftMultimem(user->comm), 1, 0);
    CHECK_EQUAL(ncclTeamRankToWorld(user->comm, local, 0), user->rank);
    CHECK_EQUAL(ncclTeamRankToLsa(user->comm, world, user->rank), 0);
    CHECK_EQUAL(ncclTeamWorld(NULL).nRanks, 0);
    CHECK_EQUAL(ncclTeamRankToWorld(NULL, world, 0), -1);
}

static void check_hashes(const struct user *user)
{
    ncclComm_t comms[4] = {user->comm};
    uint64_t hashes[4], firsts[4];
    CHECK_NCCL(ncclCommSplit(user->comm, 0, 0, &comms[1], NULL));
    CHECK_NCCL(ncclCommSplit(user->comm, 0, 0, &comms[2], NULL));
    CHECK_NCCL(ncclCommShrink(user->comm, NULL, 0, &comms[3], NULL, NCCL_SHRINK_DEFAULT));
    for (int i = 0; i < 4; i++) {
        firsts[i] = hashes[i] = user_properties(comms[i]).commHash;
        for (int earlier = 0; earlier < i; earlier++)
            CHECK(hashes[earlier] != hashes[i]);
    }
    rank_broadcast(user->self, 0, firsts, sizeof firsts);
    CHECK(memcmp(firsts, hashes, sizeof hashes) == 0);
    for (int i = 1; i < 4; i++)
        CHECK_NCCL(ncclCommDestroy(comms[i]));
}

#define CHECK_LACKS(call, what) (CHECK_REFUSED(call, ncclInvalidUsage, what), check_named(#call))

static void check_named(const char *call)
{
    char *function = strndup(call, strcspn(call, "("));
    CHECK_CONTAINS(ncclGetLastError(NULL), function);
    free(function);
}

static void check_refusals(const struct user *user)
{
    ncclComm_t comm = user->comm;
    ncclTeam_t team = ncclTeamWorld(comm);
    ncclWindow_t window = NULL;
    ncclDevCommRequirements_t needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    ncclDevResourceRequirements_t need;
    ncclDevComm_t device_comm;
    ncclCftLeId endpoint = 0;
    size_t offset = 0;
    void *pointer = NULL;
    CHECK_NCCL(ncclCommWindowRegister(comm, user->in, sizeof(int), &window, NCCL_WIN_DEFAULT));
    const char *api = "device API";
    CHECK_LACKS(ncclDevCommCreate(comm, &needs, &device_comm), api);
    CHECK_LACKS(ncclDevCommDestroy(comm, &device_comm), api);
    CHECK_LACKS(ncclGetLsaDevicePointer(window, 0, 0, &pointer), api);
    CHECK_LACKS(ncclGetPeerDevicePointer(window, 0, 0, &pointer), api);
    CHECK_LACKS(ncclGetLsaMultimemDevicePointer(window, 0, &pointer), api);
    CHECK_LACKS(ncclGetMultimemDevicePointer(window, 0, (ncclMultimemHandle_t){0}, &pointer), api);
    CHECK_LACKS(ncclGetMultimemDeviceLeInfo(window, 0, &endpoint, &offset), api);
    CHECK_LACKS(ncclGetPeerDeviceLeInfo(window, 0, 0, &endpoint, &offset), api);
    CHECK_LACKS(ncclGetCftDeviceLeInfo(window, 0, 0, team, &endpoint, &offset), api);
    CHECK_LACKS(ncclLsaBarrierCreateRequirement(team, 1, NULL, &need), api);
    CHECK_LACKS(ncclGinBarrierCreateRequirement(comm, team, 1, NULL, &need), api);
    CHECK_LACKS(ncclLLA2ACreateRequirement(1, ncclLLA2ACalcSlots(1, 1), NULL, &need), api);
    CHECK_EQUAL(ncclLLA2ACalcSlots(5, 17), 15);

    CHECK_LACKS(ncclPutSignal(user->in, 1, ncclInt, 0, window, 0, 0, 0, 0, comm, 0), "one-sided");
    CHECK_LACKS(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 1}, comm, 0), "one-sided");
    CHECK_NCCL(ncclGroupStart());
    CHECK_LACKS(ncclSignal(0, 0, 0, 0, comm, 0), "one-sided");
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidUsage);

    ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
    CHECK_NCCL(ncclSetEncryption(&encryption));
    encryption.mode = NCCL_ENCRYPTION_MODE_PSK;
    encryption.psk = "a secret";
    CHECK_LACKS(ncclSetEncryption(&encryption), "no encryption");
}

static void ask_a_communicator(const struct rank *self)
{
    struct user user = user_open(self);
    check_properties(&user);
    check_hashes(&user);
    check_refusals(&user);
    CHECK_EQUAL(user_sum(&user, user.comm, 1), 2);
    user_close(&user);
}

Test(queries, the_properties_say_beforehand_what_is_refused)
{
    user_run(ask_a_communicator, 2, 0, NULL);
}

static ncclParamHandle_t bind_key(const char *key, const char *expected)
{
    ncclParamHandle_t handle = NULL;
    const char *text = NULL;
    int length = -1;
    CHECK_NCCL(ncclParamGetParameter(key, &text, &length));
    CHECK_TEXT(text, expected);
    CHECK_EQUAL(length, strlen(expected));
    CHECK_NCCL(ncclParamBind(&handle, key));
    CHECK_NCCL(ncclParamGetStr(handle, &text));
    CHECK_TEXT(text, expected);
    return handle;
}

#define CHECK_NUMBER(suffix, type, handle, expected)                                               \
    do {                                                                                           \
        type numbers[2] = {7, 7};                                                                  \
        CHECK_NCCL(ncclParamGet##suffix(handle, numbers));                                         \
        CHECK(numbers[0] == (expected) && numbers[1] == 7);                                        \
    } while (0)

static void read_numbers(void)
{
    ncclParamHandle_t class = bind_key("NCCL_IB_TC", "160");
    CHECK_NUMBER(U8, uint8_t, class, 160);
    CHECK_NUMBER(U16, uint16_t, class, 160);
    CHECK_NUMBER(U32, uint32_t, class, 160);
    CHECK_NUMBER(U64, uint64_t, class, 160);
    CHECK_NUMBER(I16, int16_t, class, 160);
    CHECK_NUMBER(I32, int32_t, bind_key("NCCL_DEBUG", "INFO"), 3);
    CHECK_NUMBER(I64, int64_t, bind_key("NCCL_P2P_DISABLE", "1"), 1);
    CHECK_NUMBER(I8, int8_t, bind_key("NCCL_SHM_DISABLE", "0"),
                 0); /* as Gyre's own variable wins */
    CHECK_REFUSED(ncclParamGetI8(class, &(int8_t){0}), ncclInvalidArgument, "not of this type");
}

static void read_parameters(const struct rank *self)
{
    (void)self;
    const ncclResult_t bad = ncclInvalidArgument;
    read_numbers();
    bind_key("NCCL_COMM_ID", "");
    ncclParamHandle_t host = bind_key("NCCL_HOSTID", "left");
    char raw[8] = "";
    int count = 0;
    CHECK_RESULT(ncclParamGet(host, raw, 4, &count), bad);
    CHECK(count == 5 && !raw[0]);
    CHECK_NCCL(ncclParamGet(host, raw, count, &count));
    CHECK_TEXT(raw, "left");
    CHECK_RESULT(ncclParamGetI32(host, &count), bad);
    CHECK_REFUSED(ncclParamGetI32((ncclParamHandle_t)raw, &count), bad, "ncclParamBind");
    CHECK_REFUSED(ncclParamBind(&host, "NCCL_ALGO"), bad, "NCCL_ALGO");

    const char **keys = NULL;
    CHECK_NCCL(ncclParamGetAllParameterKeys(&keys, &count));
    ncclParamDumpAll();
    char *log = rank_output();
    CHECK_CONTAINS(log, "NCCL_HOSTID=left");
    CHECK(count > 0);
    for (int i = 0; i < count; i++)
        CHECK_CONTAINS(log, keys[i]);
    free(log);
}

Test(queries, parameters_have_the_values_that_are_in_force)
{
    user_run(read_parameters, 1, 0,
             (const char *[]){"NCCL_HOSTID=left", "NCCL_DEBUG=INFO",
                              "GYRE_LOG=", "NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1",
                              "GYRE_SHM=on", "GYRE_RDMA_TRAFFIC_CLASS=160", NULL});
}

static void explain(const struct rank *self)
{
    (void)self;
    CHECK_TEXT(ncclGetErrorString(ncclInvalidArgument), "invalid argument");
    CHECK_RESULT(ncclGetVersion(NULL), ncclInvalidArgument);
    const char *first = ncclGetErrorString(ncclInvalidArgument);
    CHECK_RESULT(ncclCommRevoke(NULL, 9), ncclInvalidArgument);
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidUsage);
    CHECK_TEXT(first, "invalid argument (Gyre's ncclGetVersion: version is NULL)");
    CHECK_CONTAINS(ncclGetErrorString(ncclInvalidArgument), "the flags are 9");
    CHECK_CONTAINS(ncclGetErrorString(ncclInvalidUsage), "no ncclGroupStart");
    CHECK_TEXT(ncclGetErrorString(ncclSuccess), "no error");
    CHECK_TEXT(ncclGetErrorString(ncclTimeout), "timeout");
    CHECK_TEXT(ncclGetErrorString(ncclNumResults), "an unknown result");
}

Test(queries, a_results_string_has_its_latest_cause)
{
    user_run(explain, 1, 0, (const char *[]){"GYRE_LOG=off", NULL});
}
