/* What a communicator is. Gyre has no device API, so in its terms each rank is alone in the team
 * whose memory it can load and store, and all ranks are on one rail. */
#include "nccl/comm.h"
#include "nccl/driver.h"

#include <string.h>

static ncclResult_t describe(const char *function, ncclComm_t handle,
                             ncclCommProperties_t *properties)
{
    struct comm *comm = NULL;
    ncclResult_t result = comm_hold(function, handle, FORMED | DEPARTED, &comm);
    if (result != ncclSuccess)
        return result;
    memset(properties, 0, sizeof *properties);
    properties->rank = comm->rank;
    properties->nRanks = properties->nLsaTeams = comm->size;
    properties->cudaDev = comm->device;
    properties->commHash = comm->hash;
    comm_drop(comm);
    return ncclSuccess;
}

static ncclResult_t read_number(const char *function, ncclComm_t comm, size_t offset, int *number)
{
    ncclCommProperties_t all;
    ncclResult_t result =
        number ? describe(function, comm, &all) : fail_null(function, "the place for the answer");
    if (result == ncclSuccess)
        memcpy(number, (const char *)&all + offset, sizeof *number);
    return result;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size)
{
    return read_number(__func__, comm, offsetof(ncclCommProperties_t, nRanks), size);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return read_number(__func__, comm, offsetof(ncclCommProperties_t, rank), rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    return read_number(__func__, comm, offsetof(ncclCommProperties_t, cudaDev), device);
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties)
{
    if (!properties)
        return fail_null(__func__, "the place for the answer");
    if (!IS_INITIALIZED(properties, rank))
        return fail(ncclInvalidUsage, __func__,
                    "start the properties from NCCL_COMM_PROPERTIES_INITIALIZER");
    ncclCommProperties_t all;
    ncclResult_t result = describe(__func__, comm, &all);
    if (result != ncclSuccess)
        return result;
    all.nvmlDev = driver_find_nvml_index(all.cudaDev);
    size_t start = offsetof(ncclCommProperties_t, rank);
    size_t end = properties->size < sizeof all ? properties->size : sizeof all;
    memcpy((char *)properties + start, (const char *)&all + start, end - start);
    return ncclSuccess;
}

/* A bad handle gives a team of no ranks. */
static ncclTeam_t everyone(const char *function, ncclComm_t comm)
{
    ncclCommProperties_t all;
    if (describe(function, comm, &all) != ncclSuccess)
        return (ncclTeam_t){0};
    return (ncclTeam_t){.nRanks = all.nRanks, .rank = all.rank, .stride = 1};
}

static ncclTeam_t alone(const char *function, ncclComm_t comm)
{
    int count = everyone(function, comm).nRanks > 0;
    return (ncclTeam_t){.nRanks = count, .rank = 0, .stride = count};
}

ncclTeam_t ncclTeamWorld(ncclComm_t comm)
{
    return everyone(__func__, comm);
}

ncclTeam_t ncclTeamRail(ncclComm_t comm)
{
    return everyone(__func__, comm);
}

ncclTeam_t ncclTeamLsa(ncclComm_t comm)
{
    return alone(__func__, comm);
}

ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode)
{
    (void)mode;
    return alone(__func__, comm);
}

ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm)
{
    return alone(__func__, comm);
}

/* Renumbers `rank` of `from`. Both teams are seen from the calling rank. */
static int renumber(ncclTeam_t from, int rank, ncclTeam_t to)
{
    return to.nRanks > 0 ? (int)(to.rank + ((int64_t)rank - from.rank) * from.stride) : -1;
}

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank)
{
    return renumber(team, rank, everyone(__func__, comm));
}

int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank)
{
    return renumber(team, rank, alone(__func__, comm));
}
