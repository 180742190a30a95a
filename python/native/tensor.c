/* Reading where an object's bytes lie, by the buffer protocol or by DLPack. */
#include "native.h"

/* These values and layouts are fixed by DLPack's ABI, in its major version 1. */
enum {
    DLPACK_CPU = 1,
    DLPACK_CUDA = 2,
    DLPACK_PINNED = 3
};
enum {
    DLPACK_READ_ONLY = 1 << 0,
    DLPACK_COPIED = 1 << 1
};
/* As the `stream` of __dlpack__(): CUDA's default one. */
#define DLPACK_DEFAULT_STREAM 1

struct dlpack_tensor {
    char *data;
    int32_t device_type, device_number;
    int32_t axis_count;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides; /* In items. NULL for C's order. */
    uint64_t offset_bytes;
};

struct dlpack_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dlpack_versioned *self);
    uint64_t flags;
    struct dlpack_tensor tensor;
};

static bool fail(const char *text)
{
    PyErr_SetString(PyExc_ValueError, text);
    return false;
}

static bool is_empty(const struct tensor *tensor)
{
    for (int i = 0; i < tensor->axis_count; i++) {
        if (tensor->axes[i].count == 0)
            return true;
    }
    return tensor->item_bytes == 0;
}

static void make_dense(struct tensor *tensor)
{
    uint64_t stride = tensor->item_bytes;

    for (int i = tensor->axis_count; i-- > 0; stride *= tensor->axes[i].count)
        tensor->axes[i].stride = stride;
}

static bool read_buffer(const Py_buffer *buffer, struct tensor *tensor)
{
    if (buffer->ndim > TENSOR_MAX_AXES)
        return fail("the buffer has over 64 axes; reshape it");
    tensor->address = buffer->buf;
    tensor->item_bytes = (uint64_t)buffer->itemsize;
    tensor->axis_count = buffer->ndim;
    for (int i = 0; i < buffer->ndim; i++)
        tensor->axes[i] = (qs_repeat){(uint64_t)buffer->shape[i],
                                      buffer->strides ? (uint64_t)buffer->strides[i] : 0};
    if (!buffer->strides)
        make_dense(tensor);
    tensor->is_in_memory_order = buffer->ndim > 1 && PyBuffer_IsContiguous(buffer, 'F') &&
                                 !PyBuffer_IsContiguous(buffer, 'C');
    return true;
}

static bool read_dlpack(const struct dlpack_tensor *given, struct tensor *tensor)
{
    unsigned bits = (unsigned)given->bits * given->lanes;

    if (given->axis_count < 0 || given->axis_count > TENSOR_MAX_AXES)
        return fail("the tensor has over 64 axes; reshape it");
    if (bits % 8 != 0)
        return fail("the tensor's items are not whole bytes; view it as uint8");
    tensor->address = given->data ? given->data + given->offset_bytes : NULL;
    tensor->item_bytes = bits / 8;
    tensor->axis_count = given->axis_count;
    tensor->is_in_memory_order = false;
    for (int i = 0; i < given->axis_count; i++)
        tensor->axes[i] =
            (qs_repeat){(uint64_t)given->shape[i],
                        given->strides ? (uint64_t)given->strides[i] * tensor->item_bytes : 0};
    if (!given->strides)
        make_dense(tensor);
    return true;
}

/* The capsule is left unconsumed, so it is its own destructor that lets the tensor go. */
static bool read_capsule(PyObject *capsule, bool is_written, struct tensor *tensor)
{
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const struct dlpack_tensor *plain = PyCapsule_GetPointer(capsule, "dltensor");

        return plain && read_dlpack(plain, tensor);
    }
    const struct dlpack_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (versioned->major != 1)
        return fail("the tensor is of a later major version of DLPack; upgrade quiesce");
    if (is_written && (versioned->flags & (DLPACK_READ_ONLY | DLPACK_COPIED)))
        return fail("the tensor is read-only, or gives only a copy of itself; give a writable one");
    return read_dlpack(&versioned->tensor, tensor);
}

/* A GPU's producer has the default stream wait for its own. An older one takes no version. */
static PyObject *ask_for_capsule(PyObject *object, bool is_on_gpu)
{
    PyObject *method = PyObject_GetAttrString(object, "__dlpack__");
    PyObject *nothing = method ? PyTuple_New(0) : NULL;
    PyObject *keywords = !nothing    ? NULL
                         : is_on_gpu ? Py_BuildValue("{s(ii)si}", "max_version", 1, 0, "stream",
                                                     DLPACK_DEFAULT_STREAM)
                                     : Py_BuildValue("{s(ii)}", "max_version", 1, 0);
    PyObject *capsule = keywords ? PyObject_Call(method, nothing, keywords) : NULL;

    if (!capsule && keywords && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        if (PyDict_DelItemString(keywords, "max_version") == 0)
            capsule = PyObject_Call(method, nothing, keywords);
    }
    Py_XDECREF(keywords);
    Py_XDECREF(nothing);
    Py_XDECREF(method);
    return capsule;
}

