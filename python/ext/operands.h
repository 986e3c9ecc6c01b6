/* Taking a call's arguments as the buffers of its operation. */
#pragma once

#include "call.h"

enum access {
    READ,
    WRITE
};

/* Takes an argument as a buffer of the operation, and settles its memory and stream. */
struct buffer *call_buffer(struct call *call, enum parameter which, enum access access);
/* The same for one that is only read, and must be in host memory. */
struct buffer *call_host_buffer(struct call *call, enum parameter which);
/* The same for one with elements of the operation's type: `dtype`, or that of `like` if not NULL.
 */
struct buffer *call_operand(struct call *call, enum parameter which, enum access access,
                            const struct buffer *like);

/* The same for one with a block for each rank, which may be a list of those. Then the buffer spans
 * them all, and has them in `blocks`. */
struct buffer *call_blocks(struct call *call, enum parameter which, enum access access,
                           const struct buffer *like);

bool call_check_writable(const struct buffer *buffer);

/* Raises unless the communicator carries GPU buffers. */
bool call_use_gpu(struct call *call);

/* Makes the buffer's object the operation's result. */
static inline void call_return(struct call *call, const struct buffer *buffer)
{
    call->operation->output = buffer ? Py_NewRef(buffer->object) : NULL;
}
