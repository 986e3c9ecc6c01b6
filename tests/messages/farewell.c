#include "messages/farewell.h"

#include "messages/payload.h"
#include "support/check.h"

enum {
    MESSAGES = 3,
    MESSAGE_BYTES = 60000
};

void farewell_send(gyre_comm *comm)
{
    for (int tag = 0; tag < MESSAGES; tag++)
        message_send(comm, 1, tag, MESSAGE_BYTES, (unsigned)tag);
}

void farewell_expect(gyre_comm *comm)
{
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
    CHECK_OK(gyre_comm_status(comm));
    for (int tag = 0; tag < MESSAGES; tag++)
        message_expect(comm, 0, tag, MESSAGE_BYTES, (unsigned)tag);
}
