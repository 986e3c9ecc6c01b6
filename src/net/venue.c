#include "net/venue.h"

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

gyre_status venue_needs_key(struct error *error, const char *because)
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

static void take_key(struct venue *venue, const char *key)
{
    venue->keyed = key[0] != '\0';
    venue->pass.same_user = !venue->keyed;
    if (!is_secret(key))
        key = "";
    derive(venue->pass.key, KEY_BYTES, "gyre: the key of a job", key, strlen(key));
}

/* Once it has its key and its endpoint. */
static void complete(struct venue *venue, const char *name)
{
    struct address number;
    derive(venue->pass.door, DOOR_NAME_BYTES, "gyre: the door of a name", name, strlen(name));
    venue->is_named = !address_from_number(&number, &venue->endpoint);
    venue->exposed = venue->keyed && (venue->is_named || !address_is_loopback(&number));
}

static gyre_status take_address(struct venue *venue, const char *address,
                                const struct config *config, struct error *error)
{
    /* The same text from the application is its own choice, where other launches may come too. */
    venue->job.seed = address == config->address ? config->job.seed : 0;
    memcpy(venue->ports, config->job.ports, sizeof venue->ports);
    return endpoint_parse(&venue->endpoint, address, false, error);
}

gyre_status venue_from_address(struct venue *venue, const gyre_comm_spec *spec,
                               const struct config *config, bool hosting, struct error *error)
{
    *venue = (struct venue){.hosting = hosting};
    if (take_address(venue, spec->address, config, error) != GYRE_OK)
        return error->status;
    take_key(venue, spec->key);
    complete(venue, spec->name);
    /* A secret and an address that the user chose say better than a launcher who belongs. */
    if (spec->size == 0 && (venue->job.seed || !is_secret(spec->key)))
        venue->job.launch = config->job.launch;
    return GYRE_OK;
}

gyre_status venue_from_former(struct venue *venue, const struct venue *former,
                              const gyre_comm_spec *spec, const struct config *config,
                              struct error *error)
{
    bool had_address = former->endpoint.port != 0;
    bool moves = spec->address || !had_address;
    const char *address = spec->address ? spec->address : config->address;
    *venue = (struct venue){.pass = former->pass,
                            .job = {.seed = former->job.seed, .grows = true},
                            .keyed = former->keyed,
                            .endpoint = former->endpoint};
    memcpy(venue->ports, former->ports, sizeof venue->ports);
    if (moves && !address[0])
        return error_set(error, GYRE_ERR_INVALID,
                         "the newcomers have nowhere to meet; give spec.address or a new spec.id");
    if (moves && take_address(venue, address, config, error) != GYRE_OK)
        return error->status;
    if (spec->key || !had_address)
        take_key(venue, spec->key ? spec->key : config->key);
    complete(venue, spec->name);
    return GYRE_OK;
}

bool venue_is_own(const struct venue *venue, const struct venue *former)
{
    bool own = former->hosting && strcmp(former->endpoint.host, venue->endpoint.host) == 0;
    for (size_t i = 0; i < venue->ways.count; i++)
        own |= address_is_own(&venue->ways.items[i]);
    return own;
}

static gyre_status stay_on_loopback(struct venue *venue, struct error *error)
{
    bool here = false;
    for (size_t i = 0; i < venue->ways.count; i++)
        here |= address_is_own(&venue->ways.items[i]);
    if (!here) {
        error_set(error, GYRE_ERR_DENIED, "\"%s\" is another host", venue->endpoint.host);
        return venue_needs_key(error, error->text);
    }
    venue->ways = (struct address_list){1, {address_loopback(venue->endpoint.port)}};
    return GYRE_OK;
}

static gyre_status find_host(struct venue *venue, struct error *error)
{
    struct address loopback = address_loopback(venue->endpoint.port);
    if (venue->hosting && venue->is_named && venue->exposed) {
        /* Whatever the name comes to mean, here or on other hosts, we are listening there. */
        venue->bind_to = address_wildcard(venue->endpoint.port);
        venue->ways = (struct address_list){1, {loopback}};
        return GYRE_OK;
    }
    if (address_lookup(&venue->ways, &venue->endpoint, error) != GYRE_OK)
        return error->status = GYRE_PENDING;

    struct address *first = &venue->ways.items[0];
    if (!venue->keyed && (venue->is_named || !address_is_loopback(first)) &&
        stay_on_loopback(venue, error) != GYRE_OK)
        return error->status;
    venue->bind_to = *first;
    if (address_is_wildcard(first))
        *first = loopback;
    return GYRE_OK;
}

static void choose_port(struct venue *venue)
{
    venue->bind_to =
        address_with_port(&venue->bind_to, venue->ports[venue->ports_taken % DERIVED_PORTS]);
}

