#include "config/nccl_variables.h"

#include "base/util.h"
#include "config/setting.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FILE MIB
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t"
#define LINE_ENDS "\r\n"

/* ---- Files ----------------------------------------------------------------------------------- */

/* The strongest first. A file's text is NULL if it gave none. */
struct sources {
    char *const *environment;
    char *files[2];
};

/* Without its quotes, and without a comment after it. */
static struct span value_in(struct span line)
{
    span_take(&line, BLANKS);
    if (span_skip(&line, "\""))
        return span_take_until(&line, "\"");
    if (span_skip(&line, "'"))
        return span_take_until(&line, "'");
    struct span value = {line.start, 0};
    while (line.length > 0 && *line.start != '#') {
        span_take_until(&line, BLANKS);
        value.length = (size_t)(line.start - value.start);
        span_take(&line, BLANKS);
    }
    return value;
}

/* Removes lines up to the next that is no comment. `name` is empty if that assigns nothing. */
static bool take_assignment(struct span *text, struct span *name, struct span *value)
{
    struct span line;
    do {
        span_take(text, SPACES);
        line = span_take_until(text, LINE_ENDS);
    } while (span_skip(&line, "#") || span_skip(&line, ";"));
    if (line.length == 0)
        return false;
    *value = line;
    if (span_skip(&line, "export ") || span_skip(&line, "export\t"))
        span_take(&line, BLANKS);
    *name = span_take(&line, LETTERS DIGITS "_");
    span_take(&line, BLANKS);
    if (span_skip(&line, "="))
        *value = span_trim(value_in(line));
    else
        name->length = 0;
    return true;
}

static struct span text_of(const char *file)
{
    struct span text = span_of(file);
    span_skip(&text, BYTE_ORDER_MARK);
    return text;
}

/* A file may hold secrets for other programs, so only a line's first word is quoted. */
static void warn_of_lost_lines(const char *path, const char *file)
{
    struct span text = text_of(file), name, value;
    while (take_assignment(&text, &name, &value)) {
        struct span suffix = name;
        if (name.length == 0)
            log_write(LOG_WARN, "ignoring the line \"%.*s ...\" in %s: write NAME=value",
                      (int)least(strcspn(value.start, SPACES "="), 64), value.start, path);
        else if (span_skip(&suffix, "GYRE_"))
            log_write(LOG_WARN, "ignoring %.*s in %s: set it in the environment",
                      SPAN_ARGUMENTS(name), path);
    }
}

/* Returns why `file` cannot be read into `text`, or NULL. */
static const char *read_text_file(FILE *file, char text[static LARGEST_FILE + 1])
{
    size_t length = fread(text, 1, LARGEST_FILE + 1, file);
    if (ferror(file))
        return error_describe(errno);
    if (length > LARGEST_FILE)
        return "it is larger than 1 MiB";
    text[length] = '\0';
    return strlen(text) < length ? "it is not ASCII or UTF-8 text" : NULL;
}

