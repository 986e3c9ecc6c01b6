/* Writes a recording as Chakra's files. Other readers insist on each attribute's exact type, and on
 * zeros being written, which protobuf does for the members of a `oneof`. */
#include "cli/trace/views.h"

#include "base/dtype.h"
#include "base/util.h"
#include "cli/common/device.h"
#include "cli/common/escape.h"
#include "cli/common/json.h"
#include "cli/common/say.h"
#include "cli/trace/chakra.h"
#include "cli/trace/nodes.h"

#include <string.h>

enum {
    MOST_ATTRIBUTES = 12
};

/* A communicator as a process group. */
struct group {
    char name[12]; /* "" until it has one */
    char *label;   /* the application's name for it */
};

struct export
{
    const struct recording *recording;
    struct group *groups;  /* by communicator */
    ARRAY(uint32_t) named; /* the communicators, in the order of their groups' names */
    uint32_t numbered;
    uint8_t *record;
    size_t record_room;
};

/* ---- Groups ---- */

static bool has_all_ranks(const struct recording *recording,
                          const struct communicator *communicator)
{
    for (uint32_t place = 0; place < communicator->size; place++)
        if (communicator->ranks[place] != place)
            return false;
    return communicator->size == recording->ranks;
}

static const struct group *group_of(struct export *export, uint32_t communicator)
{
    struct group *group = &export->groups[communicator];
    if (group->label)
        return group;
    const struct recording *recording = export->recording;
    const struct communicator *own = &recording->communicators.at[communicator];
    bool is_world = communicator == recording->files.at[0].memberships.at[0].communicator &&
                    has_all_ranks(recording, own);
    (void)snprintf(group->name, sizeof group->name, "%u", is_world ? 0 : ++export->numbered);
    group->label = paths_format("%s", escape(own->name, ESCAPE_UTF8).text);
    ARRAY_ADD(export->named, communicator);
    return group;
}

static void write_groups(const struct export *export, FILE *out)
{
    struct json json = json_start(out);
    for (uint32_t i = 0; i < export->named.count; i++) {
        const struct communicator *communicator =
            &export->recording->communicators.at[export->named.at[i]];
        json.spacing = "\n  ";
        json_open(&json, export->groups[export->named.at[i]].name, '[');
        for (uint32_t place = 0; place < communicator->size; place++)
            if (communicator->ranks[place] != NOWHERE)
                json_uint(&json, NULL, communicator->ranks[place]);
        json_close(&json, ']');
    }
    json.spacing = "\n";
    json_finish(&json);
}

/* ---- Records ---- */

struct attributes {
    Chakra__Attribute storage[MOST_ATTRIBUTES], *pointers[MOST_ATTRIBUTES];
    size_t count;
    Chakra__Numbers blocks;
};

static Chakra__Attribute *add(struct attributes *attributes, const char *name,
                              Chakra__Attribute__ValueCase type)
{
    Chakra__Attribute *added = &attributes->storage[attributes->count];
    attributes->pointers[attributes->count++] = added;
    chakra__attribute__init(added);
    added->name = (char *)name;
    added->value_case = type;
    return added;
}

static void add_text(struct attributes *attributes, const char *name, const char *text)
{
    add(attributes, name, CHAKRA__ATTRIBUTE__VALUE_AS_STRING)->as_string = (char *)text;
}

static void add_int32(struct attributes *attributes, const char *name, uint32_t number)
{
    add(attributes, name, CHAKRA__ATTRIBUTE__VALUE_AS_INT32)->as_int32 = (int32_t)number;
}

static void add_int64(struct attributes *attributes, const char *name, uint64_t number)
{
    add(attributes, name, CHAKRA__ATTRIBUTE__VALUE_AS_INT64)->as_int64 = (int64_t)number;
}

static void write_record(struct export *export, FILE *out, const ProtobufCMessage *message)
{
    size_t length = protobuf_c_message_get_packed_size(message), rest = length;
    if (length > export->record_room) {
        free(export->record);
        export->record = array_zeroed(export->record_room = 2 * length, 1);
    }
    for (; rest >= 0x80; rest >>= 7)
        (void)fputc((int)(rest & 0x7f) | 0x80, out);
    (void)fputc((int)rest, out);
    (void)fwrite(export->record, 1, protobuf_c_message_pack(message, export->record), out);
}

/* ---- Nodes ---- */

static void add_comm_type(struct attributes *attributes, unsigned kind)
{
    const uint8_t *type =
        memchr(chakra_collectives, (int)op_info(kind)->pattern, sizeof chakra_collectives);
    if (type)
        add_int64(attributes, "comm_type", (uint64_t)(type - chakra_collectives));
}

/* Returns the type that all its messages have, or else bytes. The caller frees the blocks. */
static gyre_dtype describe_exchange(struct attributes *attributes, const struct exchange *exchange,
                                    uint32_t size)
{
    gyre_dtype dtype = exchange->messages[0].operation->as_traced.dtype;
    int64_t *blocks = array_zeroed(size, sizeof *blocks);
    uint64_t input = 0;
    for (uint32_t i = 0; i < exchange->count; i++) {
        const struct trace_operation *message = &exchange->messages[i].operation->as_traced;
        uint64_t sent = message->kind == TRACE_SEND ? message->bytes_in : 0;
        blocks[message->peer] = (int64_t)((uint64_t)blocks[message->peer] + sent);
        input += sent;
        dtype = message->dtype == dtype ? dtype : GYRE_U8;
    }
    add_int64(attributes, "comm_size", input);
    add_comm_type(attributes, TRACE_ALLTOALL);
    attributes->blocks = (Chakra__Numbers)CHAKRA__NUMBERS__INIT;
    attributes->blocks.values = blocks;
    for (uint32_t place = 1; place < size; place++)
        if (blocks[place] != blocks[0])
            attributes->blocks.n_values = size;
    if (attributes->blocks.n_values > 0)
        add(attributes, "gyre_blocks", CHAKRA__ATTRIBUTE__VALUE_AS_INT64_LIST)->as_int64_list =
            &attributes->blocks;
    return dtype;
}

