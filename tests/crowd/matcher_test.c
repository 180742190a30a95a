/* Random sends, receives, probes, claims and cancels, compared with two plain lists. */
#include "crowd.h"

#define SENDERS 3
#define STEPS 400
#define TAGS 8
#define LONG_BYTES (64 * KIB) /* It waits for a receive on every transport. */
#define STEP_NS (20 * QS_MS)  /* For one action to have all its effects. */

enum kind {
    RECEIVE,
    PROBE,
    CLAIM,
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

struct model {
    struct pair pairs[SENDERS];
    /* In order of arrival and of posting. A letter's index is its number. */
    struct letter letters[STEPS];
    struct request requests[STEPS];
    unsigned letter_count;
    unsigned request_count;
    /* Claimed letters stay out of matching until the end. */
    qs_event claims[STEPS];
    unsigned claim_count;
    unsigned matches[KINDS];
    unsigned cancels;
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
                         const qs_event *event)
{
    assert_int_equal(event->data, letter - model->letters);
    assert_int_equal(event->peer.id, letter->peer.id);
    assert_int_equal(event->tag, letter->tag);
    assert_int_equal(event->size, letter->size);
    letter->queued = kind == PROBE;
    if (kind == CLAIM)
        model->claims[model->claim_count++] = *event;
    model->matches[kind]++;
}

static void expect_match(struct model *model, struct request *request, struct letter *letter)
{
    assert_ok(await(request->receipt.outcome));
    if (request->kind == RECEIVE)
        await_number(request->receipt);
    expect_found(model, request->kind, letter, &request->receipt.outcome->event);
    request->waiting = false;
}

static void send_one(struct model *model)
{
    const struct pair *pair = &model->pairs[sim_random_below(SENDERS)];
    struct letter *letter = &model->letters[model->letter_count];

    *letter = (struct letter){pair->to_client, sim_random_below(TAGS), .queued = true};
    letter->size = sim_one_in(8) ? LONG_BYTES : 1 + sim_random_below(200);
    send_numbered(pair, letter->tag, letter->size, model->letter_count++);
    for (unsigned i = 0; i < model->request_count; i++) {
        if (model->requests[i].waiting && fits(&model->requests[i], letter))
            expect_match(model, &model->requests[i], letter);
    }
}

static struct request draw_request(const struct model *model, enum kind kind)
{
    struct request request = {kind, QS_ANY_PEER, sim_random_below(TAGS), .waiting = true};

    if (sim_one_in(2))
        request.peer = model->pairs[sim_random_below(SENDERS)].to_client;
    if (sim_one_in(3))
        request.tag_ignore = sim_one_in(4) ? ANY_TAG : sim_random_below(TAGS);
    request.receipt = receipt_new(0, request.tag_ignore, kind == CLAIM ? QS_CLAIM : 0);
    return request;
}

static void post_one(struct model *model, enum kind kind)
{
    struct request *request = &model->requests[model->request_count++];

    *request = draw_request(model, kind);
    if (kind == RECEIVE)
        request->receipt = receive(request->peer, request->tag, request->tag_ignore, LONG_BYTES);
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
        expect_found(model, kind, letter, &found);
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
    if (sim_random_below(10) < (step / 100 % 2 ? 2U : 7U))
        send_one(model);
    else if (sim_one_in(2))
        post_one(model, RECEIVE);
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
    for (const qs_event *claim = model->claims; claim < model->claims + model->claim_count;
         claim++) {
        if (sim_one_in(3))
            assert_ok(qs_discard(at(crowd.server), claim->message));
        else
            assert_int_equal(await_number(receive_claimed(claim->message, LONG_BYTES)),
                             claim->data);
    }
    for (unsigned i = 0; i < model->letter_count; i++) {
        if (model->letters[i].queued)
            assert_int_equal(await_number(receive(QS_ANY_PEER, 0, ANY_TAG, LONG_BYTES)), i);
    }
    assert_int_equal(worker_stats(crowd.server).unexpected_count, 0);
}

CROWD_TEST(matcher_agrees_with_a_list, 8)
{
    struct model *model = scene_alloc(sizeof(*model));

    server_start(QS_WORKER_OPTIONS());
    struct node *client = client_start();
    for (unsigned i = 0; i < SENDERS; i++)
        model->pairs[i] = pair_connect(client, crowd.server);
    for (unsigned step = 0; step < STEPS; step++)
        take_step(model, step);
    assert_true(model->matches[RECEIVE] && model->matches[PROBE] && model->matches[CLAIM]);
    assert_true(model->cancels > 0);
    expect_the_rest(model);
}
