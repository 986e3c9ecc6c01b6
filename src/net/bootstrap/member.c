#include "net/bootstrap/member.h"

#include <stdio.h>
#include <string.h>

void member_write(struct writer *writer, const struct member *member)
{
    const struct identity *identity = &member->identity;
    write_u64(writer, identity->kernel);
    write_u64(writer, identity->host);
    write_u64(writer, identity->network);
    write_u64(writer, identity->shm_device);
    for (size_t i = 0; i < COUNT_OF(identity->cores); i++)
        write_u64(writer, identity->cores[i]);
    write_u32(writer, identity->pid);
    write_text(writer, identity->hostname);
    write_bytes(writer, member->endpoint, sizeof member->endpoint);
    address_write(writer, &member->address);
    write_u32(writer, (uint32_t)member->former);
    write_u32(writer, (uint32_t)member->first.rank);
    write_text(writer, member->first.name);
    write_u8(writer, member->first.is_split);
    write_u8(writer, member->wanted_paths);
    write_u8(writer, member->shm_forced);
    write_text(writer, member->shm_refusal);
    write_u8(writer, (uint8_t)member->shm_refusal_code);
    write_u64(writer, member->liveness);
    write_u64(writer, member->scratch);
    write_u64(writer, member->gpu_scratch);
    write_u32(writer, member->gpu_blocks);
    write_u32(writer, member->gpu_processors);
    write_bytes(writer, member->gpu_uuid, sizeof member->gpu_uuid);
}

void member_read(struct reader *reader, struct member *member)
{
    struct identity *identity = &member->identity;
    identity->kernel = read_u64(reader);
    identity->host = read_u64(reader);
    identity->network = read_u64(reader);
    identity->shm_device = read_u64(reader);
    for (size_t i = 0; i < COUNT_OF(identity->cores); i++)
        identity->cores[i] = read_u64(reader);
    identity->pid = read_u32(reader);
    read_text(reader, identity->hostname, sizeof identity->hostname);
    read_bytes(reader, member->endpoint, sizeof member->endpoint);
    member->address = address_read(reader);
    member->former = (int)read_u32(reader);
    member->first.rank = (int)read_u32(reader);
    read_text(reader, member->first.name, sizeof member->first.name);
    member->first.is_split = read_u8(reader) != 0;
    member->wanted_paths = read_u8(reader);
    member->shm_forced = read_u8(reader) != 0;
    read_text(reader, member->shm_refusal, sizeof member->shm_refusal);
    member->shm_refusal_code = read_refusal(reader);
    member->liveness = read_u64(reader);
    member->scratch = read_u64(reader);
    member->gpu_scratch = read_u64(reader);
    member->gpu_blocks = read_u32(reader);
    member->gpu_processors = read_u32(reader);
    read_bytes(reader, member->gpu_uuid, sizeof member->gpu_uuid);

    if (member->liveness < MIN_LIVENESS_MS * MILLISECOND || member->scratch < MIN_SCRATCH ||
        member->gpu_scratch < MIN_SCRATCH || member->former < NO_PEER ||
        member->former >= MAX_RANKS)
        reader->broken = true;
}

struct phrase member_number(const struct member *member, int rank)
{
    struct phrase phrase;
    if (member && member->first.is_split)
        (void)snprintf(phrase.text, sizeof phrase.text, "rank %d (rank %d of \"%s\")", rank,
                       member->first.rank, member->first.name);
    else
        (void)snprintf(phrase.text, sizeof phrase.text, "rank %d", rank);
    return phrase;
}

struct phrase member_describe(const struct member *member, int rank)
{
    if (!member)
        return member_number(NULL, rank);
    struct phrase phrase;
    const struct identity *who = &member->identity;
    if (member->first.is_split)
        (void)snprintf(phrase.text, sizeof phrase.text, "rank %d (%s, pid %u, rank %d of \"%s\")",
                       rank, who->hostname, who->pid, member->first.rank, member->first.name);
    else
        (void)snprintf(phrase.text, sizeof phrase.text, "rank %d (%s, pid %u)", rank, who->hostname,
                       who->pid);
    return phrase;
}
