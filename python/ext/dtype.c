#include "dtype.h"

static const struct dtype known[] = {
    {"float32", "f", DLPACK_FLOAT, GYRE_F32, 4, 1},
    {"bfloat16", NULL, DLPACK_BFLOAT, GYRE_BF16, 2, 1},
    {"float16", "e", DLPACK_FLOAT, GYRE_F16, 2, 1},
    {"float64", "d", DLPACK_FLOAT, GYRE_F64, 8, 1},
    {"uint8", "B", DLPACK_UINT, GYRE_U8, 1, 1},
    {"int64", "l", DLPACK_INT, GYRE_I64, 8, 1},
    {"int32", "i", DLPACK_INT, GYRE_I32, 4, 1},
    {"int16", "h", DLPACK_INT, GYRE_I16, 2, 1},
    {"int8", "b", DLPACK_INT, GYRE_I8, 1, 1},
    {"uint64", "L", DLPACK_UINT, GYRE_U64, 8, 1},
    {"uint32", "I", DLPACK_UINT, GYRE_U32, 4, 1},
    {"uint16", "H", DLPACK_UINT, GYRE_U16, 2, 1},
    {"bool", "?", DLPACK_BOOL, GYRE_BOOL, 1, 1},
    {"float8_e4m3fn", NULL, DLPACK_FLOAT8_E4M3FN, GYRE_F8E4M3, 1, 1},
    {"float8_e5m2", NULL, DLPACK_FLOAT8_E5M2, GYRE_F8E5M2, 1, 1},
    {"complex32", NULL, DLPACK_COMPLEX, GYRE_F16, 4, 2},
    {"complex64", "Zf", DLPACK_COMPLEX, GYRE_F32, 8, 2},
    {"complex128", "Zd", DLPACK_COMPLEX, GYRE_F64, 16, 2},
};

struct dtype dtype_opaque(size_t size)
{
    return (struct dtype){
        "a type that Gyre does not know", NULL, DLPACK_OPAQUE, GYRE_U8, size, size};
}

static struct dtype find(enum dlpack_code code, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].code == code && known[i].size == size)
            return known[i];
    return dtype_opaque(size);
}

struct dtype dtype_from_dlpack(const struct dlpack_tensor *tensor)
{
    size_t bits = (size_t)tensor->bits * tensor->lanes;
    return find(tensor->lanes == 1 ? tensor->code : DLPACK_OPAQUE, bits % 8 ? 0 : bits / 8);
}

static enum dlpack_code code_of_format(const char *format)
{
    const char native_order = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>';
    if (*format == '@' || *format == '=' || *format == native_order)
        format++;
    if (format[0] && format[1])
        return strcmp(format, "Zf") == 0 || strcmp(format, "Zd") == 0 ? DLPACK_COMPLEX
                                                                      : DLPACK_OPAQUE;
    if (strchr("efd", *format))
        return DLPACK_FLOAT;
    if (strchr("bhilqn", *format))
        return DLPACK_INT;
    if (strchr("BHILQNc", *format))
        return DLPACK_UINT;
    return *format == '?' ? DLPACK_BOOL : DLPACK_OPAQUE;
}

struct dtype dtype_from_format(const char *format, size_t size)
{
    return find(code_of_format(format ? format : "B"), size);
}

bool dtype_from_object(PyObject *object, struct dtype *dtype)
{
    PyObject *text =
        PyType_Check(object) ? PyObject_GetAttrString(object, "__name__") : PyObject_Str(object);
    const char *name = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    bool found = false;
    if (name && strrchr(name, '.')) /* "torch.float32" */
        name = strrchr(name, '.') + 1;
    for (size_t i = 0; name && !found && i < COUNT_OF(known); i++)
        if ((found = strcmp(known[i].name, name) == 0))
            *dtype = known[i];
    if (name && !found)
        refuse(PyExc_TypeError,
               "Gyre has no dtype %R; its names are like 'float32', 'bfloat16', "
               "'float8_e4m3fn', 'uint8' and 'bool'",
               object);
    Py_XDECREF(text);
    return found;
}
