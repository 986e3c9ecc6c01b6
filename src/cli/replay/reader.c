/* Reads a Chakra file into a workload. What is damaged is an error; a node that is whole but cannot
 * be replayed is left out with a warning, and still passes its dependencies on. */
#include "cli/replay/workload.h"

#include "base/dtype.h"
#include "base/util.h"
#include "cli/common/escape.h"
#include "cli/trace/chakra.h"
#include "cli/trace/warning.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#define RECORD_LIMIT (16 * MIB)
#define SIZE_LIMIT (INT64_C(1) << 40) /* so that no sum over the ranks overflows */
#define ABSENT INT64_C(-1)

/* ---- Nodes ---- */

struct reading {
    struct workload *workload;
    const char *path;
    const Chakra__Node *node;
    struct error *error; /* its status stays GYRE_OK until something is wrong */
};

static const Chakra__Attribute *find_attribute(Chakra__Attribute *const *attributes, size_t count,
                                               const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(attributes[i]->name, name) == 0)
            return attributes[i];
    return NULL;
}

static const Chakra__Attribute *attribute_of(const struct reading *reading, const char *name)
{
    return find_attribute(reading->node->attributes, reading->node->n_attributes, name);
}

static void refuse(const struct reading *reading, const char *name, const char *wanted)
{
    error_set(reading->error, GYRE_ERR_INVALID, "%s: node %" PRIu64 ": `%s` must be %s",
              reading->path, reading->node->id, name, wanted);
}

/* Writers do not agree on the type. Negative if it is no whole number, or too large. */
static int64_t as_number(const Chakra__Attribute *attribute)
{
    switch (attribute->value_case) {
    case CHAKRA__ATTRIBUTE__VALUE_AS_INT32:
    case CHAKRA__ATTRIBUTE__VALUE_AS_SINT32:
    case CHAKRA__ATTRIBUTE__VALUE_AS_SFIXED32:
        return attribute->as_int32;
    case CHAKRA__ATTRIBUTE__VALUE_AS_UINT32:
    case CHAKRA__ATTRIBUTE__VALUE_AS_FIXED32:
        return attribute->as_uint32;
    case CHAKRA__ATTRIBUTE__VALUE_AS_INT64:
    case CHAKRA__ATTRIBUTE__VALUE_AS_SINT64:
    case CHAKRA__ATTRIBUTE__VALUE_AS_SFIXED64:
    case CHAKRA__ATTRIBUTE__VALUE_AS_UINT64:
    case CHAKRA__ATTRIBUTE__VALUE_AS_FIXED64:
        return attribute->as_int64;
    default:
        return ABSENT;
    }
}

static int64_t number_of(const struct reading *reading, const char *name, int64_t most)
{
    const Chakra__Attribute *attribute = attribute_of(reading, name);
    int64_t number = attribute ? as_number(attribute) : ABSENT;
    if (!attribute || (number >= 0 && number <= most))
        return number;
    refuse(reading, name, phrase_of("a whole number from 0 to %" PRId64, most).text);
    return ABSENT;
}

/* "" if there is none. */
static const char *text_of(const struct reading *reading, const char *name)
{
    const Chakra__Attribute *attribute = attribute_of(reading, name);
    if (attribute && attribute->value_case == CHAKRA__ATTRIBUTE__VALUE_AS_STRING)
        return attribute->as_string;
    if (attribute)
        refuse(reading, name, "a string");
    return "";
}

static gyre_dtype dtype_of(const struct reading *reading)
{
    static const struct {
        const char *name;
        gyre_dtype dtype;
    } tensors[] = {{"(c10::BFloat16)", GYRE_BF16},
                   {"(c10::Half)", GYRE_F16},
                   {"(double)", GYRE_F64},
                   {"(int)", GYRE_I32},
                   {"(long", GYRE_I64},
                   {"(signed char)", GYRE_I8},
                   {"(unsigned char)", GYRE_U8},
                   {"(short", GYRE_I16},
                   {"(bool)", GYRE_BOOL}};
    const char *name = text_of(reading, "gyre_dtype");
    for (gyre_dtype dtype = 0; name[0] && dtype < (gyre_dtype)DTYPE_COUNT; dtype++)
        if (strcmp(name, dtype_name(dtype)) == 0)
            return dtype;
    if (name[0])
        refuse(reading, "gyre_dtype", "one of Gyre's types, such as f32");

    const char *first = reading->node->inputs ? strchr(reading->node->inputs->types, '(') : NULL;
    for (size_t i = 0; first && i < COUNT_OF(tensors); i++)
        if (strncmp(first, tensors[i].name, strlen(tensors[i].name)) == 0)
            return tensors[i].dtype;
    return GYRE_F32;
}

