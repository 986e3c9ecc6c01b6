/* The all-reduce kernels that servers use, as a driver. Their libraries choose between a one-shot
 * and a two-shot kernel by thresholds for NVLink. This times both before each row, and takes the
 * quicker. */
#include "base/util.h"
#include "bench/buffers.h"
#include "bench/cells.h"
#include "bench/job.h"
#include "bench/kernel_peers/peer.h"
#include "bench/timing.h"
#include "cli/common/flag.h"
#include "cli/common/say.h"

static const char introduction[] =
    "Usage: gyre run -n N bench-kernels PEER FILE OP [OPTION...]\n"
    "\n"
    "Measures the kernels of flashinfer, symm-mem or vllm as gyre bench measures Gyre. FILE is "
    "from\n"
    "bench/get-kernels. They have allreduce, and flashinfer also rmsnorm, with --dtype bf16.\n";

#define MOST_BYTES (512 * MIB) /* they count elements in ints */
#define TRIAL_BYTES (32 * MIB)

enum {
    MOST_TRIAL_CALLS = 32,
    TRIAL_REPEATS = 3
};

static struct {
    const struct peer *peer;
    const char *file;
    struct peer_job job;
    enum algorithm algorithm;
} self;

static void open_rank(struct rank *rank)
{
    gyre_driver_join(rank, false);
    if (rank->size > PEER_MOST_RANKS)
        say_misuse("this takes at most %d ranks", PEER_MOST_RANKS);
    size_t bytes = buffers_round(cells_most_bytes(rank->options, rank->size, MODE_COUNT));
    if (bytes > MOST_BYTES)
        say_misuse("this takes at most 512 MiB");
    self.job = (struct peer_job){.rank = rank,
                                 .sharing = (int)divide_up(rank->size, device_survey().count),
                                 .most_bytes = bytes};

    void *workspace =
        device_allocate(buffers_round(PEER_FLAGS_BYTES + self.peer->workspace_bytes(&self.job)));
    device_set(rank->stream, workspace, 0, PEER_FLAGS_BYTES);
    self.job.workspaces = ipc_map(rank->comm, workspace);
}

static void close_rank(struct rank *rank)
{
    ipc_unmap(rank->comm, &self.job.workspaces);
    device_free(self.job.workspaces.of_rank[rank->rank]);
    require_ok(gyre_comm_destroy(rank->comm));
}

/* Ordinary memory that the other ranks map, as vLLM's buffers are once a graph has been captured.
 * The input comes first. */
static void *allocate(struct rank *rank, size_t bytes)
{
    void *buffer = device_allocate(bytes);
    if (!self.job.inputs.of_rank[rank->rank]) {
        self.job.inputs = ipc_map(rank->comm, buffer);
    } else {
        self.job.outputs = ipc_map(rank->comm, buffer);
        self.peer->open(&self.job, self.file);
        device_wait(rank->stream);
    }
    return buffer;
}

static void release(struct rank *rank, void *buffer)
{
    bool is_input = buffer == self.job.inputs.of_rank[rank->rank];
    ipc_unmap(rank->comm, is_input ? &self.job.inputs : &self.job.outputs);
    device_free(buffer);
}

static void launch(struct rank *rank, const struct call *call)
{
    (void)rank;
    self.peer->launch(&self.job, call, self.algorithm);
}

static uint64_t time_trial(struct rank *rank, const struct call *call)
{
    size_t calls = divide_up(TRIAL_BYTES, greatest(call_block_bytes(call), 1));
    timing_call_once(rank, call);
    struct burst burst = burst_create(rank, call, NULL, least(calls, MOST_TRIAL_CALLS));
    uint64_t best = UINT64_MAX;
    for (int i = 0; i < TRIAL_REPEATS; i++)
        best = least(best, timing_run(&burst, 1, NULL));
    burst_destroy(&burst);
    return best;
}

static void choose_algorithm(struct rank *rank, const struct call *call)
{
    bool takes_one_shot = self.peer->takes(call, ONE_SHOT);
    self.algorithm = takes_one_shot ? ONE_SHOT : TWO_SHOT;
    if (!takes_one_shot || !self.peer->takes(call, TWO_SHOT))
        return;
    uint64_t one_shot = time_trial(rank, call);
    self.algorithm = TWO_SHOT;
    if (one_shot <= time_trial(rank, call))
        self.algorithm = ONE_SHOT;
}

static const char *name_algorithm(struct rank *rank)
{
    (void)rank;
    return self.algorithm == ONE_SHOT ? "one-shot" : "two-shot";
}

static void check_options(const struct options *options)
{
    if (options->ranks || options->memory == MEMORY_HOST || !mode_has_graph(options->mode))
        say_misuse("this takes GPU memory and --mode graph or chain, under a launcher");
    if (options->dtype != GYRE_BF16 || options->op != GYRE_SUM)
        say_misuse("this takes only sums of bf16");
    for (size_t i = 0; i < options->operation_count; i++) {
        enum operation_kind kind = options->operations[i];
        if (kind != OPERATION_ALLREDUCE && (kind != OPERATION_RMSNORM || !self.peer->has_norm))
            say_misuse("%s has no such %s", self.peer->name, operations[kind].name);
    }
}

int main(int argc, char **argv)
{
    say_as("bench-kernels");
    /* With too few words, the parser gives the help or the complaint. */
    int own = argc > 3 && argv[1][0] != '-' ? 2 : 0;
    struct options options = options_parse(argc - own, argv + own, introduction);
    const struct peer *peers[] = {&flashinfer_peer, &symm_mem_peer, &vllm_peer};
    const char *names[] = {peers[0]->name, peers[1]->name, peers[2]->name};
    self.peer = peers[flag_choice("PEER", argv[1], names, COUNT_OF(names))];
    self.file = argv[2];
    check_options(&options);
    options.memory = MEMORY_GPU;
    options.buffers = BUFFERS_ALLOC;

    const struct driver driver = {
        .name = self.peer->name,
        .init = gyre_driver.init,
        .finalize = gyre_driver.finalize,
        .open = open_rank,
        .close = close_rank,
        .agree = gyre_driver_agree,
        .prepare = choose_algorithm,
        .call = launch,
        .allocate = allocate,
        .release = release,
        .transport = name_algorithm,
    };
    return job_run(&driver, options);
}
