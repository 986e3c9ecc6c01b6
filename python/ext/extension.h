/* What every file of the extension begins with. Unless a function says otherwise it needs the GIL,
 * and sets an exception when it returns false or NULL. */
#pragma once

#include <Python.h>

#include "gyre.h"
#include "stub.h"

#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Rows of a PyMethodDef table. The docstrings come from the stub. */
#define METHOD_ROW(name, function, flags, doc)                                                     \
    {                                                                                              \
        name, (PyCFunction)(void (*)(void))(function), flags, doc                                  \
    }
#define FAST (METH_FASTCALL | METH_KEYWORDS)
#define FAST_PARAMETERS PyObject *const *values, Py_ssize_t count, PyObject *names
#define FAST_ARGUMENTS values, count, names

/* A type whose objects only the extension makes. */
#define SEALED_TYPE                                                                                \
    (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION)

#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved_thread = PyEval_SaveThread();                                         \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_thread);                                                        \
    } while (0)

/* Not Py_RETURN_NONE, which with the headers of 3.12 takes no reference even for an older ABI. */
static inline PyObject *none(void)
{
    return Py_NewRef(Py_None);
}

static inline PyObject *int_or_none(int value)
{
    return value < 0 ? none() : PyLong_FromLong(value);
}

/* Gyre's texts quote the environment and peers, so they need not be UTF-8. */
static inline PyObject *text_from(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

/* The end of a tp_dealloc. */
static inline void object_free(void *object)
{
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static inline PyObject *enter_self(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return Py_NewRef(self);
}

/* Borrowed from sys.modules, or NULL with no exception. */
PyObject *imported_module(const char *name);

/* Calls `name` of `module`, with a format as for Py_BuildValue that makes a tuple. */
PyObject *call_python(const char *module, const char *name, const char *format, ...);

/* Makes a type and adds it to the module. */
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec);
