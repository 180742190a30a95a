/* Turning Python's buffers into ranges. */
#include "native.h"

#define FIRST_PAGE_VIEWS 2
/* In one operation. A batch of the most blocks can have 256 for each. */
#define MAX_RANGES (1 << 24)

/* A view may point into itself, so it never moves. */
struct view_page {
    struct view_page *next;
    size_t count;
    size_t capacity;
    Py_buffer views[];
};

static Py_buffer *export_view(struct views *views, PyObject *buffer, int flags)
{
    struct view_page *page = views->pages;

    if (!page || page->count == page->capacity) {
        size_t capacity = page ? 2 * page->capacity : FIRST_PAGE_VIEWS;

        page = malloc(sizeof(*page) + capacity * sizeof(Py_buffer));
        if (!page)
            return (Py_buffer *)PyErr_NoMemory();
        *page = (struct view_page){views->pages, 0, capacity};
        views->pages = page;
    }
    if (PyObject_GetBuffer(buffer, &page->views[page->count], flags) != 0)
        return NULL;
    return &page->views[page->count++];
}

static bool add_range(struct views *views, void *address, size_t size)
{
    if (views->range_count == MAX_RANGES) {
        PyErr_Format(PyExc_ValueError, "an operation takes at most %d buffers or rows", MAX_RANGES);
        return false;
    }
    if (views->range_count == views->range_capacity) {
        size_t capacity = views->range_capacity ? 2 * views->range_capacity : FIRST_PAGE_VIEWS;
        qs_range *grown = realloc(views->ranges, capacity * sizeof(*grown));

        if (!grown)
            return PyErr_NoMemory() != NULL;
        views->ranges = grown;
        views->range_capacity = capacity;
    }
    views->ranges[views->range_count++] = (qs_range){address, size};
    return true;
}

static bool add_one(struct views *views, PyObject *buffer, bool is_written)
{
    const Py_buffer *view =
        export_view(views, buffer, PyBUF_ANY_CONTIGUOUS | (is_written ? PyBUF_WRITABLE : 0));

    return view && add_range(views, view->buf, (size_t)view->len);
}

static bool is_several(PyObject *buffers)
{
    return PyList_Check(buffers) || PyTuple_Check(buffers);
}

bool views_add(struct views *views, PyObject *buffers, bool is_written)
{
    if (!is_several(buffers))
        return add_one(views, buffers, is_written);
    PyObject *all = PySequence_Tuple(buffers);
    bool is_whole = all != NULL;
    for (Py_ssize_t i = 0; is_whole && i < PyTuple_Size(all); i++)
        is_whole = add_one(views, PyTuple_GetItem(all, i), is_written);
    Py_XDECREF(all);
    return is_whole;
}

bool views_add_body(struct views *views, PyObject *body)
{
    if (PyObject_CheckBuffer(body))
        return add_one(views, body, false);
    PyErr_Format(PyExc_TypeError, "a request or a response is one bytes-like object, not %R",
                 (PyObject *)Py_TYPE(body));
    return false;
}

static bool add_row(struct views *views, Py_buffer *const *tables, size_t count, PyObject *number)
{
    Py_ssize_t row = PyNumber_AsSsize_t(number, PyExc_IndexError);

    if (row == -1 && PyErr_Occurred())
        return false;
    for (size_t i = 0; i < count; i++) {
        Py_ssize_t rows = tables[i]->ndim > 0 ? tables[i]->shape[0] : 0;

        if (row < 0 || row >= rows) {
            PyErr_Format(PyExc_IndexError, "buffer %zu has %zd pages, and so no page %zd", i, rows,
                         row);
            return false;
        }
        Py_ssize_t size = tables[i]->len / rows;
        if (!add_range(views, (char *)tables[i]->buf + row * size, (size_t)size))
            return false;
    }
    return true;
}

bool views_add_rows(struct views *views, PyObject *buffers, PyObject *rows, bool is_written)
{
    int flags = PyBUF_C_CONTIGUOUS | (is_written ? PyBUF_WRITABLE : 0);
    size_t count = (size_t)PyTuple_Size(buffers);
    Py_buffer **tables = calloc(count + 1, sizeof(Py_buffer *));
    bool is_whole = tables || PyErr_NoMemory();

    for (size_t i = 0; tables && is_whole && i < count; i++) {
        tables[i] = export_view(views, PyTuple_GetItem(buffers, (Py_ssize_t)i), flags);
        is_whole = tables[i] != NULL;
    }
    for (Py_ssize_t i = 0; tables && is_whole && i < PyTuple_Size(rows); i++)
        is_whole = add_row(views, tables, count, PyTuple_GetItem(rows, i));
    free(tables);
    return is_whole;
}

/* A release can run any Python code, and so let in another thread that releases too. */
void views_release(struct views *views)
{
    struct view_page *page = views->pages;

    free(views->ranges);
    *views = (struct views){0};
    while (page) {
        struct view_page *next = page->next;

        for (size_t i = 0; i < page->count; i++)
            PyBuffer_Release(&page->views[i]);
        free(page);
        page = next;
    }
}
