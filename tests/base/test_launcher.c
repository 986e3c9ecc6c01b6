#include "load.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define OPEN_MPI "OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE=4"
#define SLURM_STEP                                                                                 \
    "SLURM_JOB_ID=812", "SLURM_STEP_ID=0", "SLURM_PROCID=9", "SLURM_STEP_NUM_TASKS=11",            \
        "SLURM_NTASKS=64", "SLURM_NODEID=2", "SLURM_STEP_TASKS_PER_NODE=4(x2),3",                  \
        "SLURM_STEP_NODELIST=node[03-04,9]"

/* The first of two entries with one name counts, so a test overrides these lists from the front. */
#define FROM(...) load_quietly(ENVIRONMENT(__VA_ARGS__), NULL)

static void expect_place(struct config config, int rank, int size, int local_size)
{
    cr_expect(config.rank == rank && config.size == size && config.local_size == local_size,
              "got %d of %d (%d here), not %d of %d (%d here)", config.rank, config.size,
              config.local_size, rank, size, local_size);
}

static long derived_port(struct config config, const char *host)
{
    char *colon = strrchr(config.address, ':');
    cr_assert_not_null(colon, "no address on %s", host);
    *colon = '\0';
    cr_expect_str_eq(config.address, host);
    long port = strtol(colon + 1, NULL, 10);
    cr_expect(port >= 20000 && port < 29000);
    return port;
}

Test(launcher, torchrun_gives_its_place_and_a_port_far_from_its_own)
{
    struct config config =
        FROM("RANK=5", "WORLD_SIZE=8", "LOCAL_WORLD_SIZE=4", "MASTER_ADDR=a", "MASTER_PORT=29500");
    expect_place(config, 5, 8, 4);
    cr_expect_str_eq(config.address, "a:22500");
    cr_expect_str_eq(FROM("MASTER_ADDR=a", "MASTER_PORT=29501").address, "a:22501");
    cr_expect_str_eq(FROM("MASTER_ADDR=fd00::1", "MASTER_PORT=7").address, "[fd00::1]:20007");
    cr_expect_str_eq(FROM("MASTER_ADDR=[::1]", "MASTER_PORT=65535").address, "[::1]:22535");
    for (int port = 19999; port < 30000; port += 100) {
        char variable[32];
        (void)snprintf(variable, sizeof variable, "MASTER_PORT=%d", port);
        config = FROM("MASTER_ADDR=a", variable);
        for (int i = 0; i < DERIVED_PORTS; i++)
            cr_expect_geq(abs(config.job.ports[i] - port), 2000);
    }
}

Test(launcher, a_launch_is_known_only_where_all_its_ranks_agree_on_it)
{
    uint64_t step = FROM(SLURM_STEP).job.launch;
    cr_expect(step != 0 && step != FROM("SLURM_STEP_ID=1", SLURM_STEP).job.launch);
    cr_expect_eq(FROM("SLURM_PROCID=0", "SLURM_NODEID=0", SLURM_STEP).job.launch, step);
    cr_expect_eq(FROM("RANK=9", "WORLD_SIZE=11", SLURM_STEP).job.launch, step);
    cr_expect_eq(FROM("RANK=9", "WORLD_SIZE=22", SLURM_STEP).job.launch, 0);
    cr_expect_eq(FROM("GYRE_RANK=9", "GYRE_SIZE=11", SLURM_STEP).job.launch, 0);
    cr_expect_eq(FROM("PMI_RANK=0", "PMI_SIZE=4", "MPI_LOCALNRANKS=2", "PMI_PORT=a:1").job.launch,
                 0);
}

Test(launcher, open_mpi_on_one_host_meets_at_its_jobs_port)
{
    char *const all_here = "OMPI_COMM_WORLD_LOCAL_SIZE=4";
    struct config config = FROM(OPEN_MPI, all_here, "PMIX_NAMESPACE=job@1");
    expect_place(config, 1, 4, 4);
    long port = derived_port(config, "127.0.0.1");
    config = FROM("OMPI_COMM_WORLD_RANK=3", OPEN_MPI, all_here, "PMIX_NAMESPACE=job@1");
    cr_expect_eq(derived_port(config, "127.0.0.1"), port);
    config = FROM(OPEN_MPI, all_here, "PMIX_NAMESPACE=job@2");
    cr_expect_neq(derived_port(config, "127.0.0.1"), port);
    derived_port(FROM(OPEN_MPI, all_here, "OMPI_MCA_ess_base_jobid=77"), "127.0.0.1");
}

