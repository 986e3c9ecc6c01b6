#include "net/bootstrap/root_address.h"

#include "net/interface.h"

#include <sodium.h>
#include <string.h>

/* An id is a checksum of the rest, the key, the maker's network, the port, and as many of the
 * maker's addresses as fit. */
enum {
    ID_CHECK_BYTES = 8,
    LARGEST_ADDRESS_BYTES = 19
};

static void derive(uint8_t *out, size_t bytes, const char *purpose, const void *from, size_t length)
{
    uint8_t hash[crypto_generichash_BYTES];
    crypto_generichash(hash, sizeof hash, from, length, (const uint8_t *)purpose, strlen(purpose));
    memcpy(out, hash, bytes);
}

gyre_status root_address_needs_key(struct error *error, const char *because)
{
    return error_set(error, GYRE_ERR_DENIED,
                     "%s, and without a key Gyre stays on loopback; set GYRE_KEY to one secret on "
                     "all ranks, or to \"none\" if the network is trusted",
                     because);
}

static bool is_secret(const char *key)
{
    return key[0] && strcasecmp(key, "none") != 0;
}

static void take_key(struct root_address *root, const char *key)
{
    root->keyed = key[0] != '\0';
    root->credentials.same_user = !root->keyed;
    if (!is_secret(key))
        key = "";
    derive(root->credentials.key, KEY_BYTES, "gyre: the key of a job", key, strlen(key));
}

/* Once it has its key and its endpoint. */
static void complete(struct root_address *root, const char *name)
{
    struct address number;
    derive(root->credentials.endpoint, ENDPOINT_NAME_BYTES, "gyre: the endpoint of a name", name,
           strlen(name));
    root->is_named = !address_from_number(&number, &root->host_port);
    root->exposed = root->keyed && (root->is_named || !address_is_loopback(&number));
}

static gyre_status take_address(struct root_address *root, const char *address,
                                const struct config *config, struct error *error)
{
    /* The same text from the application is its own choice, where other launches may come too. */
    root->job.seed = address == config->address ? config->job.seed : 0;
    memcpy(root->ports, config->job.ports, sizeof root->ports);
    return host_port_parse(&root->host_port, address, false, error);
}

gyre_status root_address_from_address(struct root_address *root, const gyre_comm_spec *spec,
                                      const struct config *config, bool hosting,
                                      struct error *error)
{
    *root = (struct root_address){.hosting = hosting};
    if (take_address(root, spec->address, config, error) != GYRE_OK)
        return error->status;
    root->is_by_node = spec->size == 0 && root->job.seed && config->job.root_is_by_node;
    if (root->is_by_node)
        root->hosting = config->job.is_first_task;
    take_key(root, spec->key);
    complete(root, spec->name);
    /* A secret and an address that the user chose say better than a launcher who belongs. */
    if (spec->size == 0 && (root->job.seed || !is_secret(spec->key)))
        root->job.launch = config->job.launch;
    return GYRE_OK;
}

gyre_status root_address_from_former(struct root_address *root, const struct root_address *former,
                                     const gyre_comm_spec *spec, const struct config *config,
                                     struct error *error)
{
    bool had_address = former->host_port.port != 0;
    bool moves = spec->address || !had_address;
    const char *address = spec->address ? spec->address : config->address;
    *root = (struct root_address){.credentials = former->credentials,
                                  .job = {.seed = former->job.seed, .grows = true},
                                  .keyed = former->keyed,
                                  .host_port = former->host_port};
    memcpy(root->ports, former->ports, sizeof root->ports);
    if (moves && !address[0])
        return error_set(error, GYRE_ERR_INVALID,
                         "the newcomers have nowhere to meet; give spec.address or a new spec.id");
    if (moves && take_address(root, address, config, error) != GYRE_OK)
        return error->status;
    if (spec->key || !had_address)
        take_key(root, spec->key ? spec->key : config->key);
    complete(root, spec->name);
    return GYRE_OK;
}

bool root_address_is_own(const struct root_address *root, const struct root_address *former)
{
    bool own = former->hosting && strcmp(former->host_port.host, root->host_port.host) == 0;
    for (size_t i = 0; i < root->ways.count; i++)
        own |= address_is_own(&root->ways.items[i]);
    return own;
}

static gyre_status stay_on_loopback(struct root_address *root, struct error *error)
{
    bool here = false;
    for (size_t i = 0; i < root->ways.count; i++)
        here |= address_is_own(&root->ways.items[i]);
    if (!here) {
        error_set(error, GYRE_ERR_DENIED, "\"%s\" is another host", root->host_port.host);
        return root_address_needs_key(error, error->text);
    }
    root->ways = (struct address_list){1, {address_loopback(root->host_port.port)}};
    return GYRE_OK;
}

static gyre_status find_host(struct root_address *root, struct error *error)
{
    struct address loopback = address_loopback(root->host_port.port);
    if (root->hosting && root->is_named && root->exposed) {
        /* Whatever the name comes to mean, here or on other hosts, we are listening there. */
        root->bind_to = address_wildcard(root->host_port.port);
        root->ways = (struct address_list){1, {loopback}};
        return GYRE_OK;
    }
    if (address_lookup(&root->ways, &root->host_port, error) != GYRE_OK)
        return error->status = GYRE_PENDING;

    struct address *first = &root->ways.items[0];
    if (!root->keyed && (root->is_named || !address_is_loopback(first)) &&
        stay_on_loopback(root, error) != GYRE_OK)
        return error->status;
    root->bind_to = *first;
    if (address_is_wildcard(first))
        *first = loopback;
    return GYRE_OK;
}

