#include "rdma/guest.h"

#include "support/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool guest_is_here(void)
{
    return getenv("RDMA_VM_ADDR") != NULL;
}

const char *guest_run(const char *format, ...)
{
    static char output[4096];
    char command[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);

    CHECK_THAT(guest_is_here(), "this test changes the network, so it runs only under rdma-vm");
    FILE *pipe = popen(command, "re"); /* NOLINT(cert-env33-c): the commands are the tests' own */
    CHECK(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    CHECK_THAT(pclose(pipe) == 0, "this failed: %s", command);
    return output;
}

static uint64_t read_number(const char *path)
{
    char text[32];
    FILE *file = fopen(path, "re");
    CHECK_THAT(file && fgets(text, sizeof text, file), "cannot read %s", path);
    (void)fclose(file);
    return strtoull(text, NULL, 10);
}

uint64_t guest_counter(const char *device, const char *name)
{
    char path[256];
    (void)snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/1/hw_counters/%s", device,
                   name);
    return read_number(path);
}

uint64_t guest_loopback_bytes(void)
{
    return read_number("/sys/class/net/lo/statistics/tx_bytes");
}

/* Both addresses are local, so rules that come before the local table send them down the cable. */
void guest_lay_cable(int number)
{
    guest_run("set -e; n=%d; left=198.51.100.${n}1; right=198.51.100.${n}2\n"
              "[ -e /run/rules ] || { : >/run/rules; moved='rule add pref 100 lookup local\n"
              "                                             rule del pref 0'; }\n"
              "ip -batch - <<END\n"
              "${moved-}\n"
              "link add left$n mtu 9000 type veth peer name right$n mtu 9000\n"
              "address add $left dev left$n\n"
              "address add $right dev right$n\n"
              "link set left$n up\n"
              "link set right$n up\n"
              "route add $right dev left$n table $n\n"
              "route add $left dev right$n table $n\n"
              "rule add pref 10 iif left$n to $left lookup local\n"
              "rule add pref 10 iif right$n to $right lookup local\n"
              "rule add pref 20 from $left to $right lookup $n\n"
              "rule add pref 20 from $right to $left lookup $n\n"
              "END\n"
              "for end in left right; do\n"
              "    echo 1 >/proc/sys/net/ipv4/conf/$end$n/accept_local\n"
              "    rdma link add rxe_$end$n type rxe netdev $end$n\n"
              "done",
              number);
}

/* The bucket drops what exceeds its burst. The queue before it keeps that from Soft-RoCE, which
 * would resend at once and for ever. */
void guest_drop_large_packets(int cable)
{
    guest_run("set -e; for end in left%d right%d; do\n"
              "    tc qdisc add dev $end root handle 1: netem delay 1ms\n"
              "    tc qdisc add dev $end parent 1: tbf rate 100mbit burst 2000 limit 1m\n"
              "done",
              cable, cable);
}
