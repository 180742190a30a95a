/*
 * The workers' logs, on their way to Python's `logging`. A worker's thread may not take the GIL, so
 * it queues its lines here, and a thread of the package's own takes them.
 */
#include "native.h"

#include <semaphore.h>

/* Lines beyond these are dropped and counted, as when a handler is stuck. */
#define MAX_LINES 1024

struct line {
    qs_log_level level;
    char text[QS_TEXT_BYTES];
};

/* These are under the bells' lock, which is held across a fork. */
static struct line lines[MAX_LINES];
static size_t first;
static size_t count;
static size_t dropped_count;

static sem_t has_lines;

void log_reset(void)
{
    count = dropped_count = 0;
    sem_init(&has_lines, 0, 0);
}

void log_take_line(void *user, qs_log_level level, const char *text)
{
    (void)user;
    bells_lock();
    if (count == 0)
        sem_post(&has_lines);
    if (count < MAX_LINES) {
        struct line *line = &lines[(first + count++) % MAX_LINES];

        line->level = level;
        (void)snprintf(line->text, sizeof(line->text), "%s", text);
    } else {
        dropped_count++;
    }
    bells_unlock();
}

static PyObject *await_log(PyObject *module, PyObject *unused)
{
    PyThreadState *thread = PyEval_SaveThread();

    (void)module;
    (void)unused;
    sem_wait(&has_lines);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* Gives whether the oldest line is a warning and its text, or None. */
static PyObject *take_log_line(PyObject *module, PyObject *unused)
{
    struct line line = {0};

    (void)module;
    (void)unused;
    bells_lock();
    if (count > 0) {
        line = lines[first];
        first = (first + 1) % MAX_LINES;
        count--;
    } else if (dropped_count > 0) {
        line.level = QS_LOG_WARNING;
        (void)snprintf(line.text, sizeof(line.text),
                       "dropped %zu lines, for which the log had no room", dropped_count);
        dropped_count = 0;
    }
    bells_unlock();
    return line.level
               ? Py_BuildValue("Ns", PyBool_FromLong(line.level == QS_LOG_WARNING), line.text)
               : Py_NewRef(Py_None);
}

PyMethodDef log_functions[] = {
    {"await_log", await_log, METH_NOARGS}, {"take_log_line", take_log_line, METH_NOARGS}, {0}};
