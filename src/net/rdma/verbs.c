#include "net/rdma/verbs.h"

#include "base/fork.h"
#include "base/util.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>

struct verbs verbs;

static gyre_status load(struct error *error)
{
    /* Its handle also leads to libibverbs, on which it depends. */
    void *rdma = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!rdma)
        return error_refuse(error, REFUSAL_RDMA_LIBRARIES, "the RDMA libraries do not load (%s)",
                            dlerror());
    const char *last = NULL;
#define OR_LACKS(library, name) || !(*(void **)&verbs.name = dlsym(rdma, last = #library "_" #name))
    if (false VERBS_CALLS(OR_LACKS))
        return error_refuse(error, REFUSAL_RDMA_LIBRARIES,
                            "the RDMA libraries are too old: they lack %s", last);
    *(void **)&verbs.reg_dmabuf_mr = dlsym(rdma, "ibv_reg_dmabuf_mr");
    *(void **)&verbs.is_fork_initialized = dlsym(rdma, "ibv_is_fork_initialized");
    return GYRE_OK;
}

gyre_status verbs_load(struct error *error)
{
    static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static RESET_AT_FORK bool loaded;
    static bool ever_loaded;

    pthread_mutex_lock(&lock);
    gyre_status status = GYRE_OK;
    if (!loaded && ever_loaded) /* librdmacm would go on with the parent's device contexts */
        status = error_set(
            error, GYRE_ERR_UNSUPPORTED,
            "this process was forked from one that had used RDMA; fork before that, or spawn");
    else if (!loaded)
        status = load(error);
    loaded = status == GYRE_OK;
    ever_loaded |= loaded;
    pthread_mutex_unlock(&lock);
    return status;
}

struct ibv_mr *verbs_register_data(struct ibv_pd *domain, void *base, size_t bytes, unsigned access)
{
    return verbs.reg_mr_iova2(domain, base, bytes, (uintptr_t)base,
                              access | IBV_ACCESS_RELAXED_ORDERING);
}

gyre_status verbs_cannot_pin(struct error *error, const char *what)
{
    int code = errno;
    struct rlimit limit;
    if ((code != ENOMEM && code != EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) < 0 ||
        limit.rlim_cur == RLIM_INFINITY)
        return error_system(error, code, "cannot pin %s", what);
    error_set(error, GYRE_ERR_NO_MEMORY, "cannot pin %s; raise `ulimit -l` from %zu KiB", what,
              (size_t)limit.rlim_cur / KIB);
    return error_classify(error, REFUSAL_LOCKED_MEMORY);
}
