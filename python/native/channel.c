/* Opening a channel, and reading what it knows. Its calls are in call.c. */
#include "native.h"

static void close_channel(struct service *service, qs_worker *worker)
{
    (void)worker;
    LIST_REMOVE(service, in_channels);
    qs_channel_close(service->handle);
}

static PyObject *open_channel(PyObject *module, PyObject *arguments)
{
    qs_channel_options options = QS_CHANNEL_OPTIONS();
    struct engine *engine = NULL;
    const char *addresses = NULL;
    qs_channel *channel = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!sO&O&O&K", engine_type, &engine, &addresses, to_u32,
                          &options.connections, to_u32, &options.max_tries, to_u32,
                          &options.retry_percent, &options.hedge_ns))
        return NULL;
    struct service *service = service_new(engine, close_channel);
    if (!service)
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = qs_channel_open(turn.worker, addresses, &options, &channel);
    service->handle = channel;
    if (channel)
        LIST_INSERT_HEAD(&engine->channels, service, in_channels);
    return service_opened(service, &turn);
}

static qs_status read_channel_stats(void *channel, void *stats)
{
    return qs_channel_query(channel, stats);
}

static PyObject *query_channel(PyObject *module, PyObject *arguments)
{
    (void)module;
    return service_query(arguments, read_channel_stats, &QS_INIT(qs_channel_stats),
                         sizeof(qs_channel_stats));
}

/* Gives None past the last. */
static PyObject *query_server(PyObject *module, PyObject *arguments)
{
    qs_channel_server server = QS_INIT(qs_channel_server);
    struct service *service = NULL;
    unsigned index = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!I", service_type, &service, &index))
        return NULL;
    struct turn turn = service_turn_begin(service);
    if (turn.status == QS_OK)
        turn.status = qs_channel_server_query(service->handle, index, &server);
    if (turn_end(&turn) != QS_OK)
        return turn.status == QS_NOT_FOUND ? Py_NewRef(Py_None) : raise_refusal(turn.status);
    return Py_BuildValue("siKKs", server.address, server.state, server.tries, server.in_flight,
                         server.last_failure);
}

PyMethodDef channel_functions[] = {{"open_channel", open_channel, METH_VARARGS},
                                   {"query_channel", query_channel, METH_VARARGS},
                                   {"query_channel_server", query_server, METH_VARARGS},
                                   {0}};
