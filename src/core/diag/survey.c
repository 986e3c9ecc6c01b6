#include "core/diag/survey.h"

#include "config/setting.h"
#include "core/comm/paths/paths.h"
#include "gpu/inventory.h"
#include "net/interface.h"
#include "net/shm/shm_folder.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

enum {
    LEAST_COMPUTE_CAPABILITY = 8,
    AMPLE_OPEN_FILES = 4096
};

#define AMPLE_LOCKED_MEMORY (1024 * MIB)

static void survey_report(const struct survey *survey, const char *topic, const char *name,
                          const char *value, const char *reason, const char *remedy)
{
    survey->report(&(gyre_fact){sizeof(gyre_fact), topic, name, value, reason, remedy},
                   survey->user);
}

static const char *remedy_for(const struct path *path, enum refusal refusal)
{
#define REMEDY(name, remedy) [REFUSAL_##name] = (remedy),
    static const char *const remedies[REFUSALS] = {REFUSAL_LIST(REMEDY)};
#undef REMEDY
    return refusal == REFUSAL_OTHER ? path->remedy : remedies[refusal];
}

/* ---- This machine, a topic at a time. What cannot be found out is a fact too. ---- */

static void report_host(const struct runtime *runtime, const struct survey *survey)
{
    const struct identity *identity = &runtime->net.identity;
    const char *origin = runtime->config->origins[SETTING_HOSTID];
    int cores = 0;
    for (size_t i = 0; i < COUNT_OF(identity->cores); i++)
        cores += __builtin_popcountll(identity->cores[i]);
    survey_report(survey, "host", "name", identity->hostname, "", "");
    survey_report(survey, "host", "identity", phrase_of("%016" PRIx64, identity->host).text,
                  phrase_of("from %s", origin ? origin : "the kernel's boot id").text, "");
    survey_report(survey, "host", "processors", phrase_of("%d", cores).text, "", "");
}

static void report_loop(const struct runtime *runtime, const struct survey *survey)
{
    const char *name = loop_name(runtime->net.loop);
    bool fell_back = runtime->config->loop == LOOP_AUTO && strcmp(name, "epoll") == 0;
    survey_report(survey, "loop", "backend", name, fell_back ? "io_uring does not work here" : "",
                  fell_back ? "allow io_uring in the seccomp profile and the io_uring_disabled "
                              "sysctl; or set GYRE_LOOP=epoll"
                            : "");
}

static void report_limits(const struct runtime *runtime, const struct survey *survey)
{
    struct rlimit files = {0}, locked = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_MEMLOCK, &locked);
    bool few = files.rlim_cur < AMPLE_OPEN_FILES;
    survey_report(survey, "limit", "open files", phrase_of("%ju", (uintmax_t)files.rlim_cur).text,
                  few ? "a process holds descriptors for each process that it deals with" : "",
                  few ? "raise `ulimit -n` for a job of hundreds of ranks" : "");
    const struct path *pinner = NULL;
    for (enum path_id id = 0; id < PATHS && locked.rlim_cur < AMPLE_LOCKED_MEMORY; id++) {
        if (runtime->net.wanted_paths >> id & 1 && path_table[id]->pins_memory)
            pinner = path_table[id];
    }
    survey_report(
        survey, "limit", "locked memory",
        locked.rlim_cur == RLIM_INFINITY ? "unlimited" : parse_show_size(locked.rlim_cur).text,
        pinner ? pinner->pins_memory : "", pinner ? remedy_for(pinner, REFUSAL_LOCKED_MEMORY) : "");
}

static void report_shm(const struct runtime *runtime, const struct survey *survey)
{
    struct error error;
    dev_t device = runtime->net.identity.shm_device - 1;
    if (shm_folder_try(&error) == GYRE_OK)
        survey_report(survey, "shm", SHM_FOLDER, "usable",
                      phrase_of("on device %u:%u", major(device), minor(device)).text, "");
    else
        survey_report(survey, "shm", SHM_FOLDER, "unusable", error.text,
                      remedy_for(&shm_path, error.refusal));
}

