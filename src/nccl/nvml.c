#include "nccl/nvml.h"

#include "nccl/driver.h"

#include <dlfcn.h>

int nvml_find_index(int device)
{
    char bus_id[32];
    if (!driver_find_bus_id(device, bus_id, sizeof bus_id))
        return -1;
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return -1;

    /* Each returns 0 for success. */
    int (*start)(void) = NULL, (*stop)(void) = NULL;
    int (*find)(const char *bus_id, void **handle) = NULL;
    int (*get_index)(void *handle, unsigned *index) = NULL;
    *(void **)&start = dlsym(library, "nvmlInit_v2");
    *(void **)&stop = dlsym(library, "nvmlShutdown");
    *(void **)&find = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2");
    *(void **)&get_index = dlsym(library, "nvmlDeviceGetIndex");

    int found = -1;
    if (start && stop && find && get_index && start() == 0) {
        void *handle = NULL;
        unsigned index = 0;
        if (find(bus_id, &handle) == 0 && get_index(handle, &index) == 0)
            found = (int)index;
        stop();
    }
    dlclose(library);
    return found;
}
