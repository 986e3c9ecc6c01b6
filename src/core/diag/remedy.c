#include "core/diag/survey.h"

#include <string.h>

const char *remedy_for(const char *path, enum refusal refusal)
{
#define REMEDY(name, remedy) [REFUSAL_##name] = (remedy),
    static const char *const remedies[REFUSALS] = {REFUSAL_LIST(REMEDY)};
#undef REMEDY
    if (refusal != REFUSAL_OTHER)
        return remedies[refusal];
    if (strcmp(path, "shm") == 0)
        return "give them one writable /dev/shm and one user, and enough memory";
    if (strcmp(path, "peer") == 0)
        return "choose GPUs that `nvidia-smi topo -p2p w` shows as OK, and let each rank see them "
               "all";
    if (strcmp(path, "direct") == 0)
        return "use a GPU with GPUDirect RDMA, and a driver with dma-buf or nvidia-peermem";
    return "check that `rping` works between the two ports, and that their MTUs agree";
}
