/* The module, and what all its parts share. */
#include "native.h"

PyTypeObject *engine_type, *operation_type, *service_type, *buffer_type, *bell_type;

static PyObject *make_error;
static _Thread_local const char *own_refusal;

void *object_new(PyTypeObject *type)
{
    return PyType_GenericAlloc(type, 0);
}

void object_free(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);

    PyObject_Free(object);
    Py_DECREF(type);
}

static bool to_unsigned(PyObject *number, int bits, uint64_t *result)
{
    PyObject *index = PyNumber_Index(number);

    if (!index)
        return false;
    *result = PyLong_AsUnsignedLongLong(index);
    Py_DECREF(index);
    if (!PyErr_Occurred() && *result <= UINT64_MAX >> (64 - bits))
        return true;
    PyErr_Clear();
    PyErr_Format(PyExc_OverflowError, "%R is not between 0 and 2**%d - 1", number, bits);
    return false;
}

int to_u64(PyObject *number, void *result)
{
    return to_unsigned(number, 64, result);
}

int to_u32(PyObject *number, void *result)
{
    uint64_t wide = 0;
    bool fits = to_unsigned(number, 32, &wide);

    *(uint32_t *)result = (uint32_t)wide;
    return fits;
}

qs_status refuse(qs_status status, const char *text)
{
    own_refusal = text;
    return status;
}

const char *refusal_text(qs_status status)
{
    const char *text = own_refusal ? own_refusal : qs_last_error();

    return text[0] ? text : qs_status_text(status);
}

PyObject *raise_refusal(qs_status status)
{
    PyObject *error =
        PyObject_CallFunction(make_error, "sii", refusal_text(status), status, QS_EFFECT_NONE);

    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *none_or_raise(qs_status status)
{
    return status == QS_OK ? Py_NewRef(Py_None) : raise_refusal(status);
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool add_functions(PyObject *module)
{
    PyMethodDef *tables[] = {engine_functions,  pool_functions,
                             mailbox_functions, peer_functions,
                             call_functions,    server_functions,
                             cache_functions,   message_functions,
                             access_functions,  atomic_functions,
                             page_functions,    log_functions,
                             channel_functions, NULL};

    for (PyMethodDef **table = tables; *table; table++) {
        if (PyModule_AddFunctions(module, *table) != 0)
            return false;
    }
    return true;
}

static bool find_errors(void)
{
    PyObject *errors = PyImport_ImportModule("quiesce._errors");

    make_error = errors ? PyObject_GetAttrString(errors, "make_error") : NULL;
    Py_XDECREF(errors);
    return make_error != NULL;
}

static bool fill(PyObject *module)
{
    return find_errors() && add_functions(module) && add_type(module, &engine_spec, &engine_type) &&
           add_type(module, &operation_spec, &operation_type) &&
           add_type(module, &service_spec, &service_type) &&
           add_type(module, &buffer_spec, &buffer_type) &&
           add_type(module, &bell_spec, &bell_type) &&
           PyModule_AddStringConstant(module, "version", qs_version()) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "quiesce._native", NULL, -1};

    if (!fork_watch())
        return PyErr_NoMemory();
    log_reset();
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
