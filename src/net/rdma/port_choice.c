/* Choosing a port. It needs no verbs, so any machine can test it. */
#include "net/rdma/port.h"

#include "base/span.h"
#include "base/util.h"
#include "config/parse.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEVICES "/sys/class/infiniband/"
#define GPUS "/sys/bus/pci/drivers/nvidia/"

/* ---- sysfs ---- */

/* The number with which a file begins, or -1. */
static int read_number(const char *path)
{
    char text[16];
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    int number = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : -1;
    (void)fclose(file);
    return number;
}

static glob_t find_paths(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, 0, NULL, &found); /* NOLINT(concurrency-mt-unsafe): only with GLOB_TILDE */
    return found;
}

struct active_port port_find_active(void)
{
    enum {
        STATE_ACTIVE = 4,
        NODE_CHANNEL_ADAPTER = 1
    };
    struct active_port port = {.device = ""};
    glob_t states = find_paths(DEVICES "*/ports/*/state");
    for (size_t i = 0; i < states.gl_pathc && (!port.device[0] || port.is_unsupported); i++) {
        const char *name = states.gl_pathv[i] + strlen(DEVICES);
        if (read_number(states.gl_pathv[i]) != STATE_ACTIVE)
            continue;
        (void)snprintf(port.device, sizeof port.device, "%.*s", (int)strcspn(name, "/"), name);
        port.is_unsupported = read_number(phrase_of(DEVICES "%s/node_type", port.device).text) !=
                              NODE_CHANNEL_ADAPTER;
    }
    globfree(&states);
    return port;
}

bool port_has_device_file(void)
{
    glob_t files = find_paths("/dev/infiniband/uverbs*");
    bool any = files.gl_pathc > 0;
    globfree(&files);
    return any;
}

struct pci_place pci_place_of(const char *entry)
{
    struct pci_place place = {.numa_node = -1};
    char path[PATH_MAX];
    if (!realpath(entry, path) || strlen(path) >= sizeof place.path)
        return place;
    memcpy(place.path, path, strlen(path));
    (void)snprintf(path, sizeof path, "%s/numa_node", place.path);
    place.numa_node = read_number(path);
    return place;
}

int pci_gpu_position(const char *address)
{
    int position = -1;
    glob_t gpus = find_paths(GPUS "*:*");
    for (size_t i = 0; i < gpus.gl_pathc; i++) {
        if (strcasecmp(gpus.gl_pathv[i] + strlen(GPUS), address) == 0)
            position = (int)i;
    }
    globfree(&gpus);
    return position;
}

/* ---- Lists of devices ---- */

static bool is_name(struct span name, const char *device, bool whole)
{
    return strncmp(device, name.start, name.length) == 0 && (!whole || !device[name.length]);
}

/* An entry is a prefix, but mlx5_1 does not stand for mlx5_10 on a host that has both. */
static bool entry_matches(struct span entry, bool whole, const struct port_list *all,
                          const struct port *port)
{
    uint64_t number;
    whole |= span_skip(&entry, "=");
    struct span name = span_trim(span_take_until(&entry, ":"));
    span_skip(&entry, ":");
    struct span port_field = span_trim(span_take_until(&entry, ":")); /* NCCL's rail may follow */
    for (size_t i = 0; i < all->count; i++)
        whole |= is_name(name, all->items[i].device, true);
    return name.length > 0 && is_name(name, port->device, whole) &&
           (port_field.length == 0 ||
            (parse_integer(port_field, &number) == PARSE_OK && number == (uint64_t)port->number));
}

static bool is_allowed(const char *devices, const struct port_list *all, const struct port *port)
{
    struct span list = span_of(devices);
    bool excludes = list.length == 0 || span_skip(&list, "^"), whole = span_skip(&list, "=");
    for (; list.length > 0; span_skip(&list, ",")) {
        if (entry_matches(span_trim(span_take_until(&list, ",")), whole, all, port))
            return !excludes;
    }
    return excludes;
}

bool port_may_be_allowed(const char *devices, const char *device)
{
    struct span list = span_of(devices);
    if (list.length == 0 || span_skip(&list, "^"))
        return true;
    for (; list.length > 0; span_take_until(&list, ","), span_skip(&list, ",")) {
        span_take(&list, SPACES "=");
        if (is_name(span_trim(span_take_until(&list, ":,")), device, false))
            return true;
    }
    return false;
}

/* ---- The order ---- */

