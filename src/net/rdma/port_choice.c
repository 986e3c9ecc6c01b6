/* Choosing a port. It needs no verbs, so any machine can test it. */
#include "net/rdma/port.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct pci_place pci_place_of(const char *entry)
{
    struct pci_place place = {.numa_node = -1};
    char path[PATH_MAX], text[16];
    if (!realpath(entry, path) || strlen(path) >= sizeof place.path)
        return place;
    memcpy(place.path, path, strlen(path));

    (void)snprintf(path, sizeof path, "%s/numa_node", place.path);
    FILE *file = fopen(path, "re");
    if (file && fgets(text, sizeof text, file))
        place.numa_node = (int)strtol(text, NULL, 10);
    if (file)
        (void)fclose(file);
    return place;
}

/* Each bridge above both counts for more than a common NUMA node does. */
static int nearness(const struct pci_place *a, const struct pci_place *b)
{
    int shared = 0;
    for (size_t i = 0; a->path[i] && a->path[i] == b->path[i]; i++)
        shared += a->path[i] == '/';
    return 2 * shared + (a->numa_node >= 0 && a->numa_node == b->numa_node);
}

static bool is_better(const struct port *a, const struct port *b, const struct pci_place *gpu)
{
    int nearer = nearness(&a->place, gpu) - nearness(&b->place, gpu);
    if (nearer != 0)
        return nearer > 0;
    if (a->speed != b->speed)
        return a->speed > b->speed;
    int order = strverscmp(a->device, b->device);
    return order != 0 ? order < 0 : a->number < b->number;
}

gyre_status port_choose(const struct port_list *list, const char *wanted,
                        const struct pci_place *gpu, struct port *chosen, struct error *error)
{
    const struct port *best = NULL, *inactive = NULL;
    for (const struct port *port = list->items; port < list->items + list->count; port++) {
        if (wanted[0] && strcmp(wanted, port->device) != 0 &&
            strcmp(wanted, phrase_of("%s:%d", port->device, port->number).text) != 0)
            continue;
        if (!port->active)
            inactive = port;
        else if (!best || is_better(port, best, gpu))
            best = port;
    }
    if (best) {
        *chosen = *best;
        return GYRE_OK;
    }
    if (inactive)
        return error_refuse(error, REFUSAL_RDMA_PORT_DOWN, "port %s:%d is not active",
                            inactive->device, inactive->number);
    if (!wanted[0])
        return error_refuse(error, REFUSAL_RDMA_NO_ADDRESS,
                            "no InfiniBand or RoCE port has an IP address");
    error_set(error, GYRE_ERR_INVALID,
              "GYRE_RDMA_DEVICE is \"%.64s\", but no such port has an IP address", wanted);
    return error_classify(error, REFUSAL_RDMA_NO_SUCH_PORT);
}
