#include "config/launcher.h"

#include "base/util.h"
#include "config/nccl_variables.h"
#include "config/setting.h"

#include <stdio.h>
#include <sys/socket.h>

/* Derived ports lie below torchrun's (29400, 29500), Kubernetes' node ports and the ephemeral
 * range. */
enum {
    FIRST_PORT = 20000,
    PORT_COUNT = 9000,
    LONGEST_STRIDE = 999 /* between the ports of one job */
};

enum launcher_kind {
    TORCHRUN,
    OPEN_MPI,
    PMI,
    SLURM
};

struct launcher {
    enum launcher_kind kind;
    const char *rank;
    const char *size;
    const char *local_rank;
    const char *local_size;
};

/* Innermost first, because a process inherits the variables of every launcher around it. */
static const struct launcher launchers[] = {
    {TORCHRUN, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {OPEN_MPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {PMI, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {SLURM, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
    {SLURM, "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_TASKS_PER_NODE"},
};

static bool is_set(char *const *environment, const char *name)
{
    return span_of_variable(environment, name).length > 0;
}

static bool read_integer(char *const *environment, const char *name, uint64_t *value)
{
    return parse_integer(span_of_variable(environment, name), value) == PARSE_OK;
}

static void offer_variable(struct config *config, enum setting_id id, char *const *environment,
                           const char *name)
{
    setting_offer(config, id, span_of_variable(environment, name), name);
}

/* ---- Rank and size --------------------------------------------------------------------------- */

static bool applies(const struct launcher *launcher, char *const *environment)
{
    /* A batch script has a rank and a size too, but it is one process and no step. */
    if (launcher->kind == SLURM && is_set(environment, "SLURM_JOB_ID") &&
        !is_set(environment, "SLURM_STEP_ID"))
        return false;

    /* `srun --mpi=pmi2` repeats its numbers as PMI's, and its own variables say more. */
    uint64_t size;
    uint64_t step_size;
    if (launcher->kind == PMI && !is_set(environment, launcher->local_size) &&
        read_integer(environment, launcher->size, &size) &&
        read_integer(environment, "SLURM_STEP_NUM_TASKS", &step_size) && size == step_size)
        return false;

    return is_set(environment, launcher->rank) && is_set(environment, launcher->size);
}

static const struct launcher *find_launcher(char *const *environment)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        if (applies(&launchers[i], environment))
            return &launchers[i];
    }
    return NULL;
}

/* This node's entry in a list such as "4(x2),3"; empty if it has none. */
static struct span slurm_local_size(char *const *environment, struct span list)
{
    uint64_t node = 0;
    if (!read_integer(environment, "SLURM_NODEID", &node) && span_contains(list, ","))
        return span_of(NULL);
    do {
        struct span tasks = span_take(&list, DIGITS);
        uint64_t nodes = 1;
        if (span_skip(&list, "(x") &&
            (parse_integer(span_take(&list, DIGITS), &nodes) != PARSE_OK || !span_skip(&list, ")")))
            break;
        if (node < nodes)
            return tasks;
        node -= nodes;
    } while (span_skip(&list, ","));
    return span_of(NULL);
}

static void offer_local_rank(struct config *config, const struct launcher *launcher,
                             char *const *environment)
{
    if (config->origins[SETTING_LOCAL_RANK])
        return;
    /* One who sets `rank` inside a launcher's job of the same size numbers its ranks anew. */
    if (config->origins[SETTING_RANK] != launcher->rank && config->local_size == config->size)
        return;
    uint64_t number;
    int limit = config->local_size == CONFIG_UNSET ? config->size : config->local_size;
    if (read_integer(environment, launcher->local_rank, &number) && number >= (uint64_t)limit)
        log_write(LOG_WARN, "ignoring %s: it is not below %d", launcher->local_rank, limit);
    else
        offer_variable(config, SETTING_LOCAL_RANK, environment, launcher->local_rank);
}

/* A launcher may deal its ranks to several hosts in any order. One who sets `local_size` and no
 * `local_rank` gives each host a run of them. */
static void derive_local_rank(struct config *config, const struct launcher *launcher)
{
    int here = config->size == 1 ? 1 : config->local_size;
    bool is_dealt = launcher && config->origins[SETTING_LOCAL_SIZE] == launcher->local_size &&
                    here > 1 && here < config->size;
    if (config->origins[SETTING_LOCAL_RANK] || config->rank == CONFIG_UNSET ||
        here == CONFIG_UNSET || is_dealt)
        return;
    config->local_rank = config->rank % here;
    config->origins[SETTING_LOCAL_RANK] = config->origins[SETTING_RANK];
}

/* Returns whether the job in `config` is the launcher's. A bad pair does not fall back on an outer
 * launcher, whose numbers describe another job. */
static bool offer_place(struct config *config, const struct launcher *launcher,
                        char *const *environment)
{
    uint64_t rank;
    uint64_t size;
    if (!read_integer(environment, launcher->rank, &rank) ||
        !read_integer(environment, launcher->size, &size) || rank >= size || size > MAX_RANKS) {
        if (!config->origins[SETTING_RANK] || !config->origins[SETTING_SIZE])
            log_write(LOG_WARN, "ignoring %s and %s: they are not a rank below a size of 1 to %d",
                      launcher->rank, launcher->size, MAX_RANKS);
        return false;
    }
    offer_variable(config, SETTING_RANK, environment, launcher->rank);
    offer_variable(config, SETTING_SIZE, environment, launcher->size);
    if (config->size != (int)size)
        return false;

    struct span local = span_of_variable(environment, launcher->local_size);
    if (launcher->kind == SLURM)
        local = slurm_local_size(environment, local);
    uint64_t count;
    if (parse_integer(local, &count) == PARSE_OK && count > size)
        log_write(LOG_WARN, "ignoring %s: it is above %s", launcher->local_size, launcher->size);
    else
        setting_offer(config, SETTING_LOCAL_SIZE, local, launcher->local_size);
    if (config->rank == (int)rank)
        offer_local_rank(config, launcher, environment);
    return true;
}

/* ---- The job's identity ---------------------------------------------------------------------- */

/* FNV-1a. */
static uint64_t hash(struct span text)
{
    uint64_t value = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < text.length; i++)
        value = (value ^ (unsigned char)text.start[i]) * UINT64_C(0x100000001b3);
    return value;
}

static const char *hash_variable(char *const *environment, const char *name, uint64_t *identity)
{
    *identity = hash(span_of_variable(environment, name));
    return is_set(environment, name) ? name : NULL;
}

/* MPICH's launcher puts no job name in the environment. But one proxy process serves all the ranks
 * of a host, and the kernel knows who made the socket that it gave to each. */
static const char *identify_proxy(char *const *environment, uint64_t *identity)
{
    uint64_t descriptor;
    struct ucred proxy;
    socklen_t length = sizeof proxy;
    if (!read_integer(environment, "PMI_FD", &descriptor) || descriptor > INT32_MAX ||
        getsockopt((int)descriptor, SOL_SOCKET, SO_PEERCRED, &proxy, &length) != 0 ||
        proxy.pid <= 0)
        return NULL;
    *identity = (uint64_t)proxy.pid;
    return "PMI_FD";
}

/* Finds a number that the job's ranks share. Returns the variable that gave it, or NULL. */
static const char *identify_job(const struct config *config, const struct launcher *launcher,
                                char *const *environment, uint64_t *identity)
{
    const char *origin = NULL;
    uint64_t step;
    if (launcher->kind == TORCHRUN) {
        origin = hash_variable(environment, "TORCHELASTIC_RUN_ID", identity);
    } else if (launcher->kind == OPEN_MPI) {
        origin = hash_variable(environment, "OMPI_MCA_ess_base_jobid", identity);
        if (!origin)
            origin = hash_variable(environment, "PMIX_NAMESPACE", identity);
        /* Only 16 bits of Open MPI 4's number differ between jobs; this is random. */
        *identity += hash(span_of_variable(environment, "OMPI_MCA_orte_precondition_transports"));
    } else if (launcher->kind == PMI) {
        if (config->local_size != config->size)
            return NULL; /* each host has a proxy of its own */
        origin = hash_variable(environment, "PMI_PORT", identity);
        if (!origin)
            origin = identify_proxy(environment, identity);
    } else if (read_integer(environment, "SLURM_STEP_ID", &step)) {
        origin = hash_variable(environment, "SLURM_JOB_ID", identity);
        *identity += step; /* so the steps of one job never collide */
    }
    return origin;
}

/* A script may copy its launcher's numbers into RANK and WORLD_SIZE, and the job is then that
 * launcher's. One that is numbered by Gyre's own settings may take in several launches. */
static uint64_t identify_launch(const struct config *config, const struct launcher *innermost,
                                char *const *environment)
{
    if (config->origins[SETTING_RANK] != innermost->rank ||
        config->origins[SETTING_SIZE] != innermost->size)
        return 0;
    for (const struct launcher *launcher = innermost; launcher < launchers + COUNT_OF(launchers);
         launcher++) {
        uint64_t rank, size, identity;
        if (applies(launcher, environment) && read_integer(environment, launcher->rank, &rank) &&
            read_integer(environment, launcher->size, &size) && rank == (uint64_t)config->rank &&
            size == (uint64_t)config->size &&
            identify_job(config, launcher, environment, &identity))
            return identity;
    }
    return 0;
}

/* ---- The address ----------------------------------------------------------------------------- */

static void offer_address(struct config *config, struct span host, uint64_t identity,
                          const char *origin)
{
    struct job_identity job = {.seed = identity + hash(span_of(origin))};
    uint64_t stride = 1 + identity / PORT_COUNT % LONGEST_STRIDE;
    for (size_t i = 0; i < DERIVED_PORTS; i++)
        job.ports[i] = (uint16_t)(FIRST_PORT + (identity % PORT_COUNT + i * stride) % PORT_COUNT);

    /* With room to spare, so that a host that is too long is refused rather than cut. */
    char address[2 * CONFIG_TEXT_BYTES];
    bool bare_ipv6 = span_contains(host, ":") && host.start[0] != '[';
    (void)snprintf(address, sizeof address, bare_ipv6 ? "[%.*s]:%u" : "%.*s:%u",
                   SPAN_ARGUMENTS(host), (unsigned)job.ports[0]);
    setting_offer(config, SETTING_ADDRESS, span_of(address), origin);
    if (config->origins[SETTING_ADDRESS])
        config->job = job;
}

/* Scripts export these under every launcher. PyTorch's store holds the port itself, and the next
 * job's store the one after it; the derived ports are always 2,000 or more away. */
static void offer_master_address(struct config *config, char *const *environment)
{
    struct span host = span_of_variable(environment, "MASTER_ADDR");
    if (config->origins[SETTING_ADDRESS] || host.length == 0 || !is_set(environment, "MASTER_PORT"))
        return;
    uint64_t port;
    if (read_integer(environment, "MASTER_PORT", &port) && port >= 1 && port <= UINT16_MAX)
        offer_address(config, host, port, "MASTER_ADDR");
    else
        log_write(LOG_WARN, "ignoring MASTER_PORT: it is not a port from 1 to %d", UINT16_MAX);
}

/* "node[03-05,9],other" starts with node03, and "r[1-2]n[7,8]" with r1n7. */
static bool first_node(struct span list, char *node, size_t capacity)
{
    size_t length = 0;
    while (length < capacity) {
        struct span plain = span_take_until(&list, "[,");
        struct span number = span_of(NULL);
        bool ranged = span_skip(&list, "[");
        if (ranged) {
            number = span_take(&list, DIGITS);
            span_take(&list, DIGITS ",-");
            if (number.length == 0 || !span_skip(&list, "]"))
                return false;
        }
        length += (size_t)snprintf(node + length, capacity - length, "%.*s%.*s",
                                   SPAN_ARGUMENTS(plain), SPAN_ARGUMENTS(number));
        if (!ranged)
            break;
    }
    return length > 0 && length < capacity;
}

static void offer_first_node(struct config *config, char *const *environment, uint64_t identity)
{
    char node[CONFIG_TEXT_BYTES];
    if (!first_node(span_of_variable(environment, "SLURM_STEP_NODELIST"), node, sizeof node)) {
        log_write(LOG_WARN, "ignoring SLURM_STEP_NODELIST: it is not a list of nodes");
        return;
    }
    offer_address(config, span_of(node), identity, "SLURM_STEP_NODELIST");
    struct span own_node = span_of_variable(environment, "SLURMD_NODENAME");
    uint64_t task;
    if (own_node.length > 0 && read_integer(environment, "SLURM_LOCALID", &task)) {
        config->job.root_is_by_node = true;
        config->job.is_first_task = task == 0 && span_is(own_node, node);
    }
}

static void offer_derived_address(struct config *config, const struct launcher *launcher,
                                  char *const *environment)
{
    uint64_t identity = 0;
    const char *origin = identify_job(config, launcher, environment, &identity);
    if (!origin || launcher->kind == TORCHRUN)
        return;

    /* Loopback needs no key, so one host prefers it even where the node's name is known. */
    if (config->local_size == config->size) {
        offer_address(config, span_of("127.0.0.1"), identity, origin);
    } else if (launcher->kind == SLURM && is_set(environment, "SLURM_STEP_NODELIST")) {
        offer_first_node(config, environment, identity);
    }
}

void launcher_apply(struct config *config, char *const *environment)
{
    nccl_variables_apply(config, environment, NCCL_SYSTEM_FILE);
    offer_master_address(config, environment);
    const struct launcher *launcher = find_launcher(environment);
    if (launcher && offer_place(config, launcher, environment) && !config->origins[SETTING_ADDRESS])
        offer_derived_address(config, launcher, environment);
    if (launcher)
        config->job.launch = identify_launch(config, launcher, environment);
    derive_local_rank(config, launcher);
}
