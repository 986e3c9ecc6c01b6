#include "arguments.h"

#include <math.h>

static const char *const spellings[] = {
#define ROW(name) #name,
    PARAMETERS(ROW)
#undef ROW
};
static PyObject *interned[PARAMETER_COUNT];

bool arguments_set_up(void)
{
    for (int i = 0; i < PARAMETER_COUNT; i++)
        if (!(interned[i] = PyUnicode_InternFromString(spellings[i])))
            return false;
    return true;
}

const char *parameter_name(enum parameter which)
{
    return spellings[which];
}

static int place_of(const struct signature *signature, PyObject *name)
{
    for (int i = 0; i < signature->count; i++)
        if (interned[signature->parameters[i]] == name)
            return i;
    for (int i = 0; i < signature->count; i++)
        if (PyUnicode_CompareWithASCIIString(name, spellings[signature->parameters[i]]) == 0)
            return i;
    return -1;
}

/* A matching under way. Bit i of `filled` is for the signature's parameter i. */
struct matching {
    struct arguments *given;
    const struct signature *signature;
    unsigned filled;
};

static void fill(struct matching *matching, Py_ssize_t place, PyObject *value)
{
    matching->given->of[matching->signature->parameters[place]] = value == Py_None ? NULL : value;
    matching->filled |= 1U << place;
}

static bool begin(struct matching *matching, Py_ssize_t count)
{
    const struct signature *signature = matching->signature;
    *matching->given = (struct arguments){0};
    return count <= signature->positional ||
           refuse(PyExc_TypeError, "%s() takes at most %d positional arguments, but got %zd",
                  signature->name, signature->positional, count);
}

static bool fill_by_name(struct matching *matching, PyObject *name, PyObject *value)
{
    const char *function = matching->signature->name;
    int place = place_of(matching->signature, name);
    if (place < 0)
        return refuse(PyExc_TypeError, "%s() got an unexpected keyword argument %R", function,
                      name);
    if (matching->filled & 1U << place)
        return refuse(PyExc_TypeError, "%s() got multiple values for argument %R", function, name);
    fill(matching, place, value);
    return true;
}

static bool is_complete(const struct matching *matching)
{
    const struct signature *signature = matching->signature;
    for (int i = 0; i < signature->required; i++)
        if (!(matching->filled & 1U << i))
            return refuse(PyExc_TypeError, "%s() is missing the argument '%s'", signature->name,
                          spellings[signature->parameters[i]]);
    return true;
}

bool arguments_match(struct arguments *given, const struct signature *signature, FAST_PARAMETERS)
{
    struct matching matching = {given, signature, 0};
    if (!begin(&matching, count))
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        fill(&matching, i, values[i]);
    for (Py_ssize_t i = 0, named = names ? PyTuple_Size(names) : 0; i < named; i++)
        if (!fill_by_name(&matching, PyTuple_GetItem(names, i), values[count + i]))
            return false;
    return is_complete(&matching);
}

bool arguments_match_tuple(struct arguments *given, const struct signature *signature,
                           PyObject *positional, PyObject *named)
{
    struct matching matching = {given, signature, 0};
    if (!begin(&matching, PyTuple_Size(positional)))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(positional); i++)
        fill(&matching, i, PyTuple_GetItem(positional, i));
    PyObject *name, *value;
    for (Py_ssize_t at = 0; named && PyDict_Next(named, &at, &name, &value);)
        if (!fill_by_name(&matching, name, value))
            return false;
    return is_complete(&matching);
}

bool argument_needed(const struct arguments *given, enum parameter which)
{
    return given->of[which] || refuse(PyExc_TypeError, "%s cannot be None here", spellings[which]);
}

static bool refuse_type(PyObject *object, enum parameter which, const char *wanted)
{
    PyErr_Clear();
    return refuse(PyExc_TypeError, "%s needs %s, not %R", spellings[which], wanted,
                  Py_TYPE(object));
}

bool argument_int(const struct arguments *given, enum parameter which, int *value)
{
    PyObject *object = given->of[which];
    if (!object)
        return true;
    int overflow;
    long wide = PyLong_AsLongAndOverflow(object, &overflow);
    if (wide == -1 && PyErr_Occurred())
        return refuse_type(object, which, "an integer");
    if (overflow || wide < INT_MIN || wide > INT_MAX)
        return refuse(PyExc_ValueError, "%s is out of range: %R", spellings[which], object);
    *value = (int)wide;
    return true;
}

