#include "errors.h"

PyObject *error_create(gyre_status status, int rank, const char *message)
{
    /* First, as Python code may call Gyre, and so replace the text. */
    PyObject *text = text_from(message);
    if (!text)
        return NULL;
    return call_python("gyre._errors", "from_status", "(sNN)", gyre_status_name(status), text,
                       int_or_none(rank));
}

bool error_raise(gyre_status status, int rank, const char *message)
{
    return error_raise_object(error_create(status, rank, message));
}

bool error_raise_object(PyObject *error)
{
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}
