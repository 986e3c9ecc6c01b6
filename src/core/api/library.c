/* The library's own life: gyre_init to gyre_finalize. */
#include "base/descriptor.h"
#include "base/fork.h"
#include "base/wait.h"
#include "config/setting.h"
#include "core/api/api.h"
#include "core/comm/goodbye.h"
#include "core/comm/paths/paths.h"
#include "core/comm/tracing.h"
#include "core/diag/status.h"
#include "net/bootstrap/root.h"
#include "net/interface.h"

#include <sodium.h>
#include <unistd.h>

#define FINALIZE_TIMEOUT (5 * SECOND)

#define QUOTE(x) #x
#define VERSION_TEXT(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

/* For starting and stopping. */
static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK atomic_size_t users;
static struct runtime runtime;

/* Under a guard, for the files that starting and stopping read. */
static void lock_library(void)
{
    descriptor_guard_begin();
    pthread_mutex_lock(&lock);
}

static void unlock_library(void)
{
    pthread_mutex_unlock(&lock);
    descriptor_guard_end();
}

/* No fork comes in between, which would leave the child with libsodium's lock taken. */
static int start_sodium(void)
{
    descriptor_lock();
    return descriptor_unlock(sodium_init());
}

static gyre_status start(const char *settings, struct error *error)
{
    const struct config *config = NULL;
    struct loop *loop = NULL;
    if (start_sodium() < 0)
        return error_set(error, GYRE_ERR_SYSTEM, "libsodium cannot start");
    ticks_start();
    if (config_load(environ, settings, &config, error) != GYRE_OK)
        return error->status;
    if (loop_start(config, &loop, error) != GYRE_OK) {
        config_free(config);
        return error->status;
    }
    runtime_init(&runtime, config, loop, &tcp_transport);
    runtime.log_last_operations = status_log_last_operations;
    if (tracing_start(&runtime, error) != GYRE_OK) {
        loop_stop(loop);
        config_free(config);
        return error->status;
    }
    identity_read(&runtime.net.identity, config);
    runtime.net.wanted_paths = paths_wanted(config);
    loop_call(loop, status_socket_open, &runtime);
    ticks_instant();
    return GYRE_OK;
}

gyre_status gyre_init(const char *settings)
{
    gyre_status status = api_check_thread(__func__);
    if (status != GYRE_OK)
        return status;
    lock_library();
    status = users > 0 ? config_check(runtime.config, settings, error_last())
                       : start(settings, error_last());
    if (status == GYRE_OK)
        users++;
    unlock_library();
    return status;
}

static void close_bootstraps(void *net)
{
    bootstrap_close_unattended(net);
}

static gyre_status stop(void)
{
    size_t handles = atomic_load(&runtime.handles);
    if (handles > 0)
        return api_fail(GYRE_ERR_BUSY, "%zu communicators still exist; destroy them first",
                        handles);
    goodbye_await(NULL);
    uint64_t deadline = clock_now() + FINALIZE_TIMEOUT;
    for (uint32_t open; (open = atomic_load(&runtime.open)) > 0;) {
        if (clock_now() >= deadline)
            return api_fail(GYRE_ERR_BUSY,
                            "a destroyed communicator still has an operation in a GPU stream, or a "
                            "callback that has not returned; synchronise, and finalize again");
        word_sleep(&runtime.open, open, deadline);
    }
    loop_call(runtime.net.loop, close_bootstraps, &runtime.net);
    loop_call(runtime.net.loop, status_socket_close, &runtime);
    tracing_finish(&runtime);
    loop_stop(runtime.net.loop);
    tracing_free(&runtime);
    paths_sweep();
    gpu_sweep();
    config_free(runtime.config);
    return GYRE_OK;
}

gyre_status gyre_finalize(void)
{
    gyre_status status = api_check_thread(__func__);
    if (status != GYRE_OK)
        return status;
    lock_library();
    if (users == 0)
        status = api_fail(GYRE_ERR_USAGE, "gyre_finalize has no gyre_init left to undo");
    else if (users == 1)
        status = stop();
    if (status == GYRE_OK)
        users--;
    unlock_library();
    return status;
}

