#include "net/bootstrap/member.h"

#include <stdio.h>
#include <string.h>

#define FIELD(name) FIELD_OF(struct member, name)

/* The address and the refusal's code follow these. */
/* clang-format off */
static const struct wire_field fields[] = {
    FIELD(identity.kernel), FIELD(identity.host), FIELD(identity.network),
    FIELD(identity.shm_device), FIELD(identity.cores), FIELD(identity.process), FIELD(identity.pid),
    FIELD(identity.hostname), FIELD(endpoint), FIELD(former), FIELD(first.rank), FIELD(first.name),
    FIELD(first.is_split), FIELD(wanted_paths), FIELD(shm_forced), FIELD(shm_refusal),
    FIELD(liveness), FIELD(scratch), FIELD(gpu_scratch), FIELD(gpu_blocks), FIELD(gpu_processors),
    FIELD(gpu_uuid), {0}};
/* clang-format on */

_Static_assert(COUNT_OF(fields) <= 32, "a word has a bit for each");

void member_write_after(struct writer *writer, const struct member *member,
                        const struct member *previous)
{
    struct wire_field changed[COUNT_OF(fields)] = {0}, *next = changed;
    uint32_t changes = 0;
    for (const struct wire_field *field = fields; field->bytes; field++) {
        if (previous && memcmp((const char *)member + field->offset,
                               (const char *)previous + field->offset, field->bytes) == 0)
            continue;
        changes |= UINT32_C(1) << (field - fields);
        *next++ = *field;
    }
    write_u32(writer, changes);
    write_fields(writer, changed, member);
    address_write(writer, &member->address);
    write_u8(writer, (uint8_t)member->shm_refusal_code);
}

void member_read_next(struct reader *reader, struct member *member)
{
    struct wire_field changed[COUNT_OF(fields)] = {0}, *next = changed;
    uint32_t changes = read_u32(reader);
    for (const struct wire_field *field = fields; field->bytes; field++) {
        if (changes >> (field - fields) & 1)
            *next++ = *field;
    }
    read_fields(reader, changed, member);
    member->address = address_read(reader);
    member->shm_refusal_code = read_refusal(reader);

    if (member->liveness < MIN_LIVENESS_MS * MILLISECOND || member->scratch < MIN_SCRATCH ||
        member->gpu_scratch < MIN_SCRATCH || member->former < NO_PEER ||
        member->former >= MAX_RANKS)
        reader->broken = true;
}

struct phrase member_number(const struct member *member, int rank)
{
    if (!member || !member->first.is_split)
        return phrase_of("rank %d", rank);
    return phrase_of("rank %d (rank %d of \"%s\")", rank, member->first.rank, member->first.name);
}

struct phrase member_describe(const struct member *member, int rank)
{
    if (!member)
        return member_number(NULL, rank);
    const struct identity *who = &member->identity;
    if (!member->first.is_split)
        return phrase_of("rank %d (%s, pid %u)", rank, who->hostname, who->pid);
    return phrase_of("rank %d (%s, pid %u, rank %d of \"%s\")", rank, who->hostname, who->pid,
                     member->first.rank, member->first.name);
}
