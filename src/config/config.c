#include "config/config.h"

#include "config/launcher.h"
#include "config/pairs.h"
#include "config/setting.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

/* Variables are case-sensitive, so "gyre_log" is a slip too. */
static void warn_of_unknown_variables(char *const *environment)
{
    for (; environment && *environment; environment++) {
        struct span value = span_of(*environment);
        struct span name = span_take_until(&value, "=");
        struct span suffix = name;
        if (!span_skip(&suffix, "GYRE_") || !span_skip(&value, "=") || span_trim(value).length == 0)
            continue;
        const char *nearest = setting_table[setting_nearest(name)].variable;
        if (strlen(nearest) != name.length || memcmp(nearest, name.start, name.length) != 0)
            log_write(LOG_WARN, "ignoring the unknown variable %.*s; did you mean %s?",
                      SPAN_ARGUMENTS(name), nearest);
    }
}

static gyre_status refuse_pair(const struct config *config, enum setting_id first,
                               const char *relation, enum setting_id second, struct error *error)
{
    return error_set(error, GYRE_ERR_INVALID, "%s=%s (from %s) %s %s=%s (from %s)",
                     setting_table[first].name, setting_show(config, first).text,
                     setting_origin(config, first), relation, setting_table[second].name,
                     setting_show(config, second).text, setting_origin(config, second));
}

static gyre_status check_agreement(const struct config *config, struct error *error)
{
    if (config->size != CONFIG_UNSET && config->rank >= config->size)
        return refuse_pair(config, SETTING_RANK, "must be below", SETTING_SIZE, error);
    if (config->size != CONFIG_UNSET && config->local_size > config->size)
        return refuse_pair(config, SETTING_LOCAL_SIZE, "must not exceed", SETTING_SIZE, error);
    if (config->local_size != CONFIG_UNSET && config->local_rank >= config->local_size)
        return refuse_pair(config, SETTING_LOCAL_RANK, "must be below", SETTING_LOCAL_SIZE, error);
    if (config->transport == TRANSPORT_SHM && !config->shm)
        return refuse_pair(config, SETTING_TRANSPORT, "contradicts", SETTING_SHM, error);
    return GYRE_OK;
}

/* The strongest sources go first, so that the log level is known before anything warns. */
static gyre_status gather(struct config *config, char *const *environment, const char *settings,
                          struct error *error)
{
    setting_reset_all(config);
    for (enum setting_id id = 0; id < SETTING_COUNT; id++) {
        const char *name = setting_table[id].variable;
        if (setting_assign(config, id, span_of_variable(environment, name), name, error) != GYRE_OK)
            return error->status;
    }
    if (pairs_apply(config, settings, error) != GYRE_OK)
        return error->status;
    launcher_apply(config, environment);
    warn_of_unknown_variables(environment);
    return check_agreement(config, error);
}

gyre_status config_load(char *const *environment, const char *settings,
                        const struct config **config, struct error *error)
{
    struct config *pages =
        mmap(NULL, sizeof *pages, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return error_system(error, errno, "cannot map memory for the settings");

    gyre_status status = gather(pages, environment, settings, error);
    if (status == GYRE_OK && mprotect(pages, sizeof *pages, PROT_READ) != 0)
        status = error_system(error, errno, "cannot make the settings read-only");
    if (status != GYRE_OK) {
        config_free(pages);
        return status;
    }
    *config = pages;
    return GYRE_OK;
}

gyre_status config_check(const struct config *config, const char *settings, struct error *error)
{
    struct config wanted = *config;
    gyre_status status = pairs_apply(&wanted, settings, error);
    for (enum setting_id id = 0; id < SETTING_COUNT && status == GYRE_OK; id++) {
        if (!setting_equal(config, &wanted, id))
            status = error_set(error, GYRE_ERR_INVALID,
                               "%s=%s conflicts with %s from %s: the first gyre_init fixes the "
                               "settings until the last gyre_finalize",
                               setting_table[id].name, setting_show(&wanted, id).text,
                               setting_show(config, id).text, setting_origin(config, id));
    }
    return status;
}

void config_free(const struct config *config)
{
    if (config)
        munmap((void *)config, sizeof *config);
}