Test(launcher, mpirun_on_several_hosts_gives_no_address)
{
    struct config config =
        FROM(OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE=2", "PMIX_NAMESPACE=job@1", SLURM_STEP);
    expect_place(config, 1, 4, 2);
    cr_expect_str_eq(config.address, "");
}

Test(launcher, mpich_ranks_find_one_port_through_different_sockets)
{
    long ports[2];
    for (int rank = 0; rank < 2; rank++) {
        int ends[2];
        char descriptor[32];
        cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
        (void)snprintf(descriptor, sizeof descriptor, "PMI_FD=%d", ends[1]);
        struct config config =
            FROM(rank ? "PMI_RANK=1" : "PMI_RANK=0", "PMI_SIZE=2", "MPI_LOCALNRANKS=2", descriptor);
        expect_place(config, rank, 2, 2);
        ports[rank] = derived_port(config, "127.0.0.1");
    }
    cr_expect_eq(ports[0], ports[1]);
    cr_expect_str_eq(FROM("PMI_RANK=0", "PMI_SIZE=2", "MPI_LOCALNRANKS=2", "PMI_FD=99999").address,
                     "");
}

Test(launcher, a_slurm_step_meets_on_its_first_node)
{
    expect_place(FROM(SLURM_STEP), 9, 11, 3);
    expect_place(FROM("SLURM_NODEID=1", SLURM_STEP), 9, 11, 4);
    expect_place(FROM("SLURM_NODEID=3", SLURM_STEP), 9, 11, CONFIG_UNSET);

    long port = derived_port(FROM(SLURM_STEP), "node03");
    cr_expect_eq(derived_port(FROM("PMI_RANK=9", "PMI_SIZE=11", SLURM_STEP), "node03"), port);
    cr_expect_neq(derived_port(FROM("SLURM_STEP_ID=1", SLURM_STEP), "node03"), port);
    cr_expect_neq(derived_port(FROM("SLURM_JOB_ID=813", SLURM_STEP), "node03"), port);
    derived_port(FROM("SLURM_STEP_NODELIST=a,b[1-2]", SLURM_STEP), "a");
    derived_port(FROM("SLURM_STEP_NODELIST=r[1-2]n[07,8]-ib,c", SLURM_STEP), "r1n07-ib");
    derived_port(FROM("SLURM_NODEID=0", "SLURM_STEP_TASKS_PER_NODE=11", SLURM_STEP), "127.0.0.1");
}

Test(launcher, a_batch_script_is_not_a_rank)
{
    expect_place(FROM("SLURM_JOB_ID=812", "SLURM_PROCID=0", "SLURM_NTASKS=8"), -1, -1, -1);
    expect_place(FROM("SLURM_PROCID=1", "SLURM_NTASKS=8"), 1, 8, -1);
}

Test(launcher, the_innermost_launcher_gives_rank_and_size_as_a_pair)
{
    expect_place(FROM(SLURM_STEP, OPEN_MPI, "RANK=0", "WORLD_SIZE=2"), 0, 2, -1);
    expect_place(FROM(SLURM_STEP, "PMI_RANK=2", "PMI_SIZE=11", "MPI_LOCALNRANKS=1"), 2, 11, 1);
    expect_place(FROM(SLURM_STEP, "WORLD_SIZE=2"), 9, 11, 3);
    expect_place(FROM("RANK=0", "OMPI_COMM_WORLD_SIZE=4"), -1, -1, -1);
}

Test(launcher, each_launcher_gives_the_local_rank)
{
    cr_expect_eq(FROM("RANK=5", "WORLD_SIZE=8", "LOCAL_RANK=2").local_rank, 2);
    cr_expect_eq(FROM(OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_RANK=0").local_rank, 0);
    cr_expect_eq(
        FROM("PMI_RANK=5", "PMI_SIZE=8", "MPI_LOCALRANKID=2", "MPI_LOCALNRANKS=4").local_rank, 2);
    cr_expect_eq(FROM(SLURM_STEP, "SLURM_LOCALID=2").local_rank, 2);
    cr_expect_eq(FROM(SLURM_STEP, "SLURM_LOCALID=2", "PMI_RANK=9", "PMI_SIZE=11").local_rank, 2);
    cr_expect_eq(FROM(SLURM_STEP, "SLURM_LOCALID=2", "GYRE_RANK=9", "GYRE_SIZE=11").local_rank, 2);
    cr_expect_eq(FROM(SLURM_STEP, "SLURM_LOCALID=2", "GYRE_LOCAL_RANK=1").local_rank, 1);
    cr_expect_eq(FROM("GYRE_RANK=3", "GYRE_SIZE=4", "GYRE_LOCAL_SIZE=4").local_rank, 3);
    cr_expect_eq(FROM("GYRE_RANK=5", "GYRE_SIZE=8", "GYRE_LOCAL_SIZE=4").local_rank, 1);
    cr_expect_eq(FROM("GYRE_RANK=0", "GYRE_SIZE=1").local_rank, 0);
}

Test(launcher, the_local_rank_is_not_guessed_or_taken_from_an_outer_launcher)
{
    cr_expect_eq(FROM("GYRE_RANK=1", "GYRE_SIZE=2").local_rank, CONFIG_UNSET);
    cr_expect_eq(FROM(SLURM_STEP).local_rank, CONFIG_UNSET);
    cr_expect_eq(FROM(SLURM_STEP, "SLURM_LOCALID=2", OPEN_MPI).local_rank, CONFIG_UNSET);
    cr_expect_eq(
        FROM(SLURM_STEP, "SLURM_LOCALID=0", "RANK=5", "WORLD_SIZE=8", "LOCAL_RANK=1").local_rank,
        1);
    cr_expect_eq(FROM(OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_RANK=0", "GYRE_RANK=1", "GYRE_SIZE=4",
                      "GYRE_LOCAL_SIZE=4")
                     .local_rank,
                 1);
}

Test(launcher, gyres_own_variables_win)
{
    struct config config = FROM(SLURM_STEP, "GYRE_RANK=1", "GYRE_SIZE=2");
    expect_place(config, 1, 2, CONFIG_UNSET);
    cr_expect_str_eq(config.address, "");
    config = FROM("MASTER_ADDR=a", "MASTER_PORT=x", "NCCL_COMM_ID=b:2", "GYRE_ADDRESS=c:3",
                  "NCCL_DEBUG=INFO", "GYRE_LOG=warn", "NCCL_P2P_DISABLE=1", "GYRE_GPU_PEER=on",
                  "NCCL_SHM_DISABLE=1", "GYRE_TRANSPORT=shm");
    cr_expect_str_eq(config.address, "c:3");
    cr_expect(config.log == LOG_WARN && config.gpu_peer && config.shm);
}

Test(launcher, nccls_variables_map_onto_settings)
{
    struct config config = FROM("NCCL_COMM_ID=b:2", "MASTER_ADDR=a", "MASTER_PORT=7",
                                "NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=0");
    cr_expect_str_eq(config.address, "b:2");
    cr_expect(!config.gpu_peer && config.shm);
    cr_expect_not(FROM("NCCL_SHM_DISABLE=true").shm);
    cr_expect_not(FROM("NCCL_IB_DISABLE=1").rdma);
    cr_expect_eq(FROM("NCCL_MAX_CTAS=16").gpu_max_blocks, 16);
    cr_expect_eq(FROM("NCCL_MAX_CTAS=1").gpu_max_blocks, 2);
    cr_expect(FROM("NCCL_IB_DISABLE=1", "GYRE_RDMA=on").rdma);
    cr_expect(FROM("NCCL_IB_DISABLE=1", "GYRE_TRANSPORT=rdma").rdma);
    cr_expect_eq(FROM("NCCL_DEBUG=VERSION").log, LOG_WARN);
    cr_expect_eq(FROM("NCCL_DEBUG=info").log, LOG_INFO);
    cr_expect_eq(FROM("NCCL_DEBUG=TRACE").log, LOG_DEBUG);
}

static struct config expect_ignored(const char *name, char *const *environment)
{
    struct loaded loaded = load(environment, NULL);
    cr_expect_eq(loaded.log.writes, 1, "%s", name);
    expect_contains(loaded.log.text, name);
    return loaded.config;
}

Test(launcher, a_malformed_variable_is_only_a_warning)
{
    char *const ranks[] = {"RANK=gold", "RANK=-1", "RANK=2", "RANK=4294967296"};
    for (size_t i = 0; i < sizeof ranks / sizeof *ranks; i++)
        expect_place(expect_ignored("RANK", ENVIRONMENT(ranks[i], "WORLD_SIZE=2", SLURM_STEP)), -1,
                     -1, -1);
    expect_ignored("WORLD_SIZE", ENVIRONMENT("RANK=0", "WORLD_SIZE=5000"));
    expect_ignored("LOCAL_WORLD_SIZE", ENVIRONMENT("RANK=0", "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=3"));
    expect_ignored("MASTER_PORT", ENVIRONMENT("MASTER_ADDR=a", "MASTER_PORT=65536"));
    expect_ignored("SLURM_LOCALID", ENVIRONMENT("SLURM_LOCALID=3", SLURM_STEP));
    expect_ignored("MASTER_ADDR", ENVIRONMENT("MASTER_ADDR=a b", "MASTER_PORT=7"));
    expect_ignored("SLURM_STEP_NODELIST", ENVIRONMENT("SLURM_STEP_NODELIST=n[1-", SLURM_STEP));
    expect_ignored("NCCL_COMM_ID", ENVIRONMENT("NCCL_COMM_ID=nowhere"));
    expect_ignored("NCCL_DEBUG", ENVIRONMENT("NCCL_DEBUG=loud"));
    cr_expect(expect_ignored("NCCL_SHM_DISABLE", ENVIRONMENT("NCCL_SHM_DISABLE=maybe")).shm);
}