static bool export_dlpack(PyObject *object, bool is_written, struct export *export,
                          struct tensor *tensor)
{
    PyObject *device = PyObject_CallMethod(object, "__dlpack_device__", NULL);
    int type = 0;
    int number = 0;
    bool is_known = device && PyArg_Parse(device, "(ii)", &type, &number);

    Py_XDECREF(device);
    if (!is_known)
        return false;
    if (type != DLPACK_CPU && type != DLPACK_CUDA && type != DLPACK_PINNED) {
        PyErr_Format(PyExc_ValueError,
                     "the tensor is on a device of DLPack's type %d; move it to the CPU or to CUDA",
                     type);
        return false;
    }
    export->is_on_gpu = type == DLPACK_CUDA;
    export->capsule = ask_for_capsule(object, export->is_on_gpu);
    return export->capsule && read_capsule(export->capsule, is_written, tensor);
}

static bool export_object(PyObject *object, bool is_written, struct export *export,
                          struct tensor *tensor)
{
    if (PyObject_GetBuffer(object, &export->buffer,
                           PyBUF_STRIDES | (is_written ? PyBUF_WRITABLE : 0)) == 0)
        return read_buffer(&export->buffer, tensor);

    PyObject *error[3] = {NULL};
    bool is_unfit =
        PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_BufferError);
    export->buffer.obj = NULL;
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    bool has_dlpack = is_unfit && PyObject_HasAttrString(object, "__dlpack__");
    PyErr_Restore(error[0], error[1], error[2]);
    if (!has_dlpack)
        return false;
    PyErr_Clear();
    return export_dlpack(object, is_written, export, tensor);
}

static bool measure(const struct tensor *tensor, bool is_written, qs_range *span)
{
    *span = (qs_range){tensor->address, is_empty(tensor) ? 0 : tensor->item_bytes};
    for (const qs_repeat *axis = tensor->axes;
         span->size > 0 && axis < tensor->axes + tensor->axis_count; axis++) {
        if (axis->count == 1)
            continue;
        if ((int64_t)axis->stride < 0)
            return fail("the memory runs backwards along an axis; give a contiguous copy");
        if (is_written && axis->stride < tensor->item_bytes)
            return fail("the memory repeats itself along an axis, so it cannot be written; give a "
                        "contiguous copy");
        span->size += (axis->count - 1) * axis->stride;
    }
    return true;
}

bool tensor_export(PyObject *object, bool is_written, struct export *export, struct tensor *tensor)
{
    *export = (struct export){0};
    if (export_object(object, is_written, export, tensor) &&
        measure(tensor, is_written, &export->span))
        return true;

    export_release(export);
    return false;
}

/* Some producers' destructors lose an exception that is under way. */
void export_release(struct export *export)
{
    PyObject *error[3] = {NULL};

    PyBuffer_Release(&export->buffer);
    if (!export->capsule)
        return;
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    Py_CLEAR(export->capsule);
    PyErr_Restore(error[0], error[1], error[2]);
}

uint64_t tensor_simplify(struct tensor *tensor, int first)
{
    qs_repeat *axes = tensor->axes;
    int count = first;

    for (int i = first; i < tensor->axis_count; i++) {
        if (axes[i].count == 1)
            continue;
        if (count > first && axes[count - 1].stride == axes[i].count * axes[i].stride)
            axes[count - 1] = (qs_repeat){axes[count - 1].count * axes[i].count, axes[i].stride};
        else
            axes[count++] = axes[i];
    }
    bool ends_dense = count > first && axes[count - 1].stride == tensor->item_bytes;
    tensor->axis_count = count - ends_dense;
    return tensor->item_bytes * (ends_dense ? axes[count - 1].count : 1);
}

bool tensor_to_array(struct tensor *tensor, size_t number, qs_array *array)
{
    const qs_repeat *axes = tensor->axes;

    if (is_empty(tensor) || tensor->axis_count == 0) {
        *array = (qs_array){tensor->address, !is_empty(tensor),
                            is_empty(tensor) ? 1 : tensor->item_bytes};
        return true;
    }
    *array = (qs_array){tensor->address, axes->count, tensor_simplify(tensor, 1),
                        axes->count > 1 ? axes->stride : 0};
    if (tensor->axis_count > 3 || (axes->count > 1 && axes->stride == 0)) {
        PyErr_Format(PyExc_ValueError,
                     "a page of array %zu is not a few contiguous runs; order its axes by their "
                     "strides, or make it contiguous",
                     number);
        return false;
    }
    for (int i = 1; i < tensor->axis_count; i++) {
        *(i + 1 == tensor->axis_count ? &array->runs : &array->groups) = axes[i];
        array->page_bytes *= axes[i].count;
    }
    return true;
}
