/* The host's RDMA ports, and the choice among them. An application's thread. */
#pragma once

#include "net/address.h"

/* A place on the PCIe tree. */
struct pci_place {
    char path[256]; /* "/sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0", or "" if unknown */
    int numa_node;  /* or -1 */
};

struct port {
    char device[64];
    int number;
    bool active;
    unsigned speed; /* of all lanes, in Gb/s */
    struct pci_place place;
    struct address address; /* rdmacm knows a port by its IP address */
};

struct port_list {
    size_t count;
    struct port items[32];
};

/* Loads the libraries, and makes a channel for rdmacm's events. */
struct rdma_event_channel;
gyre_status port_open_channel(struct rdma_event_channel **channel, struct error *error);

/* The InfiniBand and RoCE ports that have an address. */
gyre_status port_list_read(struct port_list *list, struct rdma_event_channel *channel,
                           struct error *error);

/* The same for a survey, with a channel of its own. */
gyre_status port_list_take(struct port_list *list, struct error *error);

/* Where the device lies that `entry`, a path in sysfs, leads to. */
struct pci_place pci_place_of(const char *entry);

/* Of the active ports that `wanted` ("NAME", "NAME:PORT" or "") allows: the nearest to `gpu`, then
 * the fastest, then the first by name, so that like hosts choose alike. */
gyre_status port_choose(const struct port_list *list, const char *wanted,
                        const struct pci_place *gpu, struct port *chosen, struct error *error);