static enum chakra_type describe_operation(struct attributes *attributes,
                                           const struct recording *recording,
                                           const struct operation *operation)
{
    const struct trace_operation *traced = &operation->as_traced;
    add_int64(attributes, "comm_size", recording_size(recording, operation));
    if (!trace_is_collective(traced->kind)) {
        const uint32_t *ranks = recording->communicators.at[operation->communicator].ranks;
        bool sends = traced->kind == TRACE_SEND;
        add_int32(attributes, sends ? "comm_src" : "comm_dst", ranks[operation->place]);
        add_int32(attributes, sends ? "comm_dst" : "comm_src", ranks[traced->peer]);
        add_int32(attributes, "comm_tag", traced->tag);
        return sends ? CHAKRA_SEND : CHAKRA_RECEIVE;
    }
    add_comm_type(attributes, traced->kind);
    if (trace_has_root(traced->kind))
        add_int32(attributes, "gyre_root", (uint32_t)traced->peer);
    if (trace_reduces(traced->kind))
        add_text(attributes, "gyre_reduction", op_name(traced->reduction));
    if (traced->flags & TRACE_VARIED)
        add_int64(attributes, "gyre_output_size", traced->bytes_out);
    return CHAKRA_COLLECTIVE;
}

static void write_node(struct export *export, FILE *out, const struct rank_file *file,
                       struct nodes *nodes, uint32_t id)
{
    const struct node *node = &nodes->list.at[id];
    const struct operation *operation = node->operation;
    const struct group *group = group_of(export, operation->communicator);
    struct attributes attributes = {0};
    gyre_dtype dtype = operation->as_traced.dtype;
    Chakra__Node message = CHAKRA__NODE__INIT;
    message.type = CHAKRA_COLLECTIVE;
    add(&attributes, "is_cpu_op", CHAKRA__ATTRIBUTE__VALUE_AS_BOOL)->as_bool = false;
    if (node->exchange)
        dtype =
            describe_exchange(&attributes, node->exchange,
                              export->recording->communicators.at[operation->communicator].size);
    else
        message.type = describe_operation(&attributes, export->recording, operation);
    add_text(&attributes, "pg_name", group->name);
    add_text(&attributes, "gyre_communicator", group->label);
    add_text(&attributes, "gyre_dtype", dtype_name(dtype));
    add_text(&attributes, "gyre_memory", memory_name(operation->as_traced.memory));

    uint64_t dependencies[NODE_DEPENDENCIES + 1];
    message.id = id;
    message.name =
        (char *)trace_kind_name(node->exchange ? TRACE_ALLTOALL : operation->as_traced.kind);
    message.n_data_dependencies = nodes_dependencies(nodes, id, dependencies);
    message.data_dependencies = dependencies;
    message.start_us = (node->started + file->shift) / 1000;
    message.duration_us = divide_up(node->ended - node->started, 1000);
    message.n_attributes = attributes.count;
    message.attributes = attributes.pointers;
    write_record(export, out, &message.base);
    free(attributes.blocks.values);
}

static void write_rank(struct export *export, FILE *out, const struct rank_file *file,
                       const struct exchanges *exchanges)
{
    struct attributes attributes = {0};
    add_text(&attributes, "schema", CHAKRA_SCHEMA);
    Chakra__Header header = CHAKRA__HEADER__INIT;
    header.version = CHAKRA_VERSION;
    header.n_attributes = attributes.count;
    header.attributes = attributes.pointers;
    write_record(export, out, &header.base);

    struct nodes nodes = nodes_make(export->recording, file, exchanges);
    for (uint32_t id = 0; id < nodes.list.count; id++)
        write_node(export, out, file, &nodes, id);
    nodes_free(&nodes);
}

/* ---- Files ---- */

/* A reader would take a file from another export for a rank of this one. */
static void refuse_strays(const char *prefix, const struct recording *recording)
{
    path_list old = {0};
    paths_find(&old, prefix, CHAKRA_SUFFIX, false);
    for (uint32_t i = 0, file = 0; i < old.count; i++) {
        while (file < recording->files.count && recording->files.at[file].rank < old.at[i].number)
            file++;
        if (file == recording->files.count || recording->files.at[file].rank != old.at[i].number)
            say_fatal("%s is from another trace; remove it, or choose another prefix",
                      old.at[i].path);
    }
    paths_free(&old);
}

void chakra_export(const char *prefix, const struct recording *recording)
{
    refuse_strays(prefix, recording);
    struct export export = {.recording = recording,
                            .groups =
                                array_zeroed(recording->communicators.count, sizeof(struct group))};
    struct exchanges exchanges = exchanges_find(recording);
    for (uint32_t i = 0; i < recording->files.count; i++) {
        char *path = paths_format("%s.%u" CHAKRA_SUFFIX, prefix, recording->files.at[i].rank);
        FILE *out = paths_create(path);
        write_rank(&export, out, &recording->files.at[i], &exchanges);
        paths_close(out, path);
        free(path);
    }
    exchanges_free(&exchanges);

    char *path = paths_format("%s" CHAKRA_GROUPS_SUFFIX, prefix);
    FILE *out = paths_create(path);
    write_groups(&export, out);
    paths_close(out, path);
    free(path);
    for (uint32_t i = 0; i < export.named.count; i++)
        free(export.groups[export.named.at[i]].label);
    free(export.named.at);
    free(export.groups);
    free(export.record);
}
