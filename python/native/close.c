/*
 * Closing an engine. It stops, delivers the sends that succeeded, and finishes. Python does the
 * waiting in between, so that an interrupt or a cancel can end it. Closing the runner unmaps the
 * pool, so while Python has buffers the worker only stays stopped.
 */
#include "native.h"

#include <pthread.h>
#include <time.h>

#define STUCK_AFTER_NS (15 * QS_SECOND)

static qs_worker_stats stats_of(const qs_worker *worker)
{
    qs_worker_stats stats = QS_INIT(qs_worker_stats);

    qs_worker_query(worker, &stats);
    return stats;
}

void engine_tell_of_losses(struct engine *engine, qs_worker *worker, uint64_t count)
{
    uint64_t untold = count > 0 ? stats_of(worker).unconfirmed_sends - engine->told_losses : 0;

    engine->told_losses += count < untold ? count : untold;
}

/* Stops the worker, if the turn has one, and says whether it is still delivering. */
static bool stop(const struct turn *turn)
{
    if (!turn->worker)
        return false;
    turn->engine->is_closed = true;
    requests_stop_copying(turn->engine);
    qs_worker_stop(turn->worker);
    return stats_of(turn->worker).lingering_peers > 0;
}

PyObject *engine_stop(PyObject *self, PyObject *unused)
{
    struct turn turn = turn_begin((struct engine *)self);
    bool is_delivering = stop(&turn);

    (void)unused;
    turn_end(&turn);
    return PyBool_FromLong(is_delivering);
}

void engine_close_if_unused(struct engine *engine)
{
    if (engine->is_finished && engine->buffer_count == 0)
        qs_runner_close(engine->runner);
}

static qs_status await_completions(struct turn *turn)
{
    struct engine *engine = turn->engine;
    uint64_t until_ns = qs_now_ns() + STUCK_AFTER_NS;

    while (!LIST_EMPTY(&engine->pending)) {
        if (qs_now_ns() > until_ns)
            return refuse(QS_STUCK, qs_status_text(QS_STUCK));
        qs_runner_leave(engine->runner);
        nanosleep(&(struct timespec){.tv_nsec = 200 * QS_US}, NULL);
        turn->worker = NULL;
        if (qs_runner_enter(engine->runner, &turn->worker) != QS_OK)
            return qs_runner_close(engine->runner);
    }
    return QS_OK;
}

/*
 * Returns how many sends may be lost that no event or close has told Python of, and why. The
 * runner's own verdict leaves out the events that only the mailbox has seen.
 */
PyObject *engine_finish(PyObject *self, PyObject *unused)
{
    struct engine *engine = (struct engine *)self;
    char why[QS_TEXT_BYTES] = "";
    unsigned long long lost = 0;

    (void)unused;
    if (engine_is_inherited(engine))
        return Py_BuildValue("Ks", lost, why);
    struct turn turn = turn_begin(engine);
    refuse(QS_OK, NULL);
    stop(&turn);
    if (turn.worker) {
        lost = stats_of(turn.worker).unconfirmed_sends - engine->told_losses;
        engine->told_losses += lost;
        engine->is_finished = true;
        memcpy(why, engine->loss_detail, sizeof(why));
    }
    turn.status = turn.worker && engine->buffer_count > 0 ? await_completions(&turn)
                                                          : qs_runner_close(engine->runner);
    if (turn.status == QS_UNCONFIRMED)
        turn.status = QS_OK;
    return turn_end(&turn) == QS_OK ? Py_BuildValue("Ks", lost, why) : raise_refusal(turn.status);
}

/* Returns false if the runner is stuck. It then still posts to the engine, which must stay. */
static bool dismantle(struct engine *engine)
{
    bool is_stuck = qs_runner_close(engine->runner) == QS_STUCK;

    qs_runner_free(engine->runner);
    if (is_stuck)
        return false;
    mailbox_empty(&engine->events);
    mailbox_empty(&engine->calls);
    pool_forget_retired(engine);
    free(engine->methods);
    return true;
}

static void *dismantle_unwatched(void *engine)
{
    dismantle(engine);
    return NULL;
}

/*
 * An engine that is still delivering had its close interrupted, so nobody wants to wait for it. A
 * thread does, and the engine's own few bytes stay, since only Python can free them.
 */
void engine_free(PyObject *self)
{
    struct engine *engine = (struct engine *)self;
    pthread_t thread;
    bool is_free = true;

    if (!engine_is_inherited(engine)) {
        struct turn turn = turn_begin(engine);
        bool is_delivering = stop(&turn);

        if (turn.worker)
            qs_runner_leave(engine->runner);
        turn.worker = NULL;
        if (is_delivering && pthread_create(&thread, NULL, dismantle_unwatched, engine) == 0) {
            pthread_detach(thread);
            is_free = false;
        } else {
            is_free = dismantle(engine);
        }
        turn_end(&turn);
    }
    if (is_free)
        object_free(engine);
}
