/* A workload's groups. Its files are read in reader.c. */
#include "cli/replay/workload.h"

#include "cli/common/escape.h"
#include "cli/common/say.h"
#include "cli/trace/chakra.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

struct node_name workload_name(const struct workload *workload, const struct demand *demand)
{
    const struct rank_trace *file = &workload->files.at[demand->rank];
    struct node_name name;
    /* Of a long path, the end says the most. */
    size_t length = strlen(file->path), room = sizeof name.text - 32;
    (void)snprintf(name.text, sizeof name.text, "%s: node %" PRIu64,
                   file->path + (length > room ? length - room : 0),
                   file->graph.ids.at[demand->node]);
    return name;
}

uint32_t workload_group(struct workload *workload, const char *name)
{
    if (!workload->group_numbers)
        workload->group_numbers = json_object();
    const json_t *known = json_object_get(workload->group_numbers, name);
    if (known)
        return (uint32_t)json_integer_value(known);
    uint32_t number = workload->groups.count;
    if (json_object_set_new_nocheck(workload->group_numbers, name, json_integer(number)) != 0)
        say_fatal("out of memory");
    const char *kept = json_object_iter_key(json_object_iter_at(workload->group_numbers, name));
    ARRAY_ADD(workload->groups, (struct process_group){.name = kept});
    return number;
}

static void admit(struct process_group *group, uint32_t rank)
{
    group->places[rank] = group->size;
    group->members[group->size++] = rank;
}

static gyre_status define_group(const struct workload *workload, struct process_group *group,
                                const json_t *members, const char *path, struct error *error)
{
    bool good = json_array_size(members) > 0;
    for (size_t i = 0; good && i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        json_int_t rank = json_is_integer(member) ? json_integer_value(member) : -1;
        good = rank >= 0 && rank < workload->ranks && group->places[rank] == NOWHERE;
        if (good)
            admit(group, (uint32_t)rank);
    }
    if (good)
        return GYRE_OK;
    return error_set(error, GYRE_ERR_INVALID,
                     "%s: group \"%s\" must be a list of different ranks: integers from 0 to %u",
                     path, escape(group->name, ESCAPE_TERMINAL).text, workload->ranks - 1);
}

static json_t *load_definitions(const char *path, struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        error_system(error, errno, "cannot read %s", path);
        return NULL;
    }
    /* An editor may have put a byte order mark first. */
    char mark[3];
    if (fread(mark, 1, sizeof mark, file) != sizeof mark || memcmp(mark, "\xef\xbb\xbf", 3) != 0)
        rewind(file);
    json_error_t complaint;
    json_t *definitions = json_loadf(file, JSON_REJECT_DUPLICATES, &complaint);
    (void)fclose(file);
    if (json_is_object(definitions))
        return definitions;
    if (definitions)
        error_set(error, GYRE_ERR_INVALID, "%s must look like {\"1\": [0, 1], \"2\": [2, 3]}",
                  path);
    else
        error_set(error, GYRE_ERR_INVALID, "%s, line %d: %s", path, complaint.line,
                  escape(complaint.text, ESCAPE_TERMINAL).text);
    json_decref(definitions);
    return NULL;
}

static gyre_status define_groups(struct workload *workload, const char *path, struct error *error)
{
    json_t *definitions = load_definitions(path, error);
    gyre_status status = definitions ? GYRE_OK : error->status;
    for (uint32_t i = 0; i < workload->groups.count && status == GYRE_OK; i++) {
        const json_t *members = json_object_get(definitions, workload->groups.at[i].name);
        if (members)
            status = define_group(workload, &workload->groups.at[i], members, path, error);
    }
    json_decref(definitions);
    return status;
}

/* The two ranks that a demand needs in its group; for a collective they are the same. */
static uint32_t other_end(const struct demand *demand)
{
    return trace_is_collective(demand->kind) ? demand->rank : demand->peer;
}

static void infer_groups(struct workload *workload)
{
    for (uint32_t i = 0; i < workload->demands.count; i++) {
        const struct demand *demand = &workload->demands.at[i];
        struct process_group *group = &workload->groups.at[demand->group];
        if (group->size == 0)
            group->places[demand->rank] = group->places[other_end(demand)] = 0;
    }
    for (uint32_t i = 0; i < workload->groups.count; i++) {
        struct process_group *group = &workload->groups.at[i];
        bool has_all = workload->is_lone || strcmp(group->name, CHAKRA_ALL_RANKS) == 0;
        if (group->size > 0)
            continue;
        for (uint32_t rank = 0; rank < workload->ranks; rank++)
            if (has_all || group->places[rank] != NOWHERE)
                admit(group, rank);
    }
}

gyre_status workload_form_groups(struct workload *workload, const char *path, struct error *error)
{
    for (uint32_t i = 0; i < workload->groups.count; i++) {
        struct process_group *group = &workload->groups.at[i];
        group->members = array_zeroed(workload->ranks, sizeof *group->members);
        group->places = array_zeroed(workload->ranks, sizeof *group->places);
        memset(group->places, 0xff, workload->ranks * sizeof *group->places);
    }
    if (path && define_groups(workload, path, error) != GYRE_OK)
        return error->status;
    infer_groups(workload);

    for (uint32_t i = 0; i < workload->demands.count; i++) {
        const struct demand *demand = &workload->demands.at[i];
        const struct process_group *group = &workload->groups.at[demand->group];
        uint32_t rank = group->places[demand->rank] == NOWHERE ? demand->rank : other_end(demand);
        if (group->places[rank] == NOWHERE)
            return error_set(error, GYRE_ERR_INVALID,
                             "%s needs rank %u in group \"%s\", but %s leaves it out",
                             workload_name(workload, demand).text, rank,
                             escape(group->name, ESCAPE_TERMINAL).text, path);
    }
    return GYRE_OK;
}

void workload_free(struct workload *workload)
{
    for (uint32_t i = 0; i < workload->files.count; i++)
        graph_free(&workload->files.at[i].graph);
    for (uint32_t i = 0; i < workload->groups.count; i++) {
        free(workload->groups.at[i].members);
        free(workload->groups.at[i].places);
    }
    free(workload->files.at);
    free(workload->demands.at);
    free(workload->blocks.at);
    free(workload->groups.at);
    json_decref(workload->group_numbers);
}
