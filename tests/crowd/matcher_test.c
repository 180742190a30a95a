/* Random sends, receives, probes, claims, cancels and put-backs, compared with two plain lists. */
#include "masks.h"

#define SENDERS 3
#define STEPS 600
#define TAGS 32               /* And so more masks than the queue has indexes. */
#define DECOYS 20000          /* More masks than one poll passes. */
#define LONG_BYTES (65 * KIB) /* It waits for a receive on every transport. */
#define STEP_NS (20 * QS_MS)  /* For one action to have all its effects. */

enum kind {
    RECEIVE,
    PROBE,
    CLAIM,
    RETURNABLE,
    KINDS
};

struct letter {
    qs_peer peer;
    uint64_t tag;
    size_t size;
    bool queued;
};

struct request {
    enum kind kind;
    qs_peer peer;
    uint64_t tag;
    uint64_t tag_ignore;
    struct receipt receipt;
    bool waiting;
};

/* A letter that is out of matching, and can go back. */
struct claim {
    qs_event event;
    uint8_t *bytes; /* NULL unless it has been received. */
};

struct model {
    struct pair pairs[SENDERS];
    /* In order of arrival and of posting. A letter's index is its number. */
    struct letter letters[STEPS];
    struct request requests[STEPS];
    unsigned letter_count;
    unsigned request_count;
    struct claim claims[STEPS];
    unsigned claim_count;
    unsigned matches[KINDS];
    unsigned cancels;
    unsigned put_backs;
};

static bool fits(const struct request *request, const struct letter *letter)
{
    return letter->queued && ((request->tag ^ letter->tag) & ~request->tag_ignore) == 0 &&
           (request->peer.id == QS_ANY_PEER.id || request->peer.id == letter->peer.id);
}

static struct letter *first_fit(struct model *model, const struct request *request)
{
    for (unsigned i = 0; i < model->letter_count; i++) {
        if (fits(request, &model->letters[i]))
            return &model->letters[i];
    }
    return NULL;
}

static void expect_found(struct model *model, enum kind kind, struct letter *letter,
                         const qs_event *event, uint8_t *bytes)
{
    assert_int_equal(event->data, letter - model->letters);
    assert_int_equal(event->peer.id, letter->peer.id);
    assert_int_equal(event->tag, letter->tag);
    assert_int_equal(event->size, letter->size);
    letter->queued = kind == PROBE;
    if (kind == CLAIM || kind == RETURNABLE)
        model->claims[model->claim_count++] = (struct claim){*event, kind == CLAIM ? NULL : bytes};
    model->matches[kind]++;
}

static void expect_match(struct model *model, struct request *request, struct letter *letter)
{
    assert_ok(await(request->receipt.outcome));
    if (request->kind == RECEIVE || request->kind == RETURNABLE)
        await_number(request->receipt);
    expect_found(model, request->kind, letter, &request->receipt.outcome->event,
                 request->receipt.bytes);
    request->waiting = false;
}

static void expect_arrival(struct model *model, struct letter *letter)
{
    for (unsigned i = 0; i < model->request_count; i++) {
        if (model->requests[i].waiting && fits(&model->requests[i], letter))
            expect_match(model, &model->requests[i], letter);
    }
}

static void put_one_back(struct model *model)
{
    struct claim *place = &model->claims[sim_random_below(model->claim_count)];
    const struct claim claim = *place;
    struct letter *letter = &model->letters[claim.event.data];

    *place = model->claims[--model->claim_count];
    assert_ok(qs_put_back(at(crowd.server), claim.event.message,
                          &(qs_range){claim.bytes, letter->size}, claim.bytes != NULL));
    assert_status(qs_discard(at(crowd.server), claim.event.message), QS_STALE);
    letter->queued = true;
    model->put_backs++;
    expect_arrival(model, letter);
}

static void send_one(struct model *model)
{
    const struct pair *pair = &model->pairs[sim_random_below(SENDERS)];
    struct letter *letter = &model->letters[model->letter_count];

    *letter = (struct letter){pair->to_client, sim_random_below(TAGS), .queued = true};
    letter->size = sim_one_in(8) ? LONG_BYTES : 1 + sim_random_below(200);
    send_numbered(pair, letter->tag, letter->size, model->letter_count++);
    expect_arrival(model, letter);
}

static struct request draw_request(const struct model *model, enum kind kind)
{
    static const uint32_t flags[KINDS] = {[CLAIM] = QS_CLAIM, [RETURNABLE] = QS_RETURNABLE};
    struct request request = {kind, QS_ANY_PEER, sim_random_below(TAGS), .waiting = true};

