/* Wires that share a link, between two simulated processes. */
#include "network.h"
#include "trial.h"

#include "net/bootstrap/handshake.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

enum {
    WIRES = 4,
    FRAMES = 3,
    BODY_BYTES = 50000,
    SEEDS = 100 / TRIAL_SLOWDOWN
};

/* One end of a wire. Each sends its frames, and frees its buffers once it has closed. */
struct side {
    struct wire *wire;
    int number;
    char *out, *in;
    struct frame frames[FRAMES];
    int received;
    bool is_lost, is_closed;
};

static struct {
    struct world world;
    struct process processes[2];
    struct endpoint endpoints[WIRES];
    struct dial dials[WIRES];
    gyre_status refusals[WIRES];
    struct side sides[2][WIRES];
    struct event cue;
} rig;

static char byte_at(int number, int frame, size_t place)
{
    return (char)((size_t)number * 101 + (size_t)frame * 7 + place % 251);
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct side *side = owner;
    cr_assert(kind == FRAME_PIECE && read_u8(head) == side->received && body_bytes == BODY_BYTES);
    wire_expect_body(side->wire, side->in, body_bytes);
    return true;
}

static void on_body(void *owner)
{
    struct side *side = owner;
    size_t right = 0;
    while (right < BODY_BYTES && side->in[right] == byte_at(side->number, side->received, right))
        right++;
    cr_assert_eq(right, BODY_BYTES);
    side->received++;
}

static void on_lost(void *owner, const char *reason)
{
    (void)reason;
    ((struct side *)owner)->is_lost = true;
}

static void on_closed(void *owner)
{
    struct side *side = owner;
    side->is_closed = true;
    memset(side->frames, 0xff, sizeof side->frames);
    explicit_bzero(side->out, (size_t)FRAMES * BODY_BYTES);
    free(side->out);
    free(side->in);
}

static void take_wire(struct side *side, int number, struct wire *wire)
{
    static const struct wire_handler handler = {on_frame, on_body, on_lost, NULL, on_closed};

    *side = (struct side){wire, number, malloc((size_t)FRAMES * BODY_BYTES), malloc(BODY_BYTES),
                          .received = 0};
    cr_assert(side->out && side->in);
    wire_hand_over(wire, &handler, side);
}

static void send_all(struct event *cue)
{
    for (int i = 0; i < WIRES * FRAMES; i++) {
        struct side *side = &rig.sides[cue->process->number][WIRES - 1 - i % WIRES];
        int frame = i / WIRES;
        if (!side->wire)
            continue;
        char *body = side->out + (size_t)frame * BODY_BYTES;
        for (size_t place = 0; place < BODY_BYTES; place++)
            body[place] = byte_at(side->number, frame, place);
        struct writer head = frame_head(&side->frames[frame]);
        write_u8(&head, (uint8_t)frame);
        wire_send(side->wire, &side->frames[frame], FRAME_PIECE, &head, body, BODY_BYTES);
    }
}

static void on_admitted(struct endpoint *endpoint, struct wire *wire, int rank, const char *note,
                        enum refusal refusal)
{
    (void)note, (void)refusal;
    cr_assert_eq(endpoint, &rig.endpoints[rank]);
    take_wire(&rig.sides[0][rank], rank, wire);
}

static void on_answer(struct dial *dial, struct wire *wire, const struct error *error)
{
    if (wire)
        take_wire(&rig.sides[1][dial->rank], dial->rank, wire);
    else
        rig.refusals[dial->rank] = error->status;
}

static void listen_at_all(struct event *cue)
{
    struct address address = network_address(0, 7000);
    struct net *net = &cue->process->runtime.net;
    struct error error;
    for (int i = 0; i < WIRES; i++) {
        rig.endpoints[i] = (struct endpoint){.credentials = {{(uint8_t)i}, {(uint8_t)i}, false},
                                             .admit = on_admitted,
                                             .shares_links = true};
        cr_assert_eq(endpoint_open(&rig.endpoints[i], net, net->tcp, &address, &error), GYRE_OK);
    }
}