static gyre_op reduction_of(const struct reading *reading, gyre_dtype dtype)
{
    const char *name = text_of(reading, "gyre_reduction");
    for (gyre_op op = 0; name[0] && op < (gyre_op)OP_COUNT; op++)
        if (strcmp(name, op_name(op)) == 0 && dtype_takes(dtype, op))
            return op;
    if (name[0])
        refuse(reading, "gyre_reduction", "one that its type takes, among" REDUCTION_NAMES);
    return GYRE_SUM;
}

static void read_blocks(const struct reading *reading, struct demand *demand)
{
    const Chakra__Attribute *attribute = attribute_of(reading, "gyre_blocks");
    if (!attribute)
        return;
    bool good = attribute->value_case == CHAKRA__ATTRIBUTE__VALUE_AS_INT64_LIST;
    uint64_t left = demand->bytes;
    demand->first_block = reading->workload->blocks.count;
    for (; good && demand->block_count < attribute->as_int64_list->n_values;
         demand->block_count++) {
        uint64_t block = (uint64_t)attribute->as_int64_list->values[demand->block_count];
        ARRAY_ADD(reading->workload->blocks, block);
        good = block <= left;
        left -= block;
    }
    if (!good || left > 0)
        refuse(reading, "gyre_blocks", "a list of int64 that add up to `comm_size`");
}

/* These two return why the node cannot be replayed, or NULL. */

static const char *read_collective(const struct reading *reading, struct demand *demand)
{
    int64_t type = number_of(reading, "comm_type", INT64_MAX);
    if (type == ABSENT || type >= (int64_t)COUNT_OF(chakra_collectives))
        return type == ABSENT ? "no `comm_type`" : "an unknown `comm_type`";
    demand->kind = chakra_collectives[type];
    if (demand->kind == TRACE_BARRIER)
        demand->bytes = 0;
    if (trace_has_root(demand->kind)) {
        int64_t root = number_of(reading, "gyre_root", INT32_MAX);
        demand->peer = root == ABSENT ? 0 : (uint32_t)root;
    }
    if (trace_reduces(demand->kind))
        demand->reduction = reduction_of(reading, demand->dtype);
    demand->output_bytes = (uint64_t)number_of(reading, "gyre_output_size", SIZE_LIMIT);
    if (demand->kind == TRACE_ALLTOALL && demand->bytes != NO_SIZE)
        read_blocks(reading, demand);
    return NULL;
}

static const char *read_message(const struct reading *reading, struct demand *demand)
{
    bool sends = reading->node->type == CHAKRA_SEND;
    demand->kind = sends ? TRACE_SEND : TRACE_RECEIVE;
    if (reading->workload->is_lone)
        return "no other end in a trace of one rank";
    int64_t peer = number_of(reading, sends ? "comm_dst" : "comm_src", INT32_MAX);
    int64_t tag = number_of(reading, "comm_tag", INT32_MAX);
    if (peer == ABSENT)
        return sends ? "no peer in `comm_dst`" : "no peer in `comm_src`";
    if (peer >= reading->workload->ranks)
        return "a peer whose file is not there";
    demand->peer = (uint32_t)peer;
    demand->tag = tag == ABSENT ? 0 : (uint32_t)tag;
    return NULL;
}

static void read_demand(const struct reading *reading, uint32_t node)
{
    struct workload *workload = reading->workload;
    struct demand demand = {.rank = workload->files.count - 1,
                            .node = node,
                            .bytes = (uint64_t)number_of(reading, "comm_size", SIZE_LIMIT),
                            .output_bytes = NO_SIZE,
                            .memory = strcmp(text_of(reading, "gyre_memory"), "gpu") == 0,
                            .dtype = dtype_of(reading)};
    demand.width = (uint8_t)dtype_bytes(demand.dtype);
    bool is_collective = reading->node->type == CHAKRA_COLLECTIVE;
    const char *lack =
        is_collective ? read_collective(reading, &demand) : read_message(reading, &demand);
    if (!lack && demand.bytes == NO_SIZE)
        lack = "no `comm_size`";
    const char *group = text_of(reading, "pg_name");
    if (reading->error->status != GYRE_OK)
        return;
    if (lack) {
        warning_add_about(lack, "%s: node %" PRIu64 " (\"%.60s\") has %s, and is left out",
                          reading->path, reading->node->id,
                          escape(reading->node->name, ESCAPE_TERMINAL).text, lack);
        return;
    }
    demand.group = workload_group(workload, group[0] ? group : CHAKRA_ALL_RANKS);
    ARRAY_ADD(workload->demands, demand);
}