/* Each bridge above both counts for more than a common NUMA node does. */
static int nearness(const struct pci_place *a, const struct pci_place *b)
{
    int shared = 0;
    for (size_t i = 0; a->path[i] && a->path[i] == b->path[i]; i++)
        shared += a->path[i] == '/';
    return 2 * shared + (a->numa_node >= 0 && a->numa_node == b->numa_node);
}

static bool is_set_up(const struct port *port)
{
    return port->addresses[0].kind < ADDRESS_ROCE_LINK_LOCAL;
}

/* Negative if `a` is better, and 0 if they are as good. */
static int compare_merit(const struct port *a, const struct port *b, const struct pci_place *gpu)
{
    if (is_set_up(a) != is_set_up(b))
        return is_set_up(b) - is_set_up(a);
    int farther = nearness(&b->place, gpu) - nearness(&a->place, gpu);
    return farther != 0 ? farther : (int)b->speed - (int)a->speed;
}

static int compare(const void *left, const void *right, void *gpu)
{
    const struct port *a = left, *b = right;
    int order = compare_merit(a, b, gpu);
    if (order == 0)
        order = strverscmp(a->device, b->device);
    return order != 0 ? order : a->number - b->number;
}

static gyre_status explain_none(const struct port *unfit, const struct port_wish *wish,
                                struct error *error)
{
    if (unfit && unfit->active)
        return error_refuse(error, REFUSAL_RDMA_NO_ADDRESS,
                            "port %s:%d has no GID, or none at the index that was asked for",
                            unfit->device, unfit->number);
    if (unfit)
        return error_refuse(error, REFUSAL_RDMA_PORT_DOWN, "port %s:%d is not active",
                            unfit->device, unfit->number);
    error_set(error, GYRE_ERR_INVALID, "%s is \"%.64s\", which leaves none of this host's ports",
              wish->variable, wish->devices);
    return error_classify(error, REFUSAL_RDMA_NO_SUCH_PORT);
}

gyre_status port_list_rank(struct port_list *list, const struct port_wish *wish,
                           struct error *error)
{
    struct port *end = list->items + list->count, unfit = {.device = ""};
    struct pci_place gpu = wish->gpu;
    for (struct port *port = list->items; port < end; port++)
        port->is_allowed = is_allowed(wish->devices, list, port);
    list->count = 0;
    for (const struct port *port = list->items; port < end; port++) {
        if (port->is_allowed && port->active && port->address_count > 0)
            list->items[list->count++] = *port;
        else if (port->is_allowed && (!unfit.device[0] || port->active))
            unfit = *port;
    }
    if (list->count == 0)
        return explain_none(unfit.device[0] ? &unfit : NULL, wish, error);
    qsort_r(list->items, list->count, sizeof *list->items, compare, &gpu);

    size_t equals = 1;
    while (equals < list->count && compare_merit(list->items, &list->items[equals], &gpu) == 0)
        equals++;
    struct port chosen = list->items[wish->position % equals];
    memmove(list->items + 1, list->items, wish->position % equals * sizeof chosen);
    list->items[0] = chosen;
    return GYRE_OK;
}

/* ---- Addresses ---- */

static const uint8_t mapped_ipv4[12] = {[10] = 0xff, 0xff};

struct address port_address_to_ip(const struct port_address *address, unsigned interface)
{
    struct address ip = {.path.sun_family = AF_INET6};
    if (memcmp(address->bytes, mapped_ipv4, sizeof mapped_ipv4) == 0) {
        ip.v4.sin_family = AF_INET;
        memcpy(&ip.v4.sin_addr, address->bytes + sizeof mapped_ipv4, sizeof ip.v4.sin_addr);
    } else {
        memcpy(&ip.v6.sin6_addr, address->bytes, sizeof address->bytes);
        ip.v6.sin6_scope_id = IN6_IS_ADDR_LINKLOCAL(&ip.v6.sin6_addr) ? interface : 0;
    }
    return ip;
}

void port_address_bytes_of(const struct sockaddr *ip, uint8_t bytes[static 16])
{
    if (ip->sa_family == AF_INET6) {
        memcpy(bytes, &((const struct sockaddr_in6 *)ip)->sin6_addr, sizeof(struct in6_addr));
        return;
    }
    memcpy(bytes, mapped_ipv4, sizeof mapped_ipv4);
    memcpy(bytes + sizeof mapped_ipv4, &((const struct sockaddr_in *)ip)->sin_addr,
           sizeof(struct in_addr));
}

struct phrase port_address_describe(const struct port_address *address)
{
    struct address ip = port_address_to_ip(address, 0);
    return address->kind == ADDRESS_LID ? phrase_of("a LID") : address_describe_host(&ip);
}
