/*
 * Events and calls that wait for Python. A wait only says that there may be one to take, so one
 * that is cancelled loses nothing.
 */
#include "native.h"

#define MAX_EVENTS 4096

void mailbox_init(struct mailbox *mailbox)
{
    STAILQ_INIT(&mailbox->letters);
    LIST_INIT(&mailbox->waiters);
}

void mailbox_wake(struct mailbox *mailbox, qs_worker *worker, qs_status status)
{
    for (struct operation *waiter = LIST_FIRST(&mailbox->waiters); waiter;
         waiter = LIST_NEXT(waiter, in_mailbox))
        qs_task_end(worker, waiter->handle, status, NULL);
}

void mailbox_post(struct mailbox *mailbox, qs_worker *worker, struct letter *letter)
{
    STAILQ_INSERT_TAIL(&mailbox->letters, letter, link);
    mailbox->count++;
    mailbox_wake(mailbox, worker, QS_OK);
}

struct letter *mailbox_remove(struct mailbox *mailbox, struct letter *letter)
{
    if (letter) {
        STAILQ_REMOVE(&mailbox->letters, letter, letter, link);
        mailbox->count--;
    }
    return letter;
}

static struct letter *mailbox_take(struct mailbox *mailbox)
{
    return mailbox_remove(mailbox, STAILQ_FIRST(&mailbox->letters));
}

void mailbox_empty(struct mailbox *mailbox)
{
    while (mailbox->count > 0)
        free(mailbox_take(mailbox));
}

static void stop_waiting(struct operation *operation, qs_worker *worker)
{
    (void)worker;
    LIST_REMOVE(operation, in_mailbox);
}

qs_status mailbox_wait(struct mailbox *mailbox, qs_worker *worker, struct operation *operation)
{
    qs_status status =
        qs_task(worker, QS_ANY_PEER, NULL, NULL, &operation->options, &operation->handle);

    if (status != QS_OK)
        return status;
    operation->on_completion = stop_waiting;
    LIST_INSERT_HEAD(&mailbox->waiters, operation, in_mailbox);
    if (mailbox->count > 0 || mailbox->has_news)
        qs_task_end(worker, operation->handle, QS_OK, NULL);
    return QS_OK;
}

void mailbox_post_event(qs_runner *runner, const qs_event *event, void *user)
{
    struct engine *engine = user;
    qs_worker *worker = NULL;

    if (event->kind < QS_EVENT_PEER_UP || event->kind > QS_EVENT_STUCK ||
        qs_runner_enter(runner, &worker) != QS_OK)
        return;
    if (event->unconfirmed > 0 && event->detail)
        (void)snprintf(engine->loss_detail, sizeof(engine->loss_detail), "%s", event->detail);
    bool is_full = engine->events.count >= MAX_EVENTS;
    struct letter *letter = is_full ? mailbox_take(&engine->events) : malloc(sizeof(*letter));
    engine->missed_events += is_full || !letter;
    if (letter) {
        letter->event = *event;
        (void)snprintf(letter->text, sizeof(letter->text), "%s",
                       event->detail ? event->detail : "");
        mailbox_post(&engine->events, worker, letter);
    }
    qs_runner_leave(runner);
}

static qs_status start_event_wait(struct operation *operation, qs_worker *worker)
{
    return mailbox_wait(&operation->engine->events, worker, operation);
}

static PyObject *await_event(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", engine_type, &engine, &options.timeout_ns))
        return NULL;
    return (PyObject *)operation_new(engine, &options, start_event_wait);
}

/* An interrupt can come between a call and the use of its result, so this appends to a list. */
static PyObject *take_event(PyObject *module, PyObject *arguments)
{
    struct engine *engine = NULL;
    PyObject *taken = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O!", engine_type, &engine, &PyList_Type, &taken))
        return NULL;
    struct turn turn = turn_begin(engine);
    struct letter *letter = turn.status == QS_OK ? mailbox_take(&engine->events) : NULL;
    size_t missed = letter ? engine->missed_events : 0;
    if (letter) {
        engine->missed_events = 0;
        engine_tell_of_losses(engine, turn.worker, letter->event.unconfirmed);
    }
    turn_end(&turn);
    if (!letter)
        return turn.status == QS_OK ? Py_NewRef(Py_False) : raise_refusal(turn.status);
    const qs_event *event = &letter->event;
    PyObject *fields =
        Py_BuildValue("iKisIIn", event->kind, event->peer.id, event->status, letter->text,
                      event->unconfirmed, event->dropped, (Py_ssize_t)missed);
    bool is_added = fields && PyList_Append(taken, fields) == 0;
    Py_XDECREF(fields);
    free(letter);
    return is_added ? Py_NewRef(Py_True) : NULL;
}

static PyObject *put_event_back(PyObject *module, PyObject *arguments)
{
    struct engine *engine = NULL;
    qs_event event = {0};
    const char *detail = NULL;
    Py_ssize_t missed = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!(iKisIIn)", engine_type, &engine, &event.kind,
                          &event.peer.id, &event.status, &detail, &event.unconfirmed,
                          &event.dropped, &missed))
        return NULL;
    struct turn turn = turn_begin(engine);
    struct letter *letter = turn.status == QS_OK ? malloc(sizeof(*letter)) : NULL;
    if (letter) {
        letter->event = event;
        (void)snprintf(letter->text, sizeof(letter->text), "%s", detail);
        STAILQ_INSERT_HEAD(&engine->events.letters, letter, link);
        engine->events.count++;
        mailbox_wake(&engine->events, turn.worker, QS_OK);
    }
    if (turn.status == QS_OK)
        engine->missed_events += (size_t)missed + !letter;
    turn_end(&turn);
    Py_RETURN_NONE;
}

PyMethodDef mailbox_functions[] = {{"await_event", await_event, METH_VARARGS},
                                   {"take_event", take_event, METH_VARARGS},
                                   {"put_event_back", put_event_back, METH_VARARGS},
                                   {0}};