gyre_status venue_resolve(struct venue *venue, struct error *error)
{
    gyre_status status = find_host(venue, error);
    if (status != GYRE_OK || !venue->job.seed)
        return status;
    struct address_list hosts = venue->ways, *ways = &venue->ways;
    ways->count = 0;
    for (size_t port = 0; port < DERIVED_PORTS; port++) {
        for (size_t host = 0; host < hosts.count && ways->count < COUNT_OF(ways->items); host++)
            ways->items[ways->count++] = address_with_port(&hosts.items[host], venue->ports[port]);
    }
    choose_port(venue);
    return GYRE_OK;
}

bool venue_try_next_port(struct venue *venue)
{
    if (!venue->job.seed)
        return false;
    venue->ports_taken++;
    choose_port(venue);
    return venue->ports_taken < DERIVED_PORTS;
}

static gyre_status listen_as_asked(struct venue *venue, const char *listen, struct error *error)
{
    struct endpoint endpoint;
    struct address_list found;
    if (endpoint_parse(&endpoint, listen, true, error) != GYRE_OK ||
        address_lookup(&found, &endpoint, error) != GYRE_OK)
        return error_set(error, GYRE_ERR_INVALID, "spec.listen: %s", error->text);
    venue->listening = LISTEN_AS_ASKED;
    venue->listen = found.items[0];
    return GYRE_OK;
}

gyre_status venue_choose_listener(struct venue *venue, const char *listen,
                                  const struct venue *former, const struct config *config,
                                  struct error *error)
{
    if (listen) {
        if (listen_as_asked(venue, listen, error) != GYRE_OK)
            return error->status;
    } else if (former && former->listening == LISTEN_AS_ASKED) {
        venue->listening = LISTEN_AS_ASKED;
        venue->listen = former->listen;
    } else if (venue->exposed && config->interface[0]) {
        struct address_list chosen;
        if (interfaces_choose(config, &chosen, error) != GYRE_OK)
            return error->status;
        venue->listening = LISTEN_ON_INTERFACE;
        venue->listen = chosen.items[0];
    }
    if (venue->listening != LISTEN_WHERE_MET && !venue->keyed &&
        !address_is_loopback(&venue->listen))
        return venue_needs_key(error, "spec.listen is not on loopback");
    return GYRE_OK;
}

static void name_door_after_key(struct pass *pass)
{
    derive(pass->door, DOOR_NAME_BYTES, "gyre: the door of an id", pass->key, KEY_BYTES);
}

static void checksum(uint8_t *out, const gyre_id *id)
{
    derive(out, ID_CHECK_BYTES, "gyre: an id, version 1", id->bytes + ID_CHECK_BYTES,
           sizeof id->bytes - ID_CHECK_BYTES);
}

struct pass venue_random_pass(void)
{
    struct pass pass = {0};
    randombytes_buf(pass.key, KEY_BYTES);
    name_door_after_key(&pass);
    return pass;
}

void venue_make_id(gyre_id *id, const struct pass *pass, uint16_t port,
                   const struct address_list *own, const struct identity *self)
{
    *id = (gyre_id){0};
    struct writer writer = writer_on(id->bytes + ID_CHECK_BYTES, sizeof id->bytes - ID_CHECK_BYTES);
    write_bytes(&writer, pass->key, KEY_BYTES);
    write_u64(&writer, self->network);
    write_u16(&writer, port);

    for (size_t i = 0; i < own->count && writer.end - writer.at > LARGEST_ADDRESS_BYTES; i++) {
        struct address address = address_with_port(&own->items[i], port);
        if (!address_is_loopback(&address))
            address_write(&writer, &address);
    }
    checksum(id->bytes, id);
}

gyre_status venue_from_id(struct venue *venue, const gyre_id *id, const struct identity *self,
                          struct error *error)
{
    uint8_t check[ID_CHECK_BYTES];
    checksum(check, id);
    if (memcmp(check, id->bytes, sizeof check) != 0)
        return error_set(error, GYRE_ERR_INVALID,
                         "spec.id is damaged or unset; hand round all %zu bytes that "
                         "gyre_id_create gave",
                         sizeof id->bytes);

    *venue = (struct venue){.keyed = true, .exposed = true, .is_id = true};
    struct reader reader = reader_on(id->bytes + ID_CHECK_BYTES, sizeof id->bytes - ID_CHECK_BYTES);
    read_bytes(&reader, venue->pass.key, KEY_BYTES);
    name_door_after_key(&venue->pass);
    bool same_network = read_u64(&reader) == self->network;
    uint16_t port = read_u16(&reader);

    struct address_list *ways = &venue->ways;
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
