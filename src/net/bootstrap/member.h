/* What a rank tells the others about itself. The table of these is all that forming needs. Pure
 * data. */
#pragma once

#include "net/bootstrap/handshake.h"

enum {
    MEMBER_BYTES_LIMIT = 512, /* on the wire */
    GPU_UUID_BYTES = 16,
    COMM_NAME_BYTES = 64
};

/* A rank's place in the communicator that it created, through all splits, shrinks and growths. */
struct first_place {
    int rank;
    char name[COMM_NAME_BYTES]; /* "" until that communicator has its table */
    bool is_split;              /* a split came after it, so that messages give both numbers */
};

struct member {
    struct identity identity;
    uint8_t endpoint[ENDPOINT_NAME_BYTES]; /* random; also names its socket in /dev/shm */
    struct address address;
    int former; /* its rank in the communicator that this one comes from, or NO_PEER */
    struct first_place first;
    uint8_t wanted_paths; /* a bit for each path that its process may use */
    bool shm_forced;
    char shm_refusal[128]; /* why it has no socket in /dev/shm, or "" */
    enum refusal shm_refusal_code;

    /* The ranks use the least of each. */
    uint64_t liveness;
    uint64_t scratch;
    uint64_t gpu_scratch;
    /* The most that may move data, or 0: by spec.max_blocks, or from a split, whose other parts may
     * share its GPU. */
    uint32_t gpu_blocks;

    uint32_t gpu_processors; /* 0 if it brings no GPU */
    uint8_t gpu_uuid[GPU_UUID_BYTES];
};

/* Whether the table gives no reason why two members cannot share memory. */
static inline bool members_may_share_memory(const struct member *one, const struct member *other)
{
    return one->identity.host == other->identity.host && !one->shm_refusal[0] &&
           !other->shm_refusal[0] && one->identity.shm_device == other->identity.shm_device;
}

/* In a table only the fields travel that differ from the previous entry's. That is NULL for the
 * first, and the reader's `member` must still be as it was left. */
void member_write_after(struct writer *writer, const struct member *member,
                        const struct member *previous);
void member_read_next(struct reader *reader, struct member *member);

static inline void member_write(struct writer *writer, const struct member *member)
{
    member_write_after(writer, member, NULL);
}

static inline void member_read(struct reader *reader, struct member *member)
{
    *member = (struct member){0};
    member_read_next(reader, member);
}

/* "rank 2 (node-b, pid 4121)", and for the second just "rank 2". After a split, both also give
 * 'rank 6 of "world"' in the brackets. `member` may be NULL. */
struct phrase member_describe(const struct member *member, int rank);
struct phrase member_number(const struct member *member, int rank);
