/* The cache's client and server. */
#include "native.h"

/* The order is that of the package's _Action. */
enum action {
    ACTION_PUT,
    ACTION_FETCH,
    ACTION_EXISTS,
    ACTION_PREFIX,
    ACTION_DELETE,
    ACTION_PIN
};

struct batch {
    int action;
    bool has_results; /* If so, each run of blocks with one holder has its own copy of the name. */
    qs_batch batch;
    qs_pages pages;
    qs_block blocks[]; /* The indexes of the pages follow. */
};

static void keep_holders(struct operation *operation, qs_worker *worker)
{
    struct batch *batch = operation->room;
    const char *original = NULL;
    const char *copy = NULL;

    (void)worker;
    for (size_t i = 0; i < batch->batch.count; i++) {
        if (batch->blocks[i].holder != original) {
            original = batch->blocks[i].holder;
            copy = original ? strdup(original) : NULL;
        }
        batch->blocks[i].holder = copy;
    }
    batch->has_results = true;
}

static void free_batch(void *room)
{
    struct batch *batch = room;

    for (size_t i = 0; batch->has_results && i < batch->batch.count; i++) {
        if (i + 1 == batch->batch.count || batch->blocks[i].holder != batch->blocks[i + 1].holder)
            free((char *)batch->blocks[i].holder);
    }
    free(batch);
}

static qs_status start_batch(struct operation *operation, qs_worker *worker)
{
    static qs_status (*const calls[])(qs_cache *, const qs_batch *, const qs_op_options *,
                                      qs_op *) = {[ACTION_PUT] = qs_cache_put,
                                                  [ACTION_FETCH] = qs_cache_fetch,
                                                  [ACTION_EXISTS] = qs_cache_exists,
                                                  [ACTION_PREFIX] = qs_cache_prefix,
                                                  [ACTION_DELETE] = qs_cache_delete};
    const struct batch *batch = operation->room;
    qs_cache *cache = operation->service->handle;
    qs_lease lease = {0};

    (void)worker;
    if (batch->action != ACTION_PIN)
        return calls[batch->action](cache, &batch->batch, &operation->options, &operation->handle);
    qs_status status =
        qs_cache_pin(cache, &batch->batch, &operation->options, &lease, &operation->handle);
    operation->subject = lease.id;
    return status;
}

/* Both kinds of key are immutable, so a reference is enough to keep their bytes. */
static bool read_keys(struct batch *batch, PyObject *keys)
{
    for (size_t i = 0; i < batch->batch.count; i++) {
        PyObject *key = PyTuple_GetItem(keys, (Py_ssize_t)i);
        qs_block *block = &batch->blocks[i];
        Py_ssize_t size = 0;

        if (PyBytes_Check(key)) {
            block->key = PyBytes_AsString(key);
            size = PyBytes_Size(key);
        } else if (PyUnicode_Check(key)) {
            block->key = PyUnicode_AsUTF8AndSize(key, &size);
        } else {
            PyErr_Format(PyExc_TypeError, "key %zu must be bytes or str, not %R", i,
                         (PyObject *)Py_TYPE(key));
        }
        if (!block->key)
            return false;
        block->key_size = (size_t)size;
    }
    return true;
}

static bool read_pages(struct batch *batch, struct views *views, PyObject *arrays, PyObject *pages)
{
    uint32_t *indexes = (uint32_t *)(batch->blocks + batch->batch.count);

    if (!views_set_arrays(views, arrays, batch->action == ACTION_FETCH, true))
        return false;
    batch->pages = QS_PAGES(.arrays = views->arrays, .array_count = views->array_count,
                            .count = batch->batch.count, .indexes = indexes);
    batch->batch.pages = &batch->pages;
    return read_indexes(pages, views, indexes);
}

static bool read_memory(struct batch *batch, struct views *views, PyObject *buffers,
                        PyObject *pages)
{
    bool is_written = batch->action == ACTION_FETCH;
    bool is_paged = PyTuple_Check(pages);
    Py_ssize_t given = PyTuple_Size(is_paged ? pages : buffers);

    if ((size_t)given != batch->batch.count) {
        PyErr_Format(PyExc_ValueError, "there are %zd %s for %zu keys", given,
                     is_paged ? "pages" : "buffers", batch->batch.count);
        return false;
    }
    if (is_paged)
        return read_pages(batch, views, buffers, pages);
    for (Py_ssize_t i = 0; i < given; i++) {
        size_t before = views->range_count;

        if (!views_add(views, PyTuple_GetItem(buffers, i), is_written))
            return false;
        batch->blocks[i].range_count = views->range_count - before;
    }
    for (size_t i = 0, next = 0; views->ranges && i < batch->batch.count; i++) {
        batch->blocks[i].ranges = views->ranges + next;
        next += batch->blocks[i].range_count;
    }
    return true;
}

