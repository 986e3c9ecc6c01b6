#include "net/frame.h"

void write_error(struct writer *writer, const struct error *error)
{
    write_u8(writer, (uint8_t)error->status);
    write_u32(writer, (uint32_t)error->peer);
    write_text(writer, error->text);
}

void read_error(struct reader *reader, struct error *error, bool may_be_ok)
{
    error->status = (gyre_status)read_u8(reader);
    error->peer = (int)read_u32(reader);
    error->refusal = REFUSAL_OTHER;
    read_text(reader, error->text, sizeof error->text);
    bool known = error->status == GYRE_OK
                     ? may_be_ok
                     : error->status != GYRE_PENDING && error_status_name(error->status);
    if (reader->broken || !known)
        error_set(error, GYRE_ERR_PEER_LOST, "a peer sent an unreadable report");
}

enum refusal read_refusal(struct reader *reader)
{
    uint8_t code = read_u8(reader);
    return code < REFUSALS ? (enum refusal)code : REFUSAL_OTHER;
}
