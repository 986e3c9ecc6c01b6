/* The choice of a port and of a route, on made-up hosts. */
#include "net/frame.h"
#include "net/rdma/route.h"

#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#define ROOT_0 "/sys/devices/pci0000:00/0000:00:01.0"
#define ROOT_1 "/sys/devices/pci0000:40/0000:40:01.0"
#define SWITCH_A ROOT_0 "/0000:01:00.0"
#define SWITCH_B "/sys/devices/pci0000:00/0000:00:02.0/0000:10:00.0"

static const struct pci_place no_gpu = {.numa_node = -1};

#define PORT(name, number, gigabits, ...)                                                          \
    {                                                                                              \
        name, number, true, .speed = (gigabits), .place = {__VA_ARGS__}, .address_count = 1        \
    }

static struct port host_ports[] = {
    PORT("mlx5_10", 1, 400, SWITCH_A "/0000:02:01.0/0000:04:00.0", 0),
    PORT("mlx5_2", 2, 400, SWITCH_B "/0000:11:01.0/0000:13:00.0", 0),
    PORT("mlx5_2", 1, 400, SWITCH_B "/0000:11:01.0/0000:13:00.0", 0),
    PORT("mlx5_3", 1, 200, ROOT_1 "/0000:41:00.0", 1),
    PORT("mlx5_0", 1, 25, "/sys/devices/pci0000:20/0000:20:01.0/0000:21:00.0", 0)};
static const struct port_list ports = {5, host_ports};

/* The ports in their order, as "DEVICE:PORT DEVICE:PORT"; or the error. */
static char *rank(const char *wanted, struct pci_place gpu, unsigned position)
{
    static struct error error;
    struct port items[5];
    struct port_list list = {0, items};
    for (size_t i = 0; i < ports.count; i++) {
        if (port_may_be_allowed(wanted, ports.items[i].device))
            items[list.count++] = ports.items[i];
    }
    struct port_wish wish = {wanted, "GYRE_RDMA_DEVICE", gpu, position};
    if (port_list_rank(&list, &wish, &error) != GYRE_OK)
        return error.text;
    for (size_t i = 0, at = 0; i < list.count; i++)
        at += (size_t)snprintf(error.text + at, sizeof error.text - at, "%s%s:%d", i ? " " : "",
                               list.items[i].device, list.items[i].number);
    return error.text;
}

static const char *choose(const char *wanted, struct pci_place gpu)
{
    char *text = rank(wanted, gpu, 0);
    if (strncmp(text, "mlx5", 4) == 0)
        text[strcspn(text, " ")] = '\0';
    return text;
}

static const struct pci_place gpu_on_a = {SWITCH_A "/0000:02:00.0/0000:03:00.0", 0};

Test(rdma_choice, the_port_behind_the_gpus_switch_wins)
{
    cr_assert_str_eq(choose("", gpu_on_a), "mlx5_10:1");
    cr_assert_str_eq(choose("", (struct pci_place){SWITCH_B "/0000:11:00.0/0000:12:00.0", 0}),
                     "mlx5_2:1");
}

Test(rdma_choice, with_no_common_bridge_the_numa_node_decides)
{
    cr_assert_str_eq(choose("", (struct pci_place){"/sys/devices/pci0000:41/0000:41:01.0", 1}),
                     "mlx5_3:1");
}

Test(rdma_choice, without_a_gpu_the_first_of_the_fastest_wins)
{
    cr_assert_str_eq(choose("", no_gpu), "mlx5_2:1");
}

Test(rdma_choice, a_port_that_is_not_active_is_passed_over)
{
    ports.items[0].active = false;
    cr_assert_str_eq(choose("", gpu_on_a), "mlx5_2:1");
    cr_assert_str_eq(choose("mlx5_10", gpu_on_a), "port mlx5_10:1 is not active");
}

Test(rdma_choice, the_setting_overrides_nearness)
{
    cr_assert_str_eq(choose("mlx5_0", gpu_on_a), "mlx5_0:1");
    cr_assert_str_eq(choose("mlx5_2:2", gpu_on_a), "mlx5_2:2");
    cr_assert_not_null(strstr(choose("=mlx5_1", gpu_on_a), "GYRE_RDMA_DEVICE is \"=mlx5_1\""));
}

Test(rdma_choice, lists_have_nccls_syntax)
{
    cr_assert_str_eq(rank("mlx5", no_gpu, 0), "mlx5_2:1 mlx5_2:2 mlx5_10:1 mlx5_3:1 mlx5_0:1");
    cr_assert_str_eq(rank("mlx5_0, mlx5_2:2,", no_gpu, 0), "mlx5_2:2 mlx5_0:1");
    cr_assert_str_eq(rank("mlx5_1", no_gpu, 0), "mlx5_10:1");
    cr_assert_str_eq(rank("=mlx5_3,mlx5_1", no_gpu, 0), "mlx5_3:1");
    cr_assert_str_eq(rank("^mlx5_2:1,mlx5_1", no_gpu, 0), "mlx5_2:2 mlx5_3:1 mlx5_0:1");
    cr_assert_str_eq(rank("^=mlx5_2,mlx5_1", no_gpu, 0), "mlx5_10:1 mlx5_3:1 mlx5_0:1");
    cr_assert_str_eq(rank("=mlx5_2:2:0,mlx5_3::1", no_gpu, 0), "mlx5_2:2 mlx5_3:1");
    cr_assert_not_null(strstr(rank("^mlx5", no_gpu, 0), "leaves none"));
    cr_assert_not_null(strstr(rank("mlx5_2:x", no_gpu, 0), "leaves none"));
}

