/* The choice of a port, on made-up hosts. */
#include "net/rdma/port.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#define ROOT_0 "/sys/devices/pci0000:00/0000:00:01.0"
#define ROOT_1 "/sys/devices/pci0000:40/0000:40:01.0"
#define SWITCH_A ROOT_0 "/0000:01:00.0"
#define SWITCH_B "/sys/devices/pci0000:00/0000:00:02.0/0000:10:00.0"

static const struct pci_place no_gpu = {.numa_node = -1};

static struct port_list ports = {
    5,
    {{"mlx5_10", 1, true, 400, .place = {SWITCH_A "/0000:02:01.0/0000:04:00.0", 0}},
     {"mlx5_2", 2, true, 400, .place = {SWITCH_B "/0000:11:01.0/0000:13:00.0", 0}},
     {"mlx5_2", 1, true, 400, .place = {SWITCH_B "/0000:11:01.0/0000:13:00.0", 0}},
     {"mlx5_3", 1, true, 200, .place = {ROOT_1 "/0000:41:00.0", 1}},
     {"mlx5_0", 1, true, 25, .place = {"/sys/devices/pci0000:20/0000:20:01.0/0000:21:00.0", 0}}}};

/* "DEVICE:PORT", or the error. */
static const char *choose(const char *wanted, struct pci_place gpu)
{
    static struct error error;
    struct port port;
    if (port_choose(&ports, wanted, &gpu, &port, &error) == GYRE_OK)
        (void)snprintf(error.text, sizeof error.text, "%s:%d", port.device, port.number);
    return error.text;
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
    cr_assert_not_null(strstr(choose("mlx5_1", gpu_on_a), "GYRE_RDMA_DEVICE is \"mlx5_1\""));
}

Test(rdma_choice, a_place_comes_from_sysfs)
{
    cr_assert_str_eq(pci_place_of("/sys/devices/system/../system").path, "/sys/devices/system");
    struct pci_place nowhere = pci_place_of("/sys/bus/pci/devices/none");
    cr_assert(nowhere.path[0] == '\0' && nowhere.numa_node == -1);
}