    if (sim_one_in(2))
        request.peer = model->pairs[sim_random_below(SENDERS)].to_client;
    if (sim_one_in(8))
        request.tag_ignore = ANY_TAG;
    else if (!sim_one_in(3))
        request.tag_ignore = sim_random_below(sim_one_in(3) ? TAGS : 3);
    request.receipt = receipt_new(kind == PROBE || kind == CLAIM ? 0 : LONG_BYTES,
                                  request.tag_ignore, flags[kind]);
    return request;
}

static void post_one(struct model *model, enum kind kind)
{
    struct request *request = &model->requests[model->request_count++];

    *request = draw_request(model, kind);
    if (kind == RECEIVE || kind == RETURNABLE)
        assert_ok(qs_recv(at(crowd.server), request->peer, request->tag, request->receipt.bytes,
                          LONG_BYTES, &request->receipt.outcome->options, &request->receipt.op));
    else
        assert_ok(qs_probe(at(crowd.server), request->peer, request->tag,
                           &request->receipt.outcome->options, &request->receipt.op));
    struct letter *letter = first_fit(model, request);
    if (letter)
        expect_match(model, request, letter);
}

static void peek_one(struct model *model, enum kind kind)
{
    struct request request = draw_request(model, kind);
    struct letter *letter = first_fit(model, &request);
    qs_event found;

    assert_status(qs_peek(at(crowd.server), request.peer, request.tag,
                          &request.receipt.outcome->options, &found),
                  letter ? QS_OK : QS_AGAIN);
    if (letter)
        expect_found(model, kind, letter, &found, NULL);
}

static void cancel_from(struct model *model, uint64_t index)
{
    while (index < model->request_count && !model->requests[index].waiting)
        index++;
    if (index == model->request_count)
        return;
    struct request *request = &model->requests[index];
    assert_ok(qs_cancel(at(crowd.server), request->receipt.op));
    assert_status(await(request->receipt.outcome), QS_CANCELLED);
    assert_int_equal(request->receipt.outcome->event.effect, QS_EFFECT_NONE);
    request->waiting = false;
    model->cancels++;
}

/* Sends outnumber receives and then the reverse, so that each queue grows long in its turn. */
static void take_step(struct model *model, unsigned step)
{
    if (sim_random_below(10) < (step / 150 % 2 ? 2U : 7U))
        send_one(model);
    else if (model->claim_count > 0 && sim_one_in(5))
        put_one_back(model);
    else if (sim_one_in(2))
        post_one(model, sim_one_in(2) ? RECEIVE : RETURNABLE);
    else if (sim_one_in(2))
        post_one(model, sim_one_in(2) ? PROBE : CLAIM);
    else if (sim_one_in(2))
        peek_one(model, sim_one_in(2) ? PROBE : CLAIM);
    else
        cancel_from(model, sim_random_below(model->request_count + 1));
    run_for(STEP_NS);
    for (unsigned i = 0; i < model->request_count; i++)
        assert_int_equal(model->requests[i].receipt.outcome->done, !model->requests[i].waiting);
}

static void expect_the_rest(struct model *model)
{
    for (unsigned i = 0; i < model->request_count; i++)
        cancel_from(model, i);
    for (const struct claim *claim = model->claims; claim < model->claims + model->claim_count;
         claim++) {
        if (claim->bytes || sim_one_in(3))
            assert_ok(qs_discard(at(crowd.server), claim->event.message));
        else
            assert_int_equal(await_number(receive_claimed(claim->event.message, LONG_BYTES)),
                             claim->event.data);
    }
    for (unsigned i = 0; i < model->letter_count; i++) {
        if (model->letters[i].queued)
            assert_int_equal(await_number(receive(QS_ANY_PEER, 0, ANY_TAG, LONG_BYTES)), i);
    }
    assert_int_equal(worker_stats(crowd.server).unexpected_count, 0);
}

static void compare_with_a_list(unsigned decoys)
{
    struct model *model = scene_alloc(sizeof(*model));

    server_start(QS_WORKER_OPTIONS());
    struct node *client = client_start();
    for (unsigned i = 0; i < SENDERS; i++)
        model->pairs[i] = pair_connect(client, crowd.server);
    post_decoys(decoys);
    for (unsigned step = 0; step < STEPS; step++)
        take_step(model, step);
    assert_true(model->matches[RECEIVE] && model->matches[PROBE] && model->matches[CLAIM]);
    assert_true(model->matches[RETURNABLE] && model->cancels && model->put_backs);
    expect_the_rest(model);
}

CROWD_TEST(matcher_agrees_with_a_list, 8)
{
    compare_with_a_list(0);
}

CROWD_TEST(matcher_agrees_with_a_list_when_each_search_takes_several_polls, 1)
{
    compare_with_a_list(DECOYS);
}