bool read_unsigned(PyObject *object, enum parameter which, uint64_t most, uint64_t *value)
{
    PyObject *integer = PyNumber_Index(object);
    if (!integer)
        return refuse_type(object, which, "an integer");
    *value = PyLong_AsUnsignedLongLong(integer);
    Py_DECREF(integer);
    if (*value <= most && !PyErr_Occurred())
        return true;
    PyErr_Clear();
    return refuse(PyExc_ValueError, "%s: %R is not between 0 and %llu", spellings[which], object,
                  (unsigned long long)most);
}

bool argument_u64(const struct arguments *given, enum parameter which, uint64_t *value)
{
    return !given->of[which] || read_unsigned(given->of[which], which, UINT64_MAX, value);
}

size_t *read_sizes(PyObject *sequence, enum parameter which, uint64_t most, size_t *count)
{
    PyObject *items = PySequence_Tuple(sequence);
    if (!items) {
        if (PyErr_ExceptionMatches(PyExc_TypeError))
            refuse_type(sequence, which, "a sequence of integers");
        return NULL;
    }
    *count = (size_t)PyTuple_Size(items);
    size_t *sizes = PyMem_Malloc(*count * sizeof *sizes);
    bool good = sizes || no_memory();
    for (size_t i = 0; good && i < *count; i++)
        good = read_unsigned(PyTuple_GetItem(items, (Py_ssize_t)i), which, most, &sizes[i]);
    Py_DECREF(items);
    if (good)
        return sizes;
    PyMem_Free(sizes);
    return NULL;
}

bool argument_double(const struct arguments *given, enum parameter which, double *value)
{
    if (!given->of[which])
        return true;
    *value = PyFloat_AsDouble(given->of[which]);
    return *value != -1 || !PyErr_Occurred() || refuse_type(given->of[which], which, "a number");
}

bool argument_flag(const struct arguments *given, enum parameter which, bool *value)
{
    int truth = given->of[which] ? PyObject_IsTrue(given->of[which]) : *value;
    *value = truth > 0;
    return truth >= 0;
}

bool argument_text(const struct arguments *given, enum parameter which, const char **text)
{
    PyObject *object = given->of[which];
    if (!object)
        return true;
    if (!PyUnicode_Check(object))
        return refuse_type(object, which, "a string");
    Py_ssize_t length;
    return (*text = PyUnicode_AsUTF8AndSize(object, &length)) &&
           (strlen(*text) == (size_t)length ||
            refuse(PyExc_ValueError, "%s has a null character", spellings[which]));
}

bool argument_time(const struct arguments *given, enum parameter which, double per_second,
                   uint64_t *ticks)
{
    double seconds = 0;
    if (!given->of[which])
        return true;
    if (!argument_double(given, which, &seconds))
        return false;
    if (!(seconds >= 0))
        return refuse(PyExc_ValueError, "%s needs 0 or more seconds, not %R", spellings[which],
                      given->of[which]);
    *ticks = seconds < 1e9 ? (uint64_t)ceil(seconds * per_second) : GYRE_FOREVER;
    return true;
}

bool argument_milliseconds(const struct arguments *given, enum parameter which, uint64_t *value)
{
    if (!argument_time(given, which, 1e3, value))
        return false;
    if (given->of[which] && *value == 0)
        *value = 1;
    return true;
}

bool argument_choice(const struct arguments *given, enum parameter which,
                     const char *const *choices, int *index)
{
    const char *text = NULL;
    if (!argument_text(given, which, &text))
        return false;
    if (!text)
        return true;
    for (*index = 0; choices[*index]; ++*index)
        if (strcmp(choices[*index], text) == 0)
            return true;
    char list[128] = "";
    for (size_t i = 0, used = 0; choices[i] && used < sizeof list; i++)
        used += (size_t)snprintf(list + used, sizeof list - used, i ? ", %s" : "%s", choices[i]);
    return refuse(PyExc_ValueError, "%s is %R, which is none of %s", spellings[which],
                  given->of[which], list);
}

bool argument_bytes(const struct arguments *given, enum parameter which, size_t size,
                    const void **bytes)
{
    PyObject *object = given->of[which];
    if (!object)
        return true;
    if (!PyBytes_Check(object))
        return refuse_type(object, which, "bytes");
    *bytes = PyBytes_AsString(object);
    return (size_t)PyBytes_Size(object) == size ||
           refuse(PyExc_ValueError, "%s has %zd bytes, but such an id has %zu", spellings[which],
                  PyBytes_Size(object), size);
}