/* Many programs exit without gyre_finalize, and their last messages and traces should be whole too.
 */
__attribute__((destructor)) static void finish_at_exit(void)
{
    if (loop_is_current())
        return;
    goodbye_await(NULL);
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    if (users > 0)
        tracing_finish(&runtime);
    pthread_mutex_unlock(&lock);
}

struct runtime *api_runtime(const char *function)
{
    if (users > 0)
        return &runtime;
    api_fail(GYRE_ERR_USAGE, "%s needs gyre_init first%s", function,
             fork_is_child() ? ", in a forked child too" : "");
    return NULL;
}

struct opening {
    struct credentials credentials;
    uint16_t port;
    gyre_status status;
    struct error *error;
};

static void open_bootstrap(void *argument)
{
    struct opening *opening = argument;
    opening->status = bootstrap_open_unattended(&runtime.net, &opening->credentials, &opening->port,
                                                opening->error);
}

gyre_status gyre_id_create(gyre_id *id)
{
    struct address_list own;
    if (api_check_thread(__func__) != GYRE_OK || api_check_pointer(__func__, id, "id") != GYRE_OK ||
        !api_runtime(__func__) || interfaces_choose(runtime.config, &own, error_last()) != GYRE_OK)
        return error_last()->status;
    struct opening opening = {.credentials = credentials_random(), .error = error_last()};
    loop_call(runtime.net.loop, open_bootstrap, &opening);
    if (opening.status == GYRE_OK)
        root_address_make_id(id, &opening.credentials, opening.port, &own, &runtime.net.identity);
    return opening.status;
}

const char *gyre_last_error(void)
{
    return error_last()->text;
}

const char *gyre_status_name(gyre_status status)
{
    const char *name = error_status_name(status);
    return name ? name : "an unknown status";
}

const char *gyre_version(void)
{
    return VERSION_TEXT(GYRE_VERSION_MAJOR, GYRE_VERSION_MINOR, GYRE_VERSION_PATCH);
}

const char *gyre_loop_name(void)
{
    return users > 0 ? loop_name(runtime.net.loop) : "";
}

int gyre_local_rank(void)
{
    if (!api_runtime(__func__))
        return -1;
    if (runtime.config->local_rank != CONFIG_UNSET)
        return runtime.config->local_rank;
    api_fail(GYRE_ERR_INVALID, "no launcher gave a local rank; start the program with `gyre run`, "
                               "mpirun, srun or torchrun, or set GYRE_LOCAL_RANK");
    return -1;
}

gyre_status gyre_setting(const char *name, const char **value, const char **source)
{
    static _Thread_local struct setting_text shown;

    if (api_check_pointer(__func__, name, "name") != GYRE_OK || !api_runtime(__func__))
        return error_last()->status;
    enum setting_id id = setting_find(span_of(name));
    if (id == SETTING_COUNT)
        return api_fail(GYRE_ERR_INVALID, "%s: there is no setting \"%.64s\"; did you mean %s?",
                        __func__, name, setting_table[setting_nearest(span_of(name))].name);
    shown = setting_show(runtime.config, id);
    if (value)
        *value = shown.text;
    if (source)
        *source = runtime.config->origins[id] ? runtime.config->origins[id] : "";
    return GYRE_OK;
}

gyre_status gyre_log(gyre_log_level level, const char *text)
{
    if (!text)
        return api_fail(GYRE_ERR_INVALID, "%s: `text` is NULL", __func__);
    if (level < GYRE_LOG_ERROR || level > GYRE_LOG_DEBUG)
        return api_fail(GYRE_ERR_INVALID, "%s: level %d is unknown", __func__, (int)level);
    log_write((enum log_level)level, "%s", text);
    return GYRE_OK;
}
