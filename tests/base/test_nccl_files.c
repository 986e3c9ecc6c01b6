/* NCCL's configuration files, and its variables that Gyre ignores. */
#include "base/util.h"
#include "config/nccl_variables.h"
#include "config/setting.h"
#include "load.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = "/tmp/gyre-test-XXXXXX";
static const char *const names[] = {"named.conf", ".nccl.conf", "system.conf"};

static void enter_folder(void)
{
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static void remove_folder(void)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unlink(names[i]);
    rmdir(folder);
}

TestSuite(nccl_files, .init = enter_folder, .fini = remove_folder);

static void write_bytes_to(const char *name, const char *bytes, size_t count)
{
    FILE *file = fopen(name, "we");
    cr_assert(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0);
}

static void write_file(const char *name, const char *text)
{
    write_bytes_to(name, text, strlen(text));
}

#define NAMED "NCCL_CONF_FILE=named.conf"

static struct config apply(char *const *environment)
{
    struct config config;
    setting_reset_all(&config);
    nccl_variables_apply(&config, environment, "system.conf");
    return config;
}

Test(nccl_files, the_environment_wins_over_the_users_file_and_that_over_the_systems)
{
    write_file("system.conf", "NCCL_HOSTID=system\nNCCL_SOCKET_IFNAME=ib\nNCCL_P2P_DISABLE=1\n");
    write_file(".nccl.conf", "NCCL_HOSTID=home\nNCCL_SHM_DISABLE=1\n");
    write_file("named.conf", "NCCL_HOSTID=named\nNCCL_HOSTID=later\nNCCL_P2P_DISABLE=0\n");
    cr_expect_str_eq(apply(NULL).hostid, "system");
    cr_expect_str_eq(apply(ENVIRONMENT("HOME=.")).hostid, "home");
    struct config config = apply(ENVIRONMENT("HOME=.", NAMED));
    cr_expect_str_eq(config.hostid, "named");
    cr_expect_str_eq(config.interface, "ib");
    cr_expect(config.shm && config.gpu_peer);
    config = apply(ENVIRONMENT(NAMED, "NCCL_HOSTID=set", "NCCL_SOCKET_IFNAME="));
    cr_expect_str_eq(config.hostid, "set");
    cr_expect_str_eq(config.interface, "");
    cr_expect_str_eq(load_quietly(ENVIRONMENT(NAMED, "GYRE_HOSTID=own"), NULL).hostid, "own");
}

Test(nccl_files, a_file_reads_the_same_however_it_was_typed)
{
    static const char *const texts[] = {
        "NCCL_SOCKET_IFNAME==eth0,ib\nNCCL_DEBUG=ERROR\nNCCL_HOSTID=a#b c\n",
        "\xef\xbb\xbfNCCL_SOCKET_IFNAME==eth0,ib\r\nNCCL_DEBUG=ERROR\r\nNCCL_HOSTID=a#b c",
        "NCCL_SOCKET_IFNAME==eth0,ib\rNCCL_DEBUG=ERROR\rNCCL_HOSTID=a#b c\r",
        "\n\n  NCCL_SOCKET_IFNAME = =eth0,ib \n\tNCCL_DEBUG\t=\terror\t\nNCCL_HOSTID=a#b c  \n\n",
        "# NCCL_DEBUG=INFO\n#\n ; caf\xe9\nNCCL_SOCKET_IFNAME==eth0,ib # fast\n"
        "NCCL_DEBUG=ERROR\t#x\nOTHER=1\nNCCL_HOSTID=a#b c # d\n#",
        "export NCCL_SOCKET_IFNAME=\"=eth0,ib\" # fast\nexport  NCCL_DEBUG='ERROR'\n"
        "NCCL_HOSTID = \"a#b c\"\r\n"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        write_file("named.conf", texts[i]);
        struct config config = load_quietly(ENVIRONMENT(NAMED), NULL);
        cr_expect_str_eq(config.interface, "=eth0,ib", "text %zu: %s", i, config.interface);
        cr_expect_str_eq(config.hostid, "a#b c", "text %zu: %s", i, config.hostid);
        cr_expect_eq(config.log, LOG_ERROR, "text %zu", i);
    }
}

static struct config expect_warning(char *variable, const char *words)
{
    struct loaded loaded = load(ENVIRONMENT(variable), NULL);
    cr_expect_eq(loaded.log.writes, 1, "%s", loaded.log.text);
    expect_contains(loaded.log.text, words);
    return loaded.config;
}

Test(nccl_files, what_cannot_be_read_costs_one_warning)
{
    load_quietly(ENVIRONMENT("HOME=."), NULL);
    expect_warning(NAMED, "named.conf: No such file");
    expect_warning("NCCL_CONF_FILE=.", "directory");
    expect_warning("NCCL_CONF_FILE=/dev/zero", "1 MiB");
    write_bytes_to("named.conf", "\xff\xfeN\0C\0", 6);
    expect_warning(NAMED, "UTF-8");
    write_file("named.conf", "NCCL_DEBUG INFO\nNCCL_HOSTID=a\n");
    cr_expect_str_eq(expect_warning(NAMED, "NCCL_DEBUG").hostid, "a");
    write_file("named.conf", "GYRE_LOG=info\n");
    expect_warning(NAMED, "GYRE_LOG");
    write_file("named.conf", "NCCL_SHM_DISABLE=maybe\n");
    expect_warning(NAMED, "NCCL_SHM_DISABLE");
}

Test(nccl_files, an_ignored_choice_of_a_device_or_a_path_warns_once_a_process)
{
    load_quietly(ENVIRONMENT("NCCL_NVLS_ENABLE=0", "NCCL_CROSS_NIC=", "NCCL_BUFFSIZE=1"), NULL);
    expect_warning("NCCL_CROSS_NIC=1", "GYRE_RDMA_DEVICE");
    load_quietly(ENVIRONMENT("NCCL_CROSS_NIC=1"), NULL);
    write_file("named.conf", "NCCL_NET=Socket\n");
    expect_warning(NAMED, "NCCL_NET=Socket");
}

Test(nccl_files, the_choices_for_infiniband_become_settings)
{
    write_file("named.conf", "NCCL_IB_HCA=^=mlx5_1:1,mlx5_2\nNCCL_IB_TC=106\n");
    struct config config =
        load_quietly(ENVIRONMENT(NAMED, "NCCL_IB_SL=3", "NCCL_IB_GID_INDEX=5"), NULL);
    cr_expect_str_eq(config.rdma_device, "^=mlx5_1:1,mlx5_2");
    cr_expect(config.rdma_traffic_class == 106 && config.rdma_service_level == 3 &&
              config.rdma_gid_index == 5);
    config =
        load_quietly(ENVIRONMENT("NCCL_IB_GID_INDEX=-1", "NCCL_IB_SL=3"), "rdma_service_level=1");
    cr_expect(config.rdma_gid_index == CONFIG_UNSET && config.rdma_service_level == 1);
    expect_warning("NCCL_IB_SL=16", "NCCL_IB_SL");
}
