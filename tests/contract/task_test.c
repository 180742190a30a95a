/* Tasks: one deadline, one cancel and one completion for many operations. */
#include "contract.h"

static size_t pending_at_finish;

static struct op start_free_task(qs_finish_function finish, uint32_t flags, qs_status refusal)
{
    return start_task(nothing(client), .peer = QS_ANY_PEER, .finish = finish, .flags = flags,
                      .refusal = refusal);
}

static void succeed_step(void *task)
{
    assert_status(qs_task_end(worker, ((struct op *)task)->handle, QS_OK, NULL), QS_OK);
}

static void succeed(struct op task)
{
    RUN(task.side, succeed_step, &task);
    expect(task, QS_OK);
}

TEST(task_that_times_out_completes_after_its_parts_with_their_memory_quiet)
{
    connect_pair();
    struct buffer destination = new_buffer(client, POOL, large_size(), CANARY);
    struct op send = start_send(endless(new_buffer(server, POOL, large_size(), PAYLOAD)));
    expect(start_probe(nothing(client)), QS_OK);
    set_polling(client, false);
    struct op task = start_task(nothing(client), .timeout_ns = scaled(2, 8) * SHORT_NS);
    struct op parts[] = {
        start_recv(endless(destination), .task = task.handle, .callback = record_callback),
        start_timer(nothing(client), .task = task.handle, .callback = record_callback),
    };

    assert_int_equal(expect(task, QS_TIMED_OUT).effect, QS_EFFECT_UNKNOWN);
    assert_false(holds(destination, CANARY));
    fill(destination, CANARY);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        expect(parts[i], QS_CANCELLED);
        assert_true(await(parts[i]).rank < await(task).rank);
    }
    set_polling(client, true);
    expect(send, QS_DISCARDED);
    round_trip();
    assert_true(holds(destination, CANARY));
    assert_true(stats(client).timed_out == 1 && stats(client).cancelled == 0);
}

static void limits_step(void *unused)
{
    (void)unused;
    struct op task = start_task(nothing(self), .peer = QS_ANY_PEER, .timeout_ns = QS_FOREVER);
    struct op open_ended =
        start_timer(nothing(self), .task = task.handle, .callback = record_callback);
    start_timer(nothing(self), .refusal = QS_AGAIN);
    expect(start_timer(nothing(self), .task = task.handle, .callback = record_callback,
                       .timeout_ns = 5 * QS_MS),
           QS_OK);
    assert_true(is_pending(open_ended) && is_pending(task));

    assert_status(cancel(task), QS_OK);
    start_timer(nothing(self), .task = task.handle, .refusal = QS_CANCELLED);
    assert_status(qs_task_end(worker, task.handle, QS_OK, NULL), QS_OK);
    expect(task, QS_CANCELLED);
    expect(open_ended, QS_CANCELLED);
    start_timer(nothing(self), .task = task.handle, .refusal = QS_STALE);
    assert_status(qs_task_end(worker, task.handle, QS_OK, NULL), QS_STALE);
}

LOGIC_TEST(parts_have_no_default_deadline_take_no_slot_and_end_with_their_task)
{
    open_worker(client, QS_WORKER_OPTIONS(.max_operations = 1, .timeout_ns = QS_MS));
    RUN_ON(client, limits_step);
}

/* The ledger fails any event for an operation that it has not seen start. */
static void silent_parts_step(void *unused)
{
    (void)unused;
    struct op task = start_free_task(NULL, 0, QS_OK);
    assert_status(qs_timer(worker, &QS_OP_OPTIONS(.task = task.handle, .timeout_ns = 1), NULL),
                  QS_OK);
    await_stat(self, operations, 1, 1);
    assert_true(is_pending(task));

    assert_status(qs_recv(worker, QS_ANY_PEER, 0, NULL, 0,
                          &QS_OP_OPTIONS(.task = task.handle, .timeout_ns = 1), NULL),
                  QS_OK);
    expect(task, QS_TIMED_OUT);
}

LOGIC_TEST(part_with_no_callback_yields_no_event_and_ends_its_task_only_by_failing)
{
    open_worker(client, QS_WORKER_OPTIONS());
    RUN_ON(client, silent_parts_step);
}

static void rewrite_completion(qs_worker *caller, void *state, qs_event *completion)
{
    assert_ptr_equal(caller, worker);
    assert_status(completion->status, QS_BROKEN);
    assert_string_equal(completion->detail, "the first reason");
    pending_at_finish = ledger_pending_count();
    ((struct entry *)state)->kind = completion->kind = QS_EVENT_USER + 1;
    completion->status = QS_FAILED;
    completion->effect = QS_EFFECT_NONE;
    completion->detail = "the finish says so";
    completion->tag = 1;
    completion->data = 2;
    completion->size = 3;
    completion->attachment_size = 4;
}