static PyObject *prepare_batch(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    qs_batch head = QS_BATCH();
    struct service *service = NULL;
    PyObject *keys = NULL;
    PyObject *buffers = NULL;
    PyObject *pages = NULL;
    int action = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KisO!O!OKKO&", service_type, &service, &options.timeout_ns,
                          &action, &head.name_space, &PyTuple_Type, &keys, &PyTuple_Type, &buffers,
                          &pages, &head.lease_ns, &head.lease.id, to_u32, &head.replicas))
        return NULL;
    if (action < ACTION_PUT || action > ACTION_PIN)
        return PyErr_Format(PyExc_ValueError, "%d is no action", action);
    head.count = (size_t)PyTuple_Size(keys);
    struct operation *operation = service_operation_new(service, &options, start_batch);
    size_t size = sizeof(struct batch) + head.count * (sizeof(qs_block) + sizeof(uint32_t));
    struct batch *batch = operation ? operation_make_room(operation, size) : NULL;
    if (!batch)
        return operation_prepared(operation, false);
    operation_start_clock(operation);
    head.blocks = batch->blocks;
    batch->batch = head;
    batch->action = action;
    operation->on_completion = keep_holders;
    operation->free_room = free_batch;
    return operation_prepared(
        operation,
        operation_keep(operation, arguments) && read_keys(batch, keys) &&
            (action > ACTION_FETCH || read_memory(batch, &operation->views, buffers, pages)));
}

/* Every block of a batch that was refused has the refusal's status. */
static PyObject *block_of(PyObject *module, PyObject *arguments)
{
    struct operation *operation = NULL;
    uint64_t index = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", operation_type, &operation, &index))
        return NULL;
    const struct batch *batch = operation->room;
    if (operation->start != start_batch || index >= batch->batch.count)
        return PyErr_Format(PyExc_IndexError, "the batch has no such block");
    const qs_block *block = &batch->blocks[index];
    return batch->has_results
               ? Py_BuildValue("iKzI", block->status, block->size, block->holder, block->copies)
               : Py_BuildValue("iizi", operation->event.status, 0, NULL, 0);
}

static qs_status start_renew(struct operation *operation, qs_worker *worker)
{
    (void)worker;
    return qs_cache_renew(operation->service->handle, (qs_lease){operation->subject},
                          &operation->options, &operation->handle);
}

static PyObject *prepare_renew(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct service *service = NULL;
    uint64_t lease = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KK", service_type, &service, &options.timeout_ns, &lease))
        return NULL;
    struct operation *operation = service_operation_new(service, &options, start_renew);
    if (operation)
        operation->subject = lease;
    return (PyObject *)operation;
}

/* A lease that has ended already, alone or with its client, needs nothing more. */
static PyObject *release_lease(PyObject *module, PyObject *arguments)
{
    struct service *service = NULL;
    qs_lease lease = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", service_type, &service, &lease.id))
        return NULL;
    struct turn turn = service_turn_begin(service);
    if (turn.status == QS_OK)
        qs_cache_release(service->handle, lease);
    turn_end(&turn);
    Py_RETURN_NONE;
}

static qs_status start_stat(struct operation *operation, qs_worker *worker)
{
    (void)worker;
    return qs_cache_stat(operation->service->handle, operation->room, &operation->options,
                         &operation->handle);
}

static PyObject *prepare_stat(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct service *service = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", service_type, &service, &options.timeout_ns))
        return NULL;
    struct operation *operation = service_operation_new(service, &options, start_stat);
    qs_cache_stats *stats = operation ? operation_make_room(operation, sizeof(*stats)) : NULL;
    if (stats)
        stats->struct_size = sizeof(*stats);
    return operation_prepared(operation, stats != NULL);
}

