#include "library.h"

#include "arguments.h"
#include "communicator.h"
#include "memory.h"
#include "queue.h"

#include <pthread.h>

unsigned library_generation;
static bool started;

/* One gyre_init is ours. A further one only checks that the settings agree. */
static bool start_with(const char *settings)
{
    if (!succeeded(gyre_init(settings)))
        return false;
    if (started)
        gyre_finalize();
    started = true;
    return true;
}

bool library_start(void)
{
    return started || start_with(NULL);
}

static PyObject *init(PyObject *Py_UNUSED(module), FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(init);
    const char *settings = NULL;
    return argument_text(&given, ARG_settings, &settings) && start_with(settings) ? none() : NULL;
}

static PyObject *finalize(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    queue_drain();
    communicators_collect();
    memory_collect();
    if (started && !succeeded(gyre_finalize()))
        return NULL;
    started = false;
    return none();
}

static PyObject *create_id(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    gyre_id id;
    gyre_status status;
    if (!library_start())
        return NULL;
    WITHOUT_GIL(status = gyre_id_create(&id));
    return succeeded(status) ? PyBytes_FromStringAndSize((char *)id.bytes, sizeof id) : NULL;
}

static PyObject *local_rank(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return library_start() ? int_or_none(gyre_local_rank()) : NULL;
}

static PyObject *loop_name(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return library_start() ? PyUnicode_FromString(gyre_loop_name()) : NULL;
}

static PyObject *setting(PyObject *Py_UNUSED(module), FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(setting);
    const char *name = NULL, *value, *source;
    return argument_text(&given, ARG_name, &name) && library_start() &&
                   succeeded(gyre_setting(name, &value, &source))
               ? Py_BuildValue("(NN)", text_from(value), text_from(source))
               : NULL;
}

static PyObject *add_to_log(PyObject *Py_UNUSED(module), FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(log);
    static const char *const levels[] = {"error", "warn", "info", "debug", NULL};
    const char *text = NULL;
    int level = 0;
    return argument_choice(&given, ARG_level, levels, &level) &&
                   argument_text(&given, ARG_text, &text) && library_start() &&
                   succeeded(gyre_log(GYRE_LOG_ERROR + level, text))
               ? none()
               : NULL;
}

struct survey {
    PyThreadState *thread;
    PyObject *facts; /* NULL after an exception */
};

static void on_fact(const gyre_fact *fact, void *user)
{
    struct survey *survey = user;
    if (!survey->facts)
        return;
    PyEval_RestoreThread(survey->thread);
    PyObject *record = call_python("gyre._records", "Fact", "(NNNNN)", text_from(fact->topic),
                                   text_from(fact->name), text_from(fact->value),
                                   text_from(fact->reason), text_from(fact->remedy));
    if (!record || PyList_Append(survey->facts, record) < 0)
        Py_CLEAR(survey->facts);
    Py_XDECREF(record);
    survey->thread = PyEval_SaveThread();
}

PyObject *library_survey(const gyre_comm *comm, int peer, gyre_memory memory)
{
    struct survey survey = {.facts = PyList_New(0)};
    survey.thread = PyEval_SaveThread();
    gyre_status status = comm ? gyre_comm_survey(comm, peer, memory, on_fact, &survey)
                              : gyre_survey(on_fact, &survey);
    PyEval_RestoreThread(survey.thread);
    if (survey.facts && !succeeded(status))
        Py_CLEAR(survey.facts);
    return survey.facts;
}

static PyObject *survey(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return library_start() ? library_survey(NULL, 0, GYRE_HOST) : NULL;
}

static PyObject *release_mappings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    gyre_status status;
    memory_collect();
    WITHOUT_GIL(status = gyre_release_mappings());
    return succeeded(status) ? none() : NULL;
}

static PyObject *try_release_mappings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    gyre_status status;
    WITHOUT_GIL(status = gyre_try_release_mappings());
    return succeeded(status) ? none() : NULL;
}

static void on_fork_in_child(void)
{
    library_generation++;
    started = false;
    queue_forget();
}

bool library_set_up(PyObject *module)
{
    static PyMethodDef functions[] = {
        METHOD_ROW("init", init, FAST, DOC_init),
        METHOD_ROW("finalize", finalize, METH_NOARGS, DOC_finalize),
        METHOD_ROW("create_id", create_id, METH_NOARGS, DOC_create_id),
        METHOD_ROW("local_rank", local_rank, METH_NOARGS, DOC_local_rank),
        METHOD_ROW("loop_name", loop_name, METH_NOARGS, DOC_loop_name),
        METHOD_ROW("setting", setting, FAST, DOC_setting),
        METHOD_ROW("log", add_to_log, FAST, DOC_log),
        METHOD_ROW("survey", survey, METH_NOARGS, DOC_survey),
        METHOD_ROW("release_mappings", release_mappings, METH_NOARGS, DOC_release_mappings),
        METHOD_ROW("try_release_mappings", try_release_mappings, METH_NOARGS,
                   DOC_try_release_mappings),
        {0}};
    if (pthread_atfork(NULL, NULL, on_fork_in_child) != 0)
        return no_memory();
    return PyModule_AddFunctions(module, functions) == 0;
}
