/*
 * Python.h, made to give a module for Python 3.11 whichever later version the headers are from.
 * Py_LIMITED_API alone does not do that.
 */
#ifndef QUIESCE_PYTHON_STABLE_ABI_H
#define QUIESCE_PYTHON_STABLE_ABI_H

#define Py_LIMITED_API 0x030B0000

/*
 * Before 3.13, only the functions named _SizeT take formats with '#'. PY_SSIZE_T_CLEAN chooses
 * them, but later headers ignore it. Every version has them, as part of the stable ABI.
 */
#define PY_SSIZE_T_CLEAN
#define PyArg_Parse _PyArg_Parse_SizeT
#define PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#define PyArg_ParseTupleAndKeywords _PyArg_ParseTupleAndKeywords_SizeT
#define PyArg_VaParse _PyArg_VaParse_SizeT
#define PyArg_VaParseTupleAndKeywords _PyArg_VaParseTupleAndKeywords_SizeT
#define PyObject_CallFunction _PyObject_CallFunction_SizeT
#define PyObject_CallMethod _PyObject_CallMethod_SizeT
#define Py_BuildValue _Py_BuildValue_SizeT
#define Py_VaBuildValue _Py_VaBuildValue_SizeT

#include <Python.h>

/*
 * These objects are immortal from 3.12 on, and some headers return them without a new reference.
 * Python 3.11 then aborts when it has counted one of them down to zero.
 */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)

#endif