static PyObject *stats_of(PyObject *module, PyObject *arguments)
{
    struct operation *operation = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!", operation_type, &operation))
        return NULL;
    return PyBytes_FromStringAndSize(operation->room, sizeof(qs_cache_stats));
}

/* Takes bytes, which the call's arguments keep alive, or None. */
static int to_path(PyObject *object, void *path)
{
    return object == Py_None || PyBytes_AsStringAndSize(object, path, NULL) == 0;
}

static void close_client(struct service *service, qs_worker *worker)
{
    (void)worker;
    qs_cache_close(service->handle);
}

static PyObject *open_client(PyObject *module, PyObject *arguments)
{
    qs_cache_options options = QS_CACHE_OPTIONS();
    struct engine *engine = NULL;
    const char *address = NULL;
    qs_cache *cache = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!sKO&", engine_type, &engine, &address,
                          &options.node_timeout_ns, to_path, &options.password_file))
        return NULL;
    struct service *service = service_new(engine, close_client);
    if (!service)
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = qs_cache_open(turn.worker, address, &options, &cache);
    service->handle = cache;
    return service_opened(service, &turn);
}

static void close_node(struct service *service, qs_worker *worker)
{
    (void)worker;
    qs_cache_server_close(service->handle);
}

static PyObject *open_node(PyObject *module, PyObject *arguments)
{
    qs_cache_server_options options = QS_CACHE_SERVER_OPTIONS();
    struct engine *engine = NULL;
    qs_cache_server *node = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O&O&KzzO&O&O&", engine_type, &engine, to_u64,
                          &options.memory_bytes, to_u32, &options.max_blocks, &options.max_lease_ns,
                          &options.directory, &options.address, to_path, &options.password_file,
                          to_path, &options.disk, to_u64, &options.disk_bytes))
        return NULL;
    struct service *service = service_new(engine, close_node);
    if (!service)
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = qs_cache_server_open(turn.worker, &options, &node);
    if (node)
        service->handle = engine->node = node;
    return service_opened(service, &turn);
}

static qs_status read_node_stats(void *node, void *stats)
{
    return qs_cache_server_query(node, stats);
}

static PyObject *query_node(PyObject *module, PyObject *arguments)
{
    (void)module;
    return service_query(arguments, read_node_stats, &QS_INIT(qs_cache_stats),
                         sizeof(qs_cache_stats));
}

static qs_status start_drain(struct operation *operation, qs_worker *worker)
{
    (void)worker;
    return qs_cache_server_drain(operation->service->handle, &operation->options,
                                 &operation->handle);
}

static PyObject *prepare_drain(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct service *service = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", service_type, &service, &options.timeout_ns))
        return NULL;
    return (PyObject *)service_operation_new(service, &options, start_drain);
}

/* Of a client's directory, or of a node's directory or disk. None if there is none. */
static PyObject *trouble_of(PyObject *module, PyObject *arguments)
{
    char copy[QS_TEXT_BYTES] = "";
    struct service *service = NULL;
    const char *text = NULL;
    int is_disk = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!p", service_type, &service, &is_disk))
        return NULL;
    struct turn turn = service_turn_begin(service);
    if (turn.status == QS_OK && service->close == close_client)
        text = qs_cache_trouble(service->handle);
    else if (turn.status == QS_OK)
        text = (is_disk ? qs_cache_server_disk_trouble : qs_cache_server_trouble)(service->handle);
    (void)snprintf(copy, sizeof(copy), "%s", text ? text : "");
    return turn_end(&turn) == QS_OK ? Py_BuildValue("z", text ? copy : NULL)
                                    : raise_refusal(turn.status);
}

PyMethodDef cache_functions[] = {
    {"open_cache", open_client, METH_VARARGS},      {"batch", prepare_batch, METH_VARARGS},
    {"block_of", block_of, METH_VARARGS},           {"renew_lease", prepare_renew, METH_VARARGS},
    {"release_lease", release_lease, METH_VARARGS}, {"stat", prepare_stat, METH_VARARGS},
    {"stats_of", stats_of, METH_VARARGS},           {"open_node", open_node, METH_VARARGS},
    {"query_node", query_node, METH_VARARGS},       {"drain_node", prepare_drain, METH_VARARGS},
    {"trouble_of", trouble_of, METH_VARARGS},       {0}};
