/* Turning Python's buffers and tensors into ranges or arrays. */
#include "native.h"

/* In one operation. A batch of the most blocks can have 256 for each. */
#define MAX_RANGES (1 << 24)

static struct view *add_view(struct views *views, PyObject *buffer, bool is_written,
                             struct tensor *tensor)
{
    struct view *view = calloc(1, sizeof(*view));

    if (!view) {
        PyErr_NoMemory();
        return NULL;
    }
    if (!tensor_export(buffer, is_written, &view->export, tensor)) {
        free(view);
        return NULL;
    }
    if (STAILQ_EMPTY(&views->all))
        STAILQ_INIT(&views->all);
    STAILQ_INSERT_TAIL(&views->all, view, link);
    views->has_gpu_memory |= view->export.is_on_gpu;
    return view;
}

static bool make_room(struct views *views, size_t count)
{
    if (count > MAX_RANGES - views->range_count) {
        PyErr_Format(PyExc_ValueError, "an operation takes at most %d contiguous runs", MAX_RANGES);
        return false;
    }
    if (views->range_count + count <= views->range_capacity)
        return true;
    size_t capacity = 2 * views->range_count + count + 1;
    qs_range *grown = realloc(views->ranges, capacity * sizeof(*grown));
    if (!grown)
        return PyErr_NoMemory() != NULL;
    views->ranges = grown;
    views->range_capacity = capacity;
    return true;
}

/* The axes are those that tensor_simplify() has left. */
static char *run_start(const struct tensor *tensor, uint64_t run)
{
    char *start = tensor->address;

    for (int i = tensor->axis_count; i-- > 0; run /= tensor->axes[i].count)
        start += run % tensor->axes[i].count * tensor->axes[i].stride;
    return start;
}

static struct view *add_one(struct views *views, PyObject *buffer, bool is_written)
{
    struct tensor tensor;
    struct view *view = add_view(views, buffer, is_written, &tensor);
    uint64_t run_bytes = view ? view->export.span.size : 0;
    uint64_t runs = 1;

    if (!view)
        return NULL;
    if (run_bytes == 0 || tensor.is_in_memory_order)
        tensor.axis_count = 0;
    else
        run_bytes = tensor_simplify(&tensor, 0);
    for (int i = 0; i < tensor.axis_count; i++)
        runs *= tensor.axes[i].count;
    if (runs > QS_MAX_RANGES) {
        PyErr_Format(
            PyExc_ValueError,
            "the memory has %llu contiguous runs, over the limit of %d; give a contiguous copy",
            (unsigned long long)runs, QS_MAX_RANGES);
        return NULL;
    }
    if (!make_room(views, runs))
        return NULL;
    for (; view->range_count < runs; view->range_count++)
        views->ranges[views->range_count++] =
            (qs_range){run_start(&tensor, view->range_count), run_bytes};
    return view;
}

static PyObject *as_tuple(PyObject *buffers)
{
    return PyList_Check(buffers) || PyTuple_Check(buffers) ? PySequence_Tuple(buffers)
                                                           : PyTuple_Pack(1, buffers);
}

bool views_add(struct views *views, PyObject *buffers, bool is_written)
{
    PyObject *all = as_tuple(buffers);
    bool is_whole = all != NULL;

    for (Py_ssize_t i = 0; is_whole && i < PyTuple_Size(all); i++)
        is_whole = add_one(views, PyTuple_GetItem(all, i), is_written) != NULL;
    Py_XDECREF(all);
    return is_whole;
}

bool views_add_body(struct views *views, PyObject *body)
{
    if (!PyObject_CheckBuffer(body)) {
        PyErr_Format(PyExc_TypeError, "a request or a response is one bytes-like object, not %R",
                     (PyObject *)Py_TYPE(body));
        return false;
    }
    const struct view *view = add_one(views, body, false);
    if (view && view->range_count > 1)
        PyErr_SetString(PyExc_ValueError, "a request or a response is contiguous; give a copy");
    return view && view->range_count == 1;
}

/* One in Fortran's order is a single page, so that no paged transfer can mistake its bytes. */
static bool add_array(struct views *views, PyObject *buffer, bool is_written, bool is_paged)
{
    struct tensor tensor;
    const struct view *view = add_view(views, buffer, is_written, &tensor);
    qs_array *array = &views->arrays[views->array_count];

    if (!view)
        return false;
    if (tensor.is_in_memory_order && !is_paged)
        *array = (qs_array){tensor.address, 1, view->export.span.size};
    else if (!tensor_to_array(&tensor, views->array_count, array))
        return false;
    if (is_paged && tensor.axis_count == 0)
        array->page_count = 0;
    views->array_count++;
    return true;
}

bool views_set_arrays(struct views *views, PyObject *buffers, bool is_written, bool is_paged)
{
    PyObject *all = as_tuple(buffers);

    views->arrays = all ? calloc((size_t)PyTuple_Size(all) + 1, sizeof(qs_array)) : NULL;
    if (all && !views->arrays)
        PyErr_NoMemory();
    bool is_whole = views->arrays != NULL;
    for (Py_ssize_t i = 0; is_whole && i < PyTuple_Size(all); i++)
        is_whole = add_array(views, PyTuple_GetItem(all, i), is_written, is_paged);
    Py_XDECREF(all);
    return is_whole;
}

/* Any other operation may look its memory up later, when the region that it found has gone. */
qs_status views_register(struct views *views, qs_worker *worker, bool is_for_grant)
{
    const qs_region_options options =
        QS_REGION_OPTIONS(.kind = QS_MEMORY_CUDA, .flags = is_for_grant ? 0 : QS_REGION_STAGED);
    qs_status status = QS_OK;

    for (struct view *view = STAILQ_FIRST(&views->all);
         views->has_gpu_memory && view && status == QS_OK; view = STAILQ_NEXT(view, link)) {
        const qs_range span = view->export.span;

        if (view->export.is_on_gpu && span.size > 0 &&
            !(is_for_grant && qs_memory_kind_of(worker, span.address, span.size) == QS_MEMORY_CUDA))
            status = qs_register(worker, span.address, span.size, &options, &view->region);
    }
    return status;
}

void views_deregister(struct views *views, qs_worker *worker)
{
    for (struct view *view = STAILQ_FIRST(&views->all); views->has_gpu_memory && view;
         view = STAILQ_NEXT(view, link)) {
        if (view->region.id != 0)
            qs_deregister_when_idle(worker, view->region);
        view->region.id = 0;
    }
}

/* A release can run any Python code, and so let in another thread that releases too. */
void views_release(struct views *views)
{
    struct view *view = STAILQ_FIRST(&views->all);

    free(views->ranges);
    free(views->arrays);
    *views = (struct views){0};

    while (view) {
        struct view *next = STAILQ_NEXT(view, link);

        export_release(&view->export);
        free(view);
        view = next;
    }
}
