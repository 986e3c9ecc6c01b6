/* The host's RDMA ports, and the choice among them. An application's thread. */
#pragma once

#include "net/address.h"

enum {
    PORT_ADDRESSES = 4
};

/* A place on the PCIe tree. */
struct pci_place {
    char path[256]; /* "/sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0", or "" if unknown */
    int numa_node;  /* or -1 */
};

/* The best first. Two addresses can reach each other only if they are of one kind. */
enum port_address_kind {
    ADDRESS_ROCE_IPV4,
    ADDRESS_ROCE_IPV6,
    ADDRESS_IPOIB_IPV4,
    ADDRESS_IPOIB_IPV6,
    ADDRESS_LID,
    /* Every RoCE port has these, even one that nobody has set up. They pass no router. */
    ADDRESS_ROCE_LINK_LOCAL,
    ADDRESS_ROCE_V1
};

struct port_address {
    uint8_t kind;
    /* An IP address, with IPv4 mapped into IPv6, which for RoCE is also the GID. For ADDRESS_LID,
     * what tells fabrics apart: the subnet prefix, and the LID of the subnet manager. */
    uint8_t bytes[16];
    uint8_t prefix_bits; /* that its subnet shares */

    /* These mean nothing to a peer. */
    uint8_t gid_index;
    unsigned interface; /* the index of the one that has this IP address, or 0 */
};

struct port {
    char device[64];
    int number;
    bool active;
    bool is_allowed; /* port_list_rank's own */
    unsigned speed;  /* of all lanes, in Gb/s */
    struct pci_place place;
    size_t address_count;
    struct port_address addresses[PORT_ADDRESSES]; /* the best first */
};

struct port_list {
    size_t count;
    struct port *items;
};

/* ---- port.c ---- */

/* The InfiniBand and RoCE ports, but for some that the list `devices` rules out. A RoCE port gets
 * only the address at `gid_index`, unless that is CONFIG_UNSET. The caller frees `items`, after a
 * failure too. */
gyre_status port_list_read(struct port_list *list, const char *devices, int gid_index,
                           struct error *error);

/* ---- port_choice.c, which needs no verbs ---- */

/* A port that sysfs shows as active, as it does even where the device cannot be opened. */
struct active_port {
    char device[64];     /* "" if there is none */
    bool is_unsupported; /* all that are active are EFA, iWARP or the like */
};

struct active_port port_find_active(void);
bool port_has_device_file(void);

/* Where the device lies that `entry`, a path in sysfs, leads to. */
struct pci_place pci_place_of(const char *entry);

/* The place of a GPU, given by its PCI address, among all those of the host; or -1. */
int pci_gpu_position(const char *address);

/* False only if the list is sure to leave the device out, which then need not be opened. */
bool port_may_be_allowed(const char *devices, const char *device);

struct port_wish {
    const char *devices;  /* a list in NCCL's syntax, or "" for all */
    const char *variable; /* that gave it */
    struct pci_place gpu;
    unsigned position; /* of this rank on its host, which picks among ports that are as good */
};

/* Leaves the ports that are allowed, active and have an address: first the nearest to the GPU, then
 * the fastest, then by name, so that like hosts choose alike. It is an error if none is left. */
gyre_status port_list_rank(struct port_list *list, const struct port_wish *wish,
                           struct error *error);

/* For any kind but ADDRESS_LID; and the other way. `interface` is the caller's own. */
struct address port_address_to_ip(const struct port_address *address, unsigned interface);
void port_address_bytes_of(const struct sockaddr *ip, uint8_t bytes[static 16]);
struct phrase port_address_describe(const struct port_address *address);