static void choose_port(struct root_address *root)
{
    root->bind_to =
        address_with_port(&root->bind_to, root->ports[root->ports_taken % DERIVED_PORTS]);
}

gyre_status root_address_resolve(struct root_address *root, struct error *error)
{
    gyre_status status = find_host(root, error);
    if (status != GYRE_OK || !root->job.seed)
        return status;
    struct address_list hosts = root->ways, *ways = &root->ways;
    ways->count = 0;
    for (size_t port = 0; port < DERIVED_PORTS; port++) {
        for (size_t host = 0; host < hosts.count && ways->count < COUNT_OF(ways->items); host++)
            ways->items[ways->count++] = address_with_port(&hosts.items[host], root->ports[port]);
    }
    choose_port(root);
    return GYRE_OK;
}

bool root_address_try_next_port(struct root_address *root)
{
    if (!root->job.seed)
        return false;
    root->ports_taken++;
    choose_port(root);
    return root->ports_taken < DERIVED_PORTS;
}

static gyre_status listen_as_asked(struct root_address *root, const char *listen,
                                   struct error *error)
{
    struct host_port host_port;
    struct address_list found;
    if (host_port_parse(&host_port, listen, true, error) != GYRE_OK ||
        address_lookup(&found, &host_port, error) != GYRE_OK)
        return error_set(error, GYRE_ERR_INVALID, "spec.listen: %s", error->text);
    root->listening = LISTEN_AS_ASKED;
    root->listen = found.items[0];
    return GYRE_OK;
}

gyre_status root_address_choose_listener(struct root_address *root, const char *listen,
                                         const struct root_address *former,
                                         const struct config *config, struct error *error)
{
    if (listen) {
        if (listen_as_asked(root, listen, error) != GYRE_OK)
            return error->status;
    } else if (former && former->listening == LISTEN_AS_ASKED) {
        root->listening = LISTEN_AS_ASKED;
        root->listen = former->listen;
    } else if (root->exposed && config->interface[0]) {
        struct address_list chosen;
        if (interfaces_choose(config, &chosen, error) != GYRE_OK)
            return error->status;
        root->listening = LISTEN_ON_INTERFACE;
        root->listen = chosen.items[0];
    }
    if (root->listening != LISTEN_AS_ROUTED && !root->keyed && !address_is_loopback(&root->listen))
        return root_address_needs_key(error, "spec.listen is not on loopback");
    return GYRE_OK;
}

static void name_endpoint_after_key(struct credentials *credentials)
{
    derive(credentials->endpoint, ENDPOINT_NAME_BYTES, "gyre: the endpoint of an id",
           credentials->key, KEY_BYTES);
}

static void checksum(uint8_t *out, const gyre_id *id)
{
    derive(out, ID_CHECK_BYTES, "gyre: an id, version 1", id->bytes + ID_CHECK_BYTES,
           sizeof id->bytes - ID_CHECK_BYTES);
}

struct credentials credentials_random(void)
{
    struct credentials credentials = {0};
    randombytes_buf(credentials.key, KEY_BYTES);
    name_endpoint_after_key(&credentials);
    return credentials;
}

void root_address_make_id(gyre_id *id, const struct credentials *credentials, uint16_t port,
                          const struct address_list *own, const struct identity *self)
{
    *id = (gyre_id){0};
    struct writer writer = writer_on(id->bytes + ID_CHECK_BYTES, sizeof id->bytes - ID_CHECK_BYTES);
    write_bytes(&writer, credentials->key, KEY_BYTES);
    write_u64(&writer, self->network);
    write_u16(&writer, port);

    for (size_t i = 0; i < own->count && writer.end - writer.at > LARGEST_ADDRESS_BYTES; i++) {
        struct address address = address_with_port(&own->items[i], port);
        if (!address_is_loopback(&address))
            address_write(&writer, &address);
    }
    checksum(id->bytes, id);
}

gyre_status root_address_from_id(struct root_address *root, const gyre_id *id,
                                 const struct identity *self, struct error *error)
{
    uint8_t check[ID_CHECK_BYTES];
    checksum(check, id);
    if (memcmp(check, id->bytes, sizeof check) != 0)
        return error_set(error, GYRE_ERR_INVALID,
                         "spec.id is damaged or unset; hand round all %zu bytes that "
                         "gyre_id_create gave",
                         sizeof id->bytes);

    *root = (struct root_address){.keyed = true, .exposed = true, .is_id = true};
    struct reader reader = reader_on(id->bytes + ID_CHECK_BYTES, sizeof id->bytes - ID_CHECK_BYTES);
    read_bytes(&reader, root->credentials.key, KEY_BYTES);
    name_endpoint_after_key(&root->credentials);
    bool same_network = read_u64(&reader) == self->network;
    uint16_t port = read_u16(&reader);

    struct address_list *ways = &root->ways;
    if (same_network)
        ways->items[ways->count++] = address_loopback(port);
    while (!same_network && ways->count < COUNT_OF(ways->items) && reader.at < reader.end &&
           *reader.at != 0 && !reader.broken)
        ways->items[ways->count++] = address_read(&reader);
    if (ways->count == 0)
        return error_set(error, GYRE_ERR_UNSUPPORTED,
                         "spec.id was made on another host, which has no network but loopback, "
                         "or whose GYRE_INTERFACE allows no other");
    return GYRE_OK;
}
