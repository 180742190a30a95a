#include "service.h"

#include "ledger.h"
#include "pair.h"

enum {
    MAX_VISITS = 16384
};

/* What any step here takes and gives. */
struct errand {
    struct visit visit;
    struct buffer response;
    struct buffer attachment;
    uint32_t code;
    const char *text;
    qs_status status;
    struct op op;
    qs_op_options options;
};

struct method {
    const char *name;
    qs_handler handler;
    qs_method_options options;
};

PER_SIDE qs_server *service;

static PER_SIDE struct visit visits[MAX_VISITS];
static PER_SIDE size_t visit_count;

void hold_call(qs_server *caller, const qs_incoming *call)
{
    assert_ptr_equal(caller, service);
    assert_true(visit_count < MAX_VISITS);
    assert_true(call->struct_size == sizeof *call && call->reserved == 0);
    assert_int_equal((uintptr_t)call->body % 8, 0);
    if (call->attachment_size > 4 * KIB) {
        assert_int_equal((uintptr_t)call->attachment % (4 * KIB), 0);
    }
    visits[visit_count] = (struct visit){self,
                                         visit_count,
                                         *call,
                                         {self, (uint8_t *)call->body, call->size},
                                         {self, call->attachment, call->attachment_size}};
    visit_count++;
}

void echo_call(qs_server *caller, const qs_incoming *call)
{
    qs_range attachment = {call->attachment, call->attachment_size};

    hold_call(caller, call);
    qs_reply(caller, call->request,
             &QS_REPLY(.response = call->body, .response_size = call->size,
                       .attachment = &attachment, .attachment_count = 1));
}

static void note_abandoned(qs_server *caller, const qs_incoming *call)
{
    size_t number = visit_count;

    do {
        assert_true(number > 0);
    } while (visits[--number].call.request.id != call->request.id);
    assert_int_equal(visits[number].abandoned++, 0);
    assert_true(qs_request_status(caller, call->request) < QS_OK);
}

static void note_done(qs_worker *caller, const qs_event *event)
{
    struct visit *visit = event->user;

    assert_ptr_equal(caller, worker);
    assert_int_equal(visit->done++, 0);
    visit->done_status = event->status;
}

static void set_method_step(void *argument)
{
    const struct method *method = argument;
    assert_status(qs_server_method(service, method->name, method->handler, &method->options),
                  QS_OK);
}

void set_method(struct side *side, const char *name, qs_handler handler, qs_method_options options)
{
    struct method method = {name, handler, options};
    RUN(side, set_method_step, &method);
}

static void open_step(void *options)
{
    visit_count = 0;
    assert_status(qs_server_open(worker, options, &service), QS_OK);
    set_method(self, "echo", echo_call, QS_METHOD_OPTIONS());
    set_method(self, "hold", hold_call, QS_METHOD_OPTIONS(.abandoned = note_abandoned));
    set_method(self, "lazy", hold_call,
               QS_METHOD_OPTIONS(.flags = QS_LAZY_ATTACHMENT, .abandoned = note_abandoned));
}

void open_service(struct side *side, qs_server_options options)
{
    RUN(side, open_step, &options);
}

void connect_to_service_with(qs_server_options options)
{
    connect_pair();
    open_service(server, options);
}

static void close_step(void *unused)
{
    (void)unused;
    qs_server_close(service);
    service = NULL;
    await_stat(self, operations, 0, 0);
}

void close_service(struct side *side)
{
    RUN_ON(side, close_step);
}

static struct errand run_errand(step_function *step, struct errand errand)
{
    RUN(errand.visit.side, step, &errand);
    return errand;
}

static void await_visit_step(void *argument)
{
    struct errand *errand = argument;

    WAIT_UNTIL(visit_count > errand->visit.number);
    errand->visit = visits[errand->visit.number];
}

struct visit await_visit(struct side *side, size_t number)
{
    return run_errand(await_visit_step, (struct errand){{side, number}}).visit;
}

static void await_abandoned_step(void *argument)
{
    struct errand *errand = argument;

    WAIT_UNTIL(visits[errand->visit.number].abandoned > 0);
    errand->visit = visits[errand->visit.number];
}

struct visit await_abandoned(struct visit visit)
{
    return run_errand(await_abandoned_step, (struct errand){visit}).visit;
}

static void await_done_step(void *argument)
{
    struct errand *errand = argument;

    WAIT_UNTIL(visits[errand->visit.number].done > 0);
    errand->status = visits[errand->visit.number].done_status;
}

qs_status await_done(struct visit visit)
{
    return run_errand(await_done_step, (struct errand){visit}).status;
}

static void status_step(void *argument)
{
    struct errand *errand = argument;
    errand->status = qs_request_status(service, errand->visit.call.request);
}

qs_status request_status(struct visit visit)
{
    return run_errand(status_step, (struct errand){visit}).status;
}

static void reply_step(void *argument)
{
    struct errand *errand = argument;
    qs_range *ranges = list_ranges(errand->attachment);

    errand->status = qs_reply(
        service, errand->visit.call.request,
        &QS_REPLY(.response = errand->response.address, .response_size = errand->response.size,
                  .attachment = ranges, .attachment_count = range_count(errand->attachment),
                  .done = note_done, .user = &visits[errand->visit.number]));
    free(ranges);
}

qs_status reply(struct visit visit, struct buffer response, struct buffer attachment)
{
    return run_errand(reply_step, (struct errand){visit, response, attachment}).status;
}

static void reply_empty_step(void *argument)
{
    struct errand *errand = argument;
    errand->status = qs_reply(service, errand->visit.call.request, NULL);
}

qs_status reply_empty(struct visit visit)
{
    return run_errand(reply_empty_step, (struct errand){visit}).status;
}

static void reply_error_step(void *argument)
{
    struct errand *errand = argument;
    errand->status =
        qs_reply_error(service, errand->visit.call.request, errand->code, errand->text);
}

qs_status reply_error(struct visit visit, uint32_t code, const char *text)
{
    return run_errand(reply_error_step, (struct errand){visit, .code = code, .text = text}).status;
}

static void receive_step(void *argument)
{
    struct errand *errand = argument;
    qs_range *ranges = list_ranges(errand->attachment);
    qs_op_options options = errand->options;
    qs_op op;

    options.user = ledger_prepare(QS_EVENT_RECV, options.timeout_ns);
    errand->status = qs_request_receive(service, errand->visit.call.request, ranges,
                                        range_count(errand->attachment), &options, &op);
    if (errand->status == QS_OK) {
        errand->op = (struct op){self, ledger_commit(op), op};
    }
    free(ranges);
}

struct op receive_attachment(struct visit visit, struct buffer buffer, qs_op_options options,
                             qs_status refusal)
{
    struct errand errand =
        run_errand(receive_step, (struct errand){visit, .attachment = buffer, .options = options});

    assert_status(errand.status, refusal);
    return errand.op;
}

static void stats_step(void *result)
{
    assert_status(qs_server_query(service, result), QS_OK);
}

qs_server_stats service_stats(struct side *side)
{
    qs_server_stats result = {.struct_size = sizeof result};
    RUN(side, stats_step, &result);
    return result;
}

static void await_idle_step(void *unused)
{
    (void)unused;
    WAIT_UNTIL(service_stats(self).calls == 0);
    assert_int_equal(service_stats(self).bytes, 0);
}

void await_idle_service(struct side *side)
{
    RUN_ON(side, await_idle_step);
}

void echo_once(struct side *side)
{
    expect(start_call(nothing(side), .method = "echo"), QS_OK);
}
