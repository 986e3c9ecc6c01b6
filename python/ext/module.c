/* gyre._core. Its state is the process's, as libgyre's is, so it has no subinterpreters. */
#include "arguments.h"
#include "communicator.h"
#include "group.h"
#include "library.h"
#include "memory.h"
#include "messages.h"
#include "moe.h"
#include "queue.h"
#include "region.h"

/* Not by PyImport_GetModuleDict, which is fatal late in the interpreter's exit. */
PyObject *imported_module(const char *name)
{
    PyObject *modules = PySys_GetObject("modules");
    PyObject *module = modules ? PyDict_GetItemString(modules, name) : NULL;
    return module == Py_None ? NULL : module;
}

/* An import costs more than most calls do, but it waits for another thread's to finish. */
static PyObject *find_function(const char *module_name, const char *name)
{
    PyObject *module = imported_module(module_name);
    PyObject *function = module ? PyObject_GetAttrString(module, name) : NULL;
    if (function)
        return function;
    PyErr_Clear();
    module = PyImport_ImportModule(module_name);
    function = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return function;
}

PyObject *call_python(const char *module, const char *name, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *function = arguments ? find_function(module, name) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return result;
}

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

static bool add_constants(PyObject *module)
{
    return PyModule_AddIntConstant(module, "ANY_PEER", GYRE_ANY_PEER) == 0 &&
           PyModule_AddIntConstant(module, "ANY_RANK", GYRE_ANY_RANK) == 0 &&
           PyModule_AddIntConstant(module, "MAX_BLOCKS", GYRE_MAX_BLOCKS) == 0 &&
           PyModule_AddIntConstant(module, "MAX_NOTICE", GYRE_MAX_NOTICE) == 0 &&
           PyModule_AddStringConstant(module, "__version__", gyre_version()) == 0;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gyre._core", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(arguments_set_up() && messages_set_up() && add_constants(module) &&
                    library_set_up(module) && queue_set_up(module) && request_set_up(module) &&
                    communicator_set_up(module) && group_set_up(module) && memory_set_up(module) &&
                    moe_set_up(module) && region_set_up(module)))
        Py_CLEAR(module);
    return module;
}