Test(rdma_choice, a_whole_name_stands_for_no_longer_one)
{
    strcpy(ports.items[4].device, "mlx5_1");
    cr_assert_str_eq(rank("mlx5_1", gpu_on_a, 0), "mlx5_1:1");
}

Test(rdma_choice, ranks_spread_over_ports_that_are_as_good)
{
    const struct pci_place gpu_on_b = {SWITCH_B "/0000:11:00.0/0000:12:00.0", 0};
    cr_assert_str_eq(rank("^mlx5_0,mlx5_3", gpu_on_b, 2), "mlx5_2:1 mlx5_2:2 mlx5_10:1");
    cr_assert_str_eq(rank("^mlx5_0,mlx5_3", gpu_on_b, 3), "mlx5_2:2 mlx5_2:1 mlx5_10:1");
    cr_assert_str_eq(rank("^mlx5_0", no_gpu, 2), "mlx5_10:1 mlx5_2:1 mlx5_2:2 mlx5_3:1");
}

Test(rdma_choice, a_port_that_nobody_has_set_up_comes_last)
{
    ports.items[0].addresses[0].kind = ADDRESS_ROCE_LINK_LOCAL;
    cr_assert_str_eq(rank("mlx5_10,mlx5_3", gpu_on_a, 0), "mlx5_3:1 mlx5_10:1");
}

Test(rdma_choice, a_place_comes_from_sysfs)
{
    cr_assert_str_eq(pci_place_of("/sys/devices/system/../system").path, "/sys/devices/system");
    struct pci_place nowhere = pci_place_of("/sys/bus/pci/devices/none");
    cr_assert(nowhere.path[0] == '\0' && nowhere.numa_node == -1);
}

/* ---- Routes ---- */

static struct port_offer caller, answerer;

/* Gives an offer's last port, or a new one with this name, an address in a subnet of 23 bits. For a
 * LID the address stands for the fabric. */
static void add(struct port_offer *offer, uint16_t name, uint8_t kind, const char *ipv4)
{
    if (offer->count == 0 || offer->ports[offer->count - 1].name != name)
        offer->ports[offer->count++].name = name;
    struct offered_port *port = &offer->ports[offer->count - 1];
    struct port_address *address = &port->addresses[port->address_count++];
    struct sockaddr_in ip = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(ipv4)};
    *address = (struct port_address){.kind = kind, .prefix_bits = 96 + 23};
    port_address_bytes_of((struct sockaddr *)&ip, address->bytes);
}

/* Each as the caller's port and address, and then the answerer's. */
static const char *routes(void)
{
    static char text[128];
    uint8_t head[FRAME_HEAD_LIMIT - 8];
    struct port_offer heard;
    struct writer writer = writer_on(head, sizeof head);
    port_offer_write(&writer, &answerer);
    struct reader reader = reader_on(head, writer_size(&writer));
    port_offer_read(&reader, &heard);
    cr_assert(!writer.broken && !reader.broken);

    struct route route;
    text[0] = '\0';
    for (unsigned i = 0; route_find(&caller, &heard, i, &route); i++)
        (void)snprintf(text + strlen(text), sizeof text - strlen(text), "%zu%zu-%zu%zu ",
                       route.caller.port, route.caller.address, route.answerer.port,
                       route.answerer.address);
    return text;
}

Test(rdma_choice, of_a_ports_addresses_one_in_the_peers_subnet_comes_first)
{
    add(&caller, 1, ADDRESS_ROCE_IPV4, "10.0.2.1");
    add(&caller, 1, ADDRESS_ROCE_IPV4, "10.0.1.1");
    add(&caller, 1, ADDRESS_ROCE_LINK_LOCAL, "0.0.0.1");
    add(&answerer, 1, ADDRESS_ROCE_IPV4, "10.0.0.2");
    add(&answerer, 1, ADDRESS_ROCE_LINK_LOCAL, "0.0.0.2");
    cr_assert_str_eq(routes(), "01-00 00-00 02-01 ");
}

Test(rdma_choice, after_the_first_ports_come_two_on_one_rail)
{
    add(&caller, 1, ADDRESS_ROCE_IPV4, "10.1.0.1");
    add(&caller, 2, ADDRESS_ROCE_IPV4, "10.2.0.1");
    add(&answerer, 2, ADDRESS_ROCE_IPV4, "10.2.0.2");
    add(&answerer, 1, ADDRESS_ROCE_IPV4, "10.1.0.2");
    cr_assert_str_eq(routes(), "00-00 00-10 10-00 10-10 ");
}

Test(rdma_choice, infiniband_needs_no_ipoib_and_keeps_to_one_fabric)
{
    add(&caller, 1, ADDRESS_IPOIB_IPV4, "10.1.0.1");
    add(&caller, 1, ADDRESS_LID, "1.0.0.0");
    add(&answerer, 2, ADDRESS_LID, "2.0.0.0");
    add(&answerer, 1, ADDRESS_LID, "1.0.0.0");
    cr_assert_str_eq(routes(), "01-10 01-00 ");
}

Test(rdma_choice, roce_has_no_route_to_infiniband)
{
    add(&caller, 1, ADDRESS_ROCE_IPV4, "10.1.0.1");
    add(&answerer, 1, ADDRESS_IPOIB_IPV4, "10.1.0.2");
    cr_assert_str_eq(routes(), "");
}

Test(rdma_choice, the_largest_offer_fits_a_frame_and_its_routes_end)
{
    for (unsigned i = 0; i < OFFERED_PORTS * PORT_ADDRESSES; i++)
        add(&answerer, (uint16_t)(i / PORT_ADDRESSES), ADDRESS_ROCE_IPV4, "10.1.0.2");
    caller = answerer;
    cr_assert_eq(strlen(routes()), MOST_ROUTES * strlen("00-00 "));
}