static void call_all(struct event *cue)
{
    struct net *net = &cue->process->runtime.net;
    struct error error;
    for (struct dial *dial = rig.dials; dial < rig.dials + WIRES; dial++) {
        dial->net = net;
        cr_assert_eq(dial_start(dial, net->loop, net->tcp, &rig.endpoints->address, NEVER, &error),
                     GYRE_OK);
    }
}

static void run(uint64_t steps)
{
    for (; steps > 0 && world_step(&rig.world); steps--)
        continue;
}

static void act(int process, void (*what)(struct event *), uint64_t steps)
{
    event_schedule_on_loop(&rig.cue, &rig.processes[process], 0, what);
    while (event_is_pending(&rig.cue))
        run(1);
    run(steps);
}

static void begin(uint64_t seed)
{
    memset(&rig, 0, sizeof rig);
    world_init(&rig.world, seed);
    for (int i = 0; i < 2; i++)
        process_init(&rig.processes[i], &rig.world, i, i, NULL);
    act(0, listen_at_all, NEVER);
    for (int i = 0; i < WIRES; i++)
        rig.dials[i] = (struct dial){.credentials = rig.endpoints[i].credentials,
                                     .rank = i,
                                     .own_name = 1,
                                     .done = on_answer};
}

static void close_from(const struct process *process, int first)
{
    for (int i = first; i < WIRES; i++) {
        const struct side *side = &rig.sides[process->number][i];
        if (side->wire && !side->is_closed)
            wire_close(side->wire);
    }
}

static void close_all(struct event *cue)
{
    close_from(cue->process, 0);
    for (int i = 0; i < WIRES; i++)
        endpoint_close(&rig.endpoints[i]);
}

static void expect_whole(int wire)
{
    for (int process = 0; process < 2; process++) {
        cr_assert_eq(rig.sides[process][wire].received, FRAMES);
        cr_assert_not(rig.sides[process][wire].is_lost);
    }
}

static void end(void)
{
    cr_assert_eq(rig.processes[1].most_links, 1);
    act(0, close_all, NEVER);
    cr_assert(network_is_empty(&rig.world));
    for (int i = 0; i < 2; i++)
        cr_assert_null(process_leftover(&rig.processes[i]));
}

TestSuite(channels, .init = trial_prepare);

Test(channels, each_wire_proves_its_own_key)
{
    begin(1);
    memcpy(rig.dials[2].credentials.key, rig.dials[0].credentials.key, KEY_BYTES);
    act(1, call_all, NEVER);
    act(0, send_all, 0);
    act(1, send_all, NEVER);
    cr_expect_eq(rig.refusals[2], GYRE_ERR_DENIED);
    cr_expect_null(rig.sides[0][2].wire);
    expect_whole(0);
    expect_whole(1);
    expect_whole(3);
    end();
}

static void close_all_but_one(struct event *cue)
{
    close_from(cue->process, 1);
}

Test(channels, wires_that_close_beside_a_stopped_peer_get_their_buffers_and_harm_no_other)
{
    int cut_short = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        int closer = seed % 2 != 0;
        begin(seed);
        act(1, call_all, NEVER);
        act(0, send_all, 0);
        act(1, send_all, dice_scale(&rig.world.dice, 1000));
        process_stop(&rig.processes[!closer]);
        act(closer, close_all_but_one, NEVER);
        for (int i = 1; i < WIRES; i++)
            cr_assert(rig.sides[closer][i].is_closed, "seed %d", (int)seed);
        process_continue(&rig.processes[!closer]);
        run(NEVER);
        expect_whole(0);
        for (int i = 1; i < WIRES; i++) {
            cr_assert(rig.sides[!closer][i].is_lost && rig.sides[!closer][i].is_closed);
            cut_short += rig.sides[!closer][i].received < FRAMES;
        }
        end();
    }
    cr_expect_gt(cut_short, SEEDS);
}