static void report_interface(const struct interface *interface, void *survey)
{
    static const char *const doubts[] = {[PROMISE_INFINIBAND] = "",
                                         [PROMISE_V4] = "",
                                         [PROMISE_V6] = "",
                                         [PROMISE_CONTAINER_BRIDGE] =
                                             "tried late: a container bridge",
                                         [PROMISE_LINK_LOCAL_V4] = "tried last: link-local",
                                         [PROMISE_LOOPBACK] = "within this host only",
                                         [PROMISE_LINK_LOCAL_V6] = "not used: link-local"};
    bool ruled_out = !interface->allowed && interface->promise < PROMISE_LOOPBACK;
    survey_report(survey, "interface", interface->name,
                  address_describe_host(&interface->address).text,
                  ruled_out ? "not used: the interface setting" : doubts[interface->promise], "");
}

static void report_gpu(const struct gpu_entry *gpu, void *survey)
{
    char uuid[2 * sizeof gpu->uuid + 1];
    sodium_bin2hex(uuid, sizeof uuid, gpu->uuid, sizeof gpu->uuid);
    struct phrase ordinal = phrase_of("%d", gpu->ordinal), reason = {""};
    const char *remedy = "";
    if (gpu->major < LEAST_COMPUTE_CAPABILITY) {
        reason = phrase_of("Gyre needs compute capability %d.0", LEAST_COMPUTE_CAPABILITY);
        remedy = "use host buffers, or a newer GPU";
    } else if (!gpu->shareable) {
        reason = phrase_of("the driver cannot hand its memory to another process");
        remedy = "use host buffers, or a driver with virtual memory management";
    } else if (gpu->others > 0) {
        reason = phrase_of("the driver reports peer access to %d of %d others", gpu->others_reached,
                           gpu->others);
        remedy = gpu->others_reached < gpu->others ? gpu_peer_path.remedy : "";
    }
    char value[256];
    (void)snprintf(value, sizeof value, "%s, sm_%d%d, GPU-%.8s-%.4s-%.4s-%.4s-%.12s", gpu->name,
                   gpu->major, gpu->minor, uuid, uuid + 8, uuid + 12, uuid + 16, uuid + 20);
    survey_report(survey, "gpu", ordinal.text, value, reason.text, remedy);
}

struct port_survey {
    const struct survey *survey;
    const struct path *path;
};

static void report_port(void *context, const char *name, const char *value,
                        const struct error *refusal)
{
    const struct port_survey *ports = context;
    survey_report(ports->survey, ports->path->name, name, value, refusal ? refusal->text : "",
                  refusal ? remedy_for(ports->path, refusal->refusal) : "");
}

static void report_settings(const struct config *config, const struct survey *survey)
{
    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        survey_report(survey, "setting", setting_table[id].name, setting_show(config, id).text,
                      phrase_of("from %s", setting_origin(config, id)).text, "");
}

void survey_machine(const struct runtime *runtime, struct survey *survey)
{
    struct error error;
    struct address_list chosen;
    report_host(runtime, survey);
    report_loop(runtime, survey);
    report_limits(runtime, survey);
    report_shm(runtime, survey);
    if (interfaces_for_each(runtime->config, report_interface, survey, &error) != GYRE_OK ||
        interfaces_choose(runtime->config, &chosen, &error) != GYRE_OK)
        survey_report(survey, "interface", "choice", "none", error.text,
                      "name an interface that is up in GYRE_INTERFACE, or meet by an address");
    if (gpu_inventory(report_gpu, survey, &error) != GYRE_OK)
        survey_report(
            survey, "gpu", "devices", "none", error.text,
            "if the host has a GPU, check `nvidia-smi`, CUDA_VISIBLE_DEVICES and that the "
            "container is given it");
    for (enum path_id id = 0; id < PATHS; id++) {
        if (path_table[id]->list_ports)
            path_table[id]->list_ports(report_port, &(struct port_survey){survey, path_table[id]});
    }
    report_settings(runtime->config, survey);
}

/* ---- A pair of ranks: each better path with the reason that forming kept, then the one used ----
 */

void survey_path(const gyre_comm *comm, int peer, gyre_memory memory, const char *used,
                 const struct survey *survey)
{
    struct peer pair = {.comm = (gyre_comm *)comm, .rank = peer};
    for (enum path_id id = 0; id < PATHS && peer != comm->cstate.rank; id++) {
        const struct path *path = path_table[id];
        struct error why_not;
        if (path->memory != memory)
            continue;
        if (!path->explain || strcmp(path->name, used) == 0)
            break;
        path->explain(&pair, &why_not);
        survey_report(survey, "path", path->name, "refused", why_not.text,
                      remedy_for(path, why_not.refusal));
    }
    survey_report(survey, "path", used, "used", "", "");
}
