#include "net/tcp/socket_owner.h"

#include "base/descriptor.h"
#include "net/address.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TABLE_READINGS = 3 /* the table in /proc may skip a row while it changes */
};

/* Both ways of asking take the socket as `id` and `family` in one of these, fill in its state, uid
 * and inode, and return 0 or an errno value. */
typedef struct inet_diag_msg socket_facts;

static void copy_endpoint(const struct address *address, __be32 host[4], __be16 *port)
{
    *port = htons(address_port(address));
    if (address->any.sa_family == AF_INET)
        memcpy(host, &address->v4.sin_addr, sizeof address->v4.sin_addr);
    else
        memcpy(host, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
}

/* The kernel answers inside the send, so this never waits. */
static int ask_netlink(socket_facts *facts)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        {.nlmsg_len = sizeof question,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = facts->idiag_family, .sdiag_protocol = IPPROTO_TCP, .id = facts->id}};
    struct {
        struct nlmsghdr header;
        socket_facts body;
    } answer = {0};
    struct sockaddr_nl sender = {0};
    int fd = descriptor_open(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    bool answered = fd >= 0 && send(fd, &question, sizeof question, MSG_DONTWAIT) >= 0 &&
                    recvfrom(fd, &answer, sizeof answer, MSG_DONTWAIT, (struct sockaddr *)&sender,
                             &(socklen_t){sizeof sender}) >= 0;
    int code = answered ? 0 : errno;
    descriptor_close(&fd);
    if (!answered)
        return code;
    if (sender.nl_pid != 0 || answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return ENOENT;
    *facts = answer.body;
    return 0;
}

static char *print_endpoint(char *to, int family, const __be32 host[4], __be16 port)
{
    *to++ = ' ';
    for (int word = 0; word < (family == AF_INET ? 1 : 4); word++)
        to += snprintf(to, sizeof "01234567", "%08X", host[word]);
    return to + snprintf(to, sizeof ":0123", ":%04X", ntohs(port));
}

/* After the endpoints come the state, three columns of no interest, the uid, one more, the inode.
 */
static void read_row(char *rest, socket_facts *facts)
{
    facts->idiag_state = (uint8_t)strtoul(rest, &rest, 16);
    for (int column = 0; column < 3; column++) {
        rest += strspn(rest, " ");
        rest += strcspn(rest, " ");
    }
    facts->idiag_uid = (uint32_t)strtoul(rest, &rest, 10);
    (void)strtol(rest, &rest, 10);
    facts->idiag_inode = strtoul(rest, NULL, 10) != 0;
}

/* For sandboxes and kernels without sock_diag. It costs as much as the host has sockets. */
static int search_table(socket_facts *facts)
{
    const struct inet_diag_sockid *id = &facts->id;
    int family = facts->idiag_family;
    char wanted[96], row[256];
    print_endpoint(print_endpoint(wanted, family, id->idiag_src, id->idiag_sport), family,
                   id->idiag_dst, id->idiag_dport);
    descriptor_guard_begin();
    FILE *table = fopen(family == AF_INET ? "/proc/self/net/tcp" : "/proc/self/net/tcp6", "re");
    descriptor_guard_end();
    if (!table)
        return errno;
    char *found = NULL;
    while (!found && fgets(row, sizeof row, table))
        found = strstr(row, wanted);
    (void)fclose(table);
    if (found)
        read_row(found + strlen(wanted), facts);
    return found ? 0 : ENOENT;
}

gyre_status socket_owner_check(int fd, struct error *error)
{
    struct address ours = {.path = {0}}, theirs = {.path = {0}};
    if (getsockname(fd, &ours.any, &(socklen_t){sizeof ours}) < 0 ||
        getpeername(fd, &theirs.any, &(socklen_t){sizeof theirs}) < 0)
        return error_set(error, GYRE_ERR_PEER_LOST, "closed its connection");
    socket_facts facts = {.idiag_family = (uint8_t)theirs.any.sa_family,
                          .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    copy_endpoint(&theirs, facts.id.idiag_src, &facts.id.idiag_sport);
    copy_endpoint(&ours, facts.id.idiag_dst, &facts.id.idiag_dport);

    int code = ask_netlink(&facts);
    for (int reading = 0; code != 0 && reading < TABLE_READINGS; reading++)
        code = search_table(&facts);
    if (code == ENOENT)
        return error_set(error, GYRE_ERR_PEER_LOST,
                         "closed its connection, or this system hides who owns a socket; then set "
                         "GYRE_KEY");
    if (code != 0)
        return error_system(error, code,
                            "cannot learn which user is at %s, as a job without GYRE_KEY must",
                            address_describe(&theirs).text);
    /* A socket that has been closed shows as root's, or gives way to a listener at its port. */
    if (facts.idiag_state == TCP_LISTEN || facts.idiag_inode == 0)
        return error_set(error, GYRE_ERR_PEER_LOST, "closed its connection");
    if (facts.idiag_uid != geteuid())
        return error_set(error, GYRE_ERR_DENIED,
                         "belongs to another user; without a key a job admits only its own, so set "
                         "one GYRE_KEY on all ranks");
    return GYRE_OK;
}