static void finish_step(void *unused)
{
    char reason[] = "the first reason";

    (void)unused;
    struct op task = start_free_task(rewrite_completion, 0, QS_OK);
    struct op inner = start_task(nothing(self), .peer = QS_ANY_PEER, .task = task.handle,
                                 .callback = record_callback);
    start_timer(nothing(self), .task = inner.handle, .callback = record_callback);
    assert_status(qs_task_end(worker, task.handle, QS_BROKEN, reason), QS_OK);
    memset(reason, 'x', sizeof reason - 1);

    qs_event event = expect(task, QS_FAILED);
    assert_int_equal(pending_at_finish, 1);
    assert_string_equal(event.detail, "the finish says so");
    assert_int_equal(event.effect, QS_EFFECT_NONE);
    assert_true(event.tag == 1 && event.data == 2 && event.size == 3 && event.attachment_size == 4);
}

LOGIC_TEST(finish_runs_after_all_parts_at_any_depth_and_may_rewrite_the_completion)
{
    open_worker(client, QS_WORKER_OPTIONS());
    RUN_ON(client, finish_step);
}

static struct op own_task;

static void end_own_task_and_poll(qs_worker *caller, const qs_event *event)
{
    record_callback(caller, event);
    assert_status(qs_task_end(caller, own_task.handle, QS_OK, NULL), QS_OK);
    assert_status(qs_await(caller, own_task.handle, NULL), QS_INVALID);
    expect(start_timer(nothing(self), .timeout_ns = QS_MS), QS_OK);
    assert_true(is_pending(own_task));
}

static void own_task_step(void *unused)
{
    (void)unused;
    own_task = start_free_task(NULL, 0, QS_OK);
    start_timer(nothing(self), .task = own_task.handle, .timeout_ns = 1,
                .callback = end_own_task_and_poll);
    expect(own_task, QS_OK);
}

LOGIC_TEST(task_does_not_complete_inside_the_callback_of_its_part)
{
    open_worker(client, QS_WORKER_OPTIONS());
    RUN_ON(client, own_task_step);
}

static void finish_nothing(qs_worker *caller, void *state, qs_event *completion)
{
    (void)caller;
    (void)state;
    (void)completion;
}

static void refusals_step(void *unused)
{
    (void)unused;
    struct op timer = start_timer(nothing(self));
    struct op unique = start_free_task(finish_nothing, QS_UNIQUE, QS_OK);

    start_free_task(finish_nothing, QS_UNIQUE, QS_BUSY);
    succeed(start_free_task(NULL, QS_UNIQUE, QS_OK));
    start_free_task(NULL, QS_FORCE, QS_INVALID);
    start_task(nothing(self), .peer = QS_ANY_PEER, .deadline_ns = 1, .refusal = QS_TIMED_OUT);
    start_task(nothing(self), .peer = {12345}, .refusal = QS_STALE);
    start_timer(nothing(self), .task = timer.handle, .refusal = QS_INVALID);
    assert_status(qs_task_end(worker, timer.handle, QS_OK, NULL), QS_INVALID);
    assert_status(qs_task_end(worker, unique.handle, (qs_status)1, NULL), QS_INVALID);

    succeed(unique);
    succeed(start_free_task(finish_nothing, QS_UNIQUE, QS_OK));
    assert_status(cancel(timer), QS_OK);
}

LOGIC_TEST(second_unique_task_and_bad_arguments_are_refused)
{
    open_worker(client, QS_WORKER_OPTIONS());
    RUN_ON(client, refusals_step);
}

LOGIC_TEST(task_ends_with_the_peer_that_it_is_tied_to)
{
    connect_pair();
    struct op free_task = start_free_task(NULL, 0, QS_OK);
    struct op here = start_task(nothing(client));
    struct op there = start_task(nothing(server));
    start_timer(nothing(server), .task = there.handle, .callback = record_callback);

    struct op close = start_close(nothing(client));
    expect(here, QS_CLOSED);
    expect(close, QS_OK);
    expect(there, QS_PEER_CLOSED);
    assert_true(await(there).rank < await_notice(server, QS_EVENT_PEER_DOWN).rank);
    succeed(free_task);
}

static void service_step(void *unused)
{
    (void)unused;
    struct op lasting = start_task(nothing(self), .peer = QS_ANY_PEER, .flags = QS_SERVICE,
                                   .callback = record_callback);
    struct op its_part =
        start_timer(nothing(self), .task = lasting.handle, .callback = record_callback);

    qs_worker_stop(worker);
    expect(its_part, QS_CLOSED);
    start_timer(nothing(self), .task = lasting.handle, .refusal = QS_CLOSED);
    assert_true(is_pending(lasting));
    close_worker_abruptly(self);
    expect(lasting, QS_CLOSED);
}

LOGIC_TEST(service_outlasts_a_stop_without_its_parts_and_ends_at_the_close)
{
    open_worker(client, QS_WORKER_OPTIONS());
    RUN_ON(client, service_step);
}