static char *load(const char *path, bool may_be_absent)
{
    FILE *file = fopen(path, "re");
    if (!file && may_be_absent && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
        return NULL;
    char *text = file ? malloc(LARGEST_FILE + 1) : NULL;
    const char *trouble = text ? read_text_file(file, text) : error_describe(errno);
    if (file)
        (void)fclose(file);
    if (!trouble) {
        warn_of_lost_lines(path, text);
        return text;
    }
    log_write(LOG_WARN, "ignoring NCCL's configuration file %s: %s", path, trouble);
    free(text);
    return NULL;
}

static char *load_users_file(char *const *environment)
{
    char path[PATH_MAX + 1]; /* a longer one is refused, not cut */
    struct span named = span_of_variable(environment, "NCCL_CONF_FILE");
    struct span home = span_of_variable(environment, "HOME");
    if (named.length > 0)
        (void)snprintf(path, sizeof path, "%.*s", SPAN_ARGUMENTS(named));
    else if (home.length > 0)
        (void)snprintf(path, sizeof path, "%.*s/.nccl.conf", SPAN_ARGUMENTS(home));
    else
        return NULL;
    return load(path, named.length == 0);
}

/* As for NCCL, the first assignment counts, even if it is empty. */
static struct span look_up(const struct sources *sources, const char *variable)
{
    size_t length = strlen(variable);
    for (char *const *entry = sources->environment; entry && *entry; entry++) {
        if (strncmp(*entry, variable, length) == 0 && (*entry)[length] == '=')
            return span_of_variable(entry, variable);
    }
    for (size_t i = 0; i < COUNT_OF(sources->files); i++) {
        struct span text = text_of(sources->files[i]), name, value;
        while (take_assignment(&text, &name, &value)) {
            if (span_is(name, variable))
                return value;
        }
    }
    return span_of(NULL);
}

/* ---- Those that map onto settings ------------------------------------------------------------ */

/* Returns whether the variable is set. */
static bool offer_debug(struct config *config, const struct sources *sources)
{
    static const struct choice levels[] = {
        {"none", LOG_OFF},    {"error", LOG_ERROR}, {"version", LOG_WARN},
        {"warn", LOG_WARN},   {"attn", LOG_WARN},   {"info", LOG_INFO},
        {"abort", LOG_DEBUG}, {"trace", LOG_DEBUG}, {NULL, 0}};
    struct span value = look_up(sources, "NCCL_DEBUG");
    uint64_t level;
    if (!config->origins[SETTING_LOG] && parse_choice(value, levels, &level) == PARSE_OK) {
        config->log = (enum log_level)level;
        config->origins[SETTING_LOG] = "NCCL_DEBUG";
    }
    log_set_level(config->log);
    setting_offer(config, SETTING_LOG, value, "NCCL_DEBUG"); /* in Gyre's words, or malformed */
    log_set_level(config->log);
    return value.length > 0;
}

static void offer_opposite(struct config *config, enum setting_id id, const struct sources *sources,
                           const char *name)
{
    struct span value = look_up(sources, name);
    uint64_t disabled;
    if (parse_integer(value, &disabled) == PARSE_OK ||
        parse_choice(value, parse_switches, &disabled) == PARSE_OK)
        value = span_of(disabled ? "off" : "on");
    setting_offer(config, id, value, name);
}

/* To NCCL, -1 means that it is not set. */
static void offer_number(struct config *config, enum setting_id id, const struct sources *sources,
                         const char *name)
{
    struct span value = look_up(sources, name);
    if (!span_is(value, "-1"))
        setting_offer(config, id, value, name);
}

/* A kernel needs two: one moves the data, and one compares the descriptors. */
static void offer_max_blocks(struct config *config, const struct sources *sources)
{
    struct span value = look_up(sources, "NCCL_MAX_CTAS");
    setting_offer(config, SETTING_GPU_MAX_BLOCKS, span_is(value, "1") ? span_of("2") : value,
                  "NCCL_MAX_CTAS");
}

/* ---- Those that choose a device or a path, and that Gyre ignores ----------------------------- */

static const struct ignored {
    const char *name;
    enum setting_id instead; /* or SETTING_COUNT */
    const char *harmless;    /* a value that asks for what Gyre does anyway, or NULL */
} ignored[] = {
    {"NCCL_IB_ADDR_FAMILY", SETTING_RDMA_GID_INDEX, NULL},
    {"NCCL_IB_ADDR_RANGE", SETTING_RDMA_GID_INDEX, NULL},
    {"NCCL_IB_ROCE_VERSION_NUM", SETTING_RDMA_GID_INDEX, "2"},
    {"NCCL_IB_PKEY", SETTING_COUNT, NULL},
    {"NCCL_IB_MERGE_NICS", SETTING_COUNT, "0"},
    {"NCCL_PXN_DISABLE", SETTING_COUNT, "1"},
    {"NCCL_NET_DISABLE_INTRA", SETTING_COUNT, NULL},
    {"NCCL_CROSS_NIC", SETTING_RDMA_DEVICE, NULL},
    {"NCCL_NETDEVS_POLICY", SETTING_RDMA_DEVICE, NULL},
    {"NCCL_NET", SETTING_TRANSPORT, NULL},
    {"NCCL_NET_PLUGIN", SETTING_COUNT, "none"},
    {"NCCL_NET_GDR_LEVEL", SETTING_GPUDIRECT, NULL},
    {"NCCL_NET_GDR_READ", SETTING_GPUDIRECT, NULL},
    {"NCCL_SOCKET_FAMILY", SETTING_INTERFACE, NULL},
    {"NCCL_OOB_NET_IFNAME", SETTING_INTERFACE, NULL},
    {"NCCL_P2P_LEVEL", SETTING_GPU_PEER, NULL},
    {"NCCL_TOPO_FILE", SETTING_COUNT, NULL},
    {"NCCL_GRAPH_FILE", SETTING_COUNT, NULL},
    {"NCCL_COLLNET_ENABLE", SETTING_COUNT, "0"},
    {"NCCL_MNNVL_ENABLE", SETTING_COUNT, "0"},
    {"NCCL_NVLS_ENABLE", SETTING_COUNT, "0"},
};

/* Once a process, though the NCCL library may start and stop Gyre many times. */
static void warn_of_ignored(const struct config *config, const struct sources *sources)
{
    static atomic_bool warned[COUNT_OF(ignored)];

    for (size_t i = 0; i < COUNT_OF(ignored) && config->log >= LOG_WARN; i++) {
        const struct ignored *variable = &ignored[i];
        struct span value = look_up(sources, variable->name);
        if (value.length == 0 || (variable->harmless && span_is(value, variable->harmless)) ||
            atomic_exchange(&warned[i], true))
            continue;
        bool has_setting = variable->instead != SETTING_COUNT;
        log_write(LOG_WARN, "ignoring %s=%.*s: Gyre %s%s", variable->name,
                  (int)least(value.length, CONFIG_TEXT_BYTES), value.start,
                  has_setting ? "makes that choice by " : "has no such choice",
                  has_setting ? setting_table[variable->instead].variable : "");
    }
}

void nccl_variables_apply(struct config *config, char *const *environment, const char *system_file)
{
    struct sources sources = {.environment = environment};
    bool has_level = offer_debug(config, &sources); /* before the files can warn */
    sources.files[0] = load_users_file(environment);
    sources.files[1] = load(system_file, true);
    if (!has_level)
        offer_debug(config, &sources);

    setting_offer(config, SETTING_HOSTID, look_up(&sources, "NCCL_HOSTID"), "NCCL_HOSTID");
    setting_offer(config, SETTING_INTERFACE, look_up(&sources, "NCCL_SOCKET_IFNAME"),
                  "NCCL_SOCKET_IFNAME");
    setting_offer(config, SETTING_RDMA_DEVICE, look_up(&sources, "NCCL_IB_HCA"), "NCCL_IB_HCA");
    offer_number(config, SETTING_RDMA_GID_INDEX, &sources, "NCCL_IB_GID_INDEX");
    offer_number(config, SETTING_RDMA_SERVICE_LEVEL, &sources, "NCCL_IB_SL");
    offer_number(config, SETTING_RDMA_TRAFFIC_CLASS, &sources, "NCCL_IB_TC");
    setting_offer(config, SETTING_ADDRESS, look_up(&sources, "NCCL_COMM_ID"), "NCCL_COMM_ID");
    offer_opposite(config, SETTING_GPU_PEER, &sources, "NCCL_P2P_DISABLE");
    if (config->transport != TRANSPORT_SHM) /* Gyre's own setting wins */
        offer_opposite(config, SETTING_SHM, &sources, "NCCL_SHM_DISABLE");
    if (config->transport != TRANSPORT_RDMA)
        offer_opposite(config, SETTING_RDMA, &sources, "NCCL_IB_DISABLE");
    setting_offer(config, SETTING_GPU_GRAPH_REGISTER, look_up(&sources, "NCCL_GRAPH_REGISTER"),
                  "NCCL_GRAPH_REGISTER");
    offer_max_blocks(config, &sources);
    warn_of_ignored(config, &sources);
    free(sources.files[0]);
    free(sources.files[1]);
}