static void read_node(const struct reading *reading, struct graph *graph)
{
    const Chakra__Node *node = reading->node;
    uint32_t place = graph->ids.count;
    ARRAY_ADD(graph->ids, node->id);
    for (size_t i = 0; i < node->n_control_dependencies; i++)
        ARRAY_ADD(graph->dependencies, (struct dependency){node->control_dependencies[i], place});
    for (size_t i = 0; i < node->n_data_dependencies; i++)
        ARRAY_ADD(graph->dependencies, (struct dependency){node->data_dependencies[i], place});
    if (node->type >= CHAKRA_SEND && node->type <= CHAKRA_COLLECTIVE)
        read_demand(reading, place);
    else if (node->type <= CHAKRA_INVALID || node->type > CHAKRA_COLLECTIVE)
        warning_add("%s: node %" PRIu64 " has the unknown type %d, and is left out", reading->path,
                    node->id, node->type);
}

/* ---- Records ---- */

struct source {
    gzFile file;
    uint8_t *record;
    uint32_t capacity;
    size_t length;
    const char *fault; /* why there is no next record, unless the file has ended well */
};

static bool stop(struct source *source, const char *fault)
{
    int code = Z_OK;
    (void)gzerror(source->file, &code);
    if (code == Z_ERRNO)
        fault = error_describe(errno);
    else if (code != Z_OK)
        fault = code == Z_BUF_ERROR ? "the gzip stream is cut short" : "the gzip stream is damaged";
    source->fault = fault;
    return false;
}

static bool next_record(struct source *source)
{
    source->length = 0;
    for (int shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
        if ((byte = gzgetc(source->file)) < 0)
            return stop(source, shift ? "the file is cut short" : NULL);
        if (shift > 28 || (source->length |= (size_t)(byte & 0x7f) << shift) > RECORD_LIMIT)
            return stop(source, "a record claims more than the 16 MiB that are allowed");
    }
    while (source->capacity <= source->length)
        source->record = array_grow(source->record, &source->capacity, 1);
    if (gzread(source->file, source->record, (unsigned)source->length) != (int)source->length)
        return stop(source, "the file is cut short");
    return true;
}

static gyre_status read_header(struct source *source, const char *path, struct error *error)
{
    if (!next_record(source))
        return error_set(error, GYRE_ERR_INVALID, "%s: %s", path,
                         source->fault ? source->fault : "the file is empty");
    Chakra__Header *header = chakra__header__unpack(NULL, source->length, source->record);
    if (!header)
        return error_set(error, GYRE_ERR_INVALID, "%s is not a Chakra trace%s", path,
                         source->length == '{' ? "; if it is JSON, convert it with Chakra's tools"
                                               : "");
    const Chakra__Attribute *schema =
        find_attribute(header->attributes, header->n_attributes, "schema");
    if (schema && schema->value_case == CHAKRA__ATTRIBUTE__VALUE_AS_STRING &&
        strverscmp(schema->as_string, CHAKRA_SCHEMA) > 0)
        warning_add("%s has the schema \"%.60s\", and is read as if it had " CHAKRA_SCHEMA, path,
                    escape(schema->as_string, ESCAPE_TERMINAL).text);
    chakra__header__free_unpacked(header, NULL);
    return GYRE_OK;
}

static void read_nodes(struct source *source, struct reading *reading, struct graph *graph)
{
    while (reading->error->status == GYRE_OK && next_record(source)) {
        /* An empty record is a zero byte, and those are what a crash leaves in a file. */
        Chakra__Node *node =
            source->length ? chakra__node__unpack(NULL, source->length, source->record) : NULL;
        if (!node) {
            source->fault = "a record is damaged";
            break;
        }
        reading->node = node;
        read_node(reading, graph);
        chakra__node__free_unpacked(node, NULL);
    }
    if (source->fault && graph->ids.count > 0)
        error_set(reading->error, GYRE_ERR_INVALID, "%s: after node %" PRIu64 ", %s", reading->path,
                  graph->ids.at[graph->ids.count - 1], source->fault);
    else if (source->fault)
        error_set(reading->error, GYRE_ERR_INVALID, "%s: at the first node, %s", reading->path,
                  source->fault);
}

gyre_status workload_read(struct workload *workload, const char *path, struct error *error)
{
    struct source source = {.file = gzopen(path, "rbe")};
    if (!source.file)
        return error_system(error, errno, "cannot read %s", path);
    ARRAY_ADD(workload->files, (struct rank_trace){.path = path});
    struct graph *graph = &workload->files.at[workload->files.count - 1].graph;
    uint32_t first = workload->demands.count;

    error->status = GYRE_OK;
    if (read_header(&source, path, error) == GYRE_OK)
        read_nodes(&source, &(struct reading){workload, path, NULL, error}, graph);
    free(source.record);
    gzclose(source.file);
    if (error->status != GYRE_OK)
        return error->status;

    graph_link(graph, path);
    uint32_t *turns = graph_turns(graph);
    for (uint32_t i = first; i < workload->demands.count; i++)
        workload->demands.at[i].turn = turns[workload->demands.at[i].node];
    free(turns);
    return GYRE_OK;
}
