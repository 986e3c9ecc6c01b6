#include "cli/preload.h"

#include "base/util.h"
#include "cli/common/say.h"
#include "cli/trace/paths.h"
#include "gyre.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

/* Beside the libgyre that this command has loaded, wherever that has been moved. */
char *preload_find(const char *name)
{
    static const char *const places[] = {"/gyre/" /* installed */,
                                         "/../nccl/" /* built or packed */};
    Dl_info loaded;
    char *libgyre = dladdr(gyre_version(), &loaded) ? realpath(loaded.dli_fname, NULL) : NULL;
    if (!libgyre)
        return NULL;
    const char *folder = dirname(libgyre);
    char *found = NULL;
    for (size_t i = 0; i < COUNT_OF(places) && !found; i++) {
        char *path = paths_format("%s%s%s", folder, places[i], name);
        found = realpath(path, NULL);
        free(path);
    }
    free(libgyre);
    return found;
}

/* A program's own RPATH, such as PyTorch's, beats LD_LIBRARY_PATH, but not a preloaded library. */
void preload_nccl(void)
{
    char *library = preload_find("libnccl.so.2");
    if (!library)
        say_fatal("--nccl needs gyre/libnccl.so.2 in the folder of libgyre, which is missing");
    if (strpbrk(library, " :"))
        say_fatal("LD_PRELOAD cannot name \"%s\", as it has a space or a colon", library);
    /* After the others: a sanitizer's runtime must be first, and a profiler must wrap ours. */
    const char *others = getenv("LD_PRELOAD");
    char *all =
        others && others[0] ? paths_format("%s:%s", others, library) : paths_format("%s", library);
    if (setenv("LD_PRELOAD", all, 1) != 0 || setenv("VLLM_NCCL_SO_PATH", library, 1) != 0 ||
        setenv("SGLANG_NCCL_SO_PATH", library, 1) != 0)
        say_fatal("cannot change the environment: %s", error_describe(errno));
    free(all);
    free(library);
}
