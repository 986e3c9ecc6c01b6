#include "format/status_format.h"

#include "base/clock.h"
#include "base/dtype.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

socklen_t status_address(const char *folder, long own_pid, struct sockaddr_un *address)
{
    struct stat space;
    uint64_t inode = stat(phrase_of("%s/ns/pid", folder).text, &space) == 0 ? space.st_ino : 0;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "gyre-status-%" PRIu64 "-%ld", inode, own_pid);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

struct phrase status_describe(const struct trace_operation *op)
{
    char which[48] = "", size[48] = "", how[16] = "", root[24] = "";
    const char *way = op->kind == TRACE_SEND || op->kind == TRACE_PUT ? "to" : "from";
    uint64_t bytes = greatest(op->bytes_in, op->bytes_out);
    if (trace_is_collective(op->kind) && op->sequence)
        (void)snprintf(which, sizeof which, " #%" PRIu64, op->sequence);
    else if (op->kind == TRACE_PUT || op->kind == TRACE_GET)
        (void)snprintf(which, sizeof which, " %s rank %d", way, op->peer);
    else if (op->kind == TRACE_RECEIVE && op->peer == TRACE_NO_RANK)
        (void)snprintf(which, sizeof which, " from any rank, tag %u", op->tag);
    else if (!trace_is_collective(op->kind))
        (void)snprintf(which, sizeof which, " %s rank %d, tag %u", way, op->peer, op->tag);
    if (trace_reduces(op->kind))
        (void)snprintf(how, sizeof how, ", %s", op_name((gyre_op)op->reduction));
    if (trace_has_root(op->kind))
        (void)snprintf(root, sizeof root, ", root %d", op->peer);
    if (bytes > 0)
        (void)snprintf(size, sizeof size, " (%" PRIu64 " bytes of %s", bytes,
                       dtype_name((gyre_dtype)op->dtype));
    return phrase_of(
        bytes > 0 ? "%s%s%s%s%s%s%s)" : "%s%s%s%s", op->memory == GYRE_GPU ? "GPU " : "",
        op->flags & TRACE_INTERNAL ? trace_internal_name(op->kind) : trace_kind_name(op->kind),
        op->flags & TRACE_VARIED ? "v" : "", which, size, how, root);
}

struct phrase status_show_time(uint64_t nanoseconds)
{
    uint64_t unit = nanoseconds >= SECOND        ? SECOND
                    : nanoseconds >= MILLISECOND ? MILLISECOND
                                                 : MICROSECOND;
    return phrase_of("%" PRIu64 ".%" PRIu64 " %s", nanoseconds / unit,
                     nanoseconds % unit * 10 / unit,
                     unit == SECOND        ? "s"
                     : unit == MILLISECOND ? "ms"
                                           : "us");
}
