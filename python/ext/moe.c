#include "moe.h"

#include "memory.h"
#include "methods.h"
#include "operands.h"

struct moe {
    PyObject base;
    struct communicator *comm;
    PyObject *buffer; /* a Memory, which owns `handle` */
    gyre_moe *handle;
    gyre_moe_spec spec;
    struct dtype dtype;
    int device; /* or ON_HOST */
};

static PyTypeObject *moe_type;

/* ---- Creation ---- */

static PyObject *make_moe(struct operation *operation)
{
    struct moe *moe = (struct moe *)operation->output;
    moe->handle = operation->data;
    gyre_moe_describe(moe->handle, &moe->spec);
    memory_adopt_moe(moe->buffer, moe->handle, moe->spec.capacity, moe->spec.hidden);
    return Py_NewRef(operation->output);
}

static bool read_spec(const struct arguments *given, struct moe *moe)
{
    static const char *const layouts[] = {"packed", "padded", NULL};
    gyre_moe_spec *spec = &moe->spec;
    int layout = GYRE_MOE_PACKED;
    bool casts = false;
    *spec = (gyre_moe_spec)GYRE_MOE_SPEC_INIT;
#define FIELD(name) argument_u64(given, ARG_##name, &spec->name)
    if (!FIELD(experts) || !FIELD(top_k) || !FIELD(max_tokens) || !FIELD(hidden) ||
        !FIELD(local_experts) || !FIELD(capacity) || !FIELD(alignment) || !FIELD(token_bytes) ||
        !FIELD(scale_bytes) || !argument_choice(given, ARG_layout, layouts, &layout) ||
        !argument_flag(given, ARG_cast_to_fp8, &casts) || !argument_needed(given, ARG_dtype) ||
        !dtype_from_object(given->of[ARG_dtype], &moe->dtype))
        return false;
#undef FIELD
    spec->dtype = moe->dtype.type;
    spec->layout = (gyre_moe_layout)layout;
    spec->cast_to_fp8 = casts;
    return moe->dtype.parts == 1 ||
           refuse(PyExc_TypeError, "dtype is %s, but experts need floats", moe->dtype.name);
}

bool submit_moe(struct call *call)
{
    struct moe *moe = (struct moe *)PyType_GenericAlloc(moe_type, 0);
    bool gpu = false;
    if (!(call->operation->output = (PyObject *)moe) || !read_spec(&call->given, moe) ||
        !argument_flag(&call->given, ARG_gpu, &gpu) || (gpu && !call_use_gpu(call)))
        return false;
    moe->comm = (struct communicator *)Py_NewRef(&call->comm->base);
    moe->device = gpu ? call->comm->gpu.device : ON_HOST;
    if (!(moe->buffer = memory_create(moe->dtype, moe->device)))
        return false;
    call->operation->flags |= STANDS_ALONE;
    call->operation->make_result = make_moe;
    return SUBMIT(call, gyre_moe_create(call->handle, &moe->spec,
                                        (gyre_moe **)&call->operation->data, &call->opts));
}

static void moe_dealloc(struct moe *moe)
{
    Py_XDECREF(moe->buffer);
    Py_XDECREF((PyObject *)moe->comm);
    object_free(moe);
}

/* ---- Arguments ---- */

#define ANY_COUNT SIZE_MAX

/* What a buffer must be: `rows` of `row_bytes`, and of a dtype unless that is NULL. */
struct form {
    size_t rows, row_bytes;
    const char *dtype;
    bool is_optional;
};

static bool check_form(const struct buffer *buffer, struct form form)
{
    const char *name = parameter_name(buffer->which);
    if (form.dtype && strcmp(buffer->dtype.name, form.dtype) != 0)
        return refuse(PyExc_TypeError, "%s is %s, but needs %s", name, buffer->dtype.name,
                      form.dtype);
    if (form.row_bytes == 0)
        return refuse(PyExc_ValueError, "%s is given, but this MoE has no such scales", name);
    if (buffer->bytes % form.row_bytes || (buffer->ndim > 1 && buffer->row_bytes != form.row_bytes))
        return refuse(PyExc_ValueError, "%s needs rows of %zu elements", name,
                      form.row_bytes / buffer->dtype.size);
    return form.rows == ANY_COUNT || buffer->bytes / form.row_bytes == form.rows ||
           refuse(PyExc_ValueError, "%s has %zu rows, but needs %zu", name,
                  buffer->bytes / form.row_bytes, form.rows);
}

/* Gives an empty buffer for an optional argument that is missing. */
static const struct buffer *take(struct call *call, enum parameter which, enum access access,
                                 struct form form)
{
    static const struct buffer missing;
    if (form.is_optional && !call->given.of[which])
        return &missing;
    const struct buffer *buffer = call_buffer(call, which, access);
    if (buffer && buffer->device != call->moe->device) {
        refuse(PyExc_ValueError, "%s is %s, but the MoE was made with gpu=%s",
               parameter_name(which), buffer->device == ON_HOST ? "in host memory" : "on a GPU",
               call->moe->device == ON_HOST ? "False" : "True");
        return NULL;
    }
    return buffer && check_form(buffer, form) ? buffer : NULL;
}

static struct form table_of(size_t entries, bool is_optional)
{
    return (struct form){entries, sizeof(int32_t), "int32", is_optional};
}

static struct form results_of(const struct moe *moe, size_t rows)
{
    return (struct form){rows, moe->spec.hidden * moe->dtype.size, moe->dtype.name, false};
}

static struct form tokens_of(const struct moe *moe, size_t rows)
{
    return moe->spec.token_bytes ? (struct form){rows, moe->spec.token_bytes, NULL, false}
                                 : results_of(moe, rows);
}

static const struct buffer *take_ids(struct call *call, size_t tokens)
{
    const struct buffer *ids = call_buffer(call, ARG_ids, READ);
    if (!ids)
        return NULL;
    const struct form form = {tokens, call->moe->spec.top_k * ids->dtype.size,
                              ids->dtype.type == GYRE_I64 ? "int64" : "int32", false};
    return check_form(ids, form) ? ids : NULL;
}

static bool take_tokens(struct call *call, gyre_moe_tokens *in)
{
    const gyre_moe_spec *spec = &call->moe->spec;
    const struct form form = tokens_of(call->moe, ANY_COUNT);
    const struct buffer *x = take(call, ARG_x, READ, form), *ids, *scales, *live, *placement, *map;
    const size_t count = x ? x->bytes / form.row_bytes : 0;
    if (!x || !(ids = take_ids(call, count)) ||
        !(scales = take(call, ARG_scales, READ,
                        (struct form){count, spec->scale_bytes, NULL, !spec->scale_bytes})) ||
        !(live = take(call, ARG_live_count, READ, table_of(1, true))) ||
        !(placement = take(call, ARG_placement, READ, table_of(spec->experts, true))) ||
        !(map = take(call, ARG_rank_map, READ, table_of(ANY_COUNT, true))))
        return false;
    *in = *GYRE_MOE_TOKENS(.count = count, .rows = x->data, .scales = scales->data,
                           .ids = ids->data, .id_bytes = ids->dtype.size, .live_count = live->data,
                           .placement = placement->data, .rank_map = map->data,
                           .rank_map_count = map->bytes / sizeof(int32_t));
    return true;
}

static bool take_rows(struct call *call, gyre_moe_rows *rows)
{
    const gyre_moe_spec *spec = &call->moe->spec;
    struct form form = tokens_of(call->moe, spec->capacity);
    struct form scale_form = {spec->capacity, spec->scale_bytes, NULL, !spec->scale_bytes};
    if (spec->cast_to_fp8) {
        form = (struct form){spec->capacity, spec->hidden, NULL, false};
        scale_form = (struct form){spec->capacity, spec->hidden / GYRE_FP8_GROUP * sizeof(float),
                                   "float32", false};
    }
    const struct buffer *out, *counts, *scales, *offsets;
    if (!(out = take(call, ARG_out, WRITE, form)) ||
        !(counts = take(call, ARG_counts, WRITE, table_of(spec->local_experts, false))) ||
        !(scales = take(call, ARG_out_scales, WRITE, scale_form)) ||
        !(offsets = take(call, ARG_offsets, WRITE, table_of(spec->local_experts + 1, true))))
        return false;
    if (spec->cast_to_fp8 && !dtype_holds_fp8(&out->dtype))
        return refuse(PyExc_TypeError, "out is %s, but needs float8_e4m3fn or uint8",
                      out->dtype.name);
    *rows = *GYRE_MOE_ROWS(.rows = out->data, .scales = scales->data, .counts = counts->data,
                           .offsets = offsets->data);
    return (call->operation->output = PyTuple_Pack(2, out->object, counts->object));
}

static const struct buffer *take_results(struct call *call)
{
    return take(call, ARG_results, READ, results_of(call->moe, call->moe->spec.capacity));
}

struct sums {
    const float *weights;
    void *out;
    size_t count;
};

static bool take_sums(struct call *call, struct sums *sums)
{
    const struct form form = results_of(call->moe, ANY_COUNT);
    const struct buffer *out = take(call, ARG_out, WRITE, form);
    if (!out)
        return false;
    const size_t count = out->bytes / form.row_bytes;
    const struct buffer *weights =
        take(call, ARG_weights, READ,
             (struct form){count, call->moe->spec.top_k * sizeof(float), "float32", true});
    *sums = (struct sums){weights ? weights->data : NULL, out->data, count};
    call_return(call, out);
    return weights;
}

/* ---- Methods ---- */

static bool moe_dispatch(struct call *call)
{
    gyre_moe_tokens in;
    gyre_moe_rows out;
    return take_tokens(call, &in) && take_rows(call, &out) &&
           SUBMIT(call, gyre_moe_dispatch(call->moe->handle, &in, &out, &call->opts));
}

static bool moe_dispatch_send(struct call *call)
{
    gyre_moe_tokens in;
    return take_tokens(call, &in) &&
           SUBMIT(call, gyre_moe_dispatch_send(call->moe->handle, &in, &call->opts));
}

static bool moe_dispatch_recv(struct call *call)
{
    gyre_moe_rows out;
    return take_rows(call, &out) &&
           SUBMIT(call, gyre_moe_dispatch_recv(call->moe->handle, &out, &call->opts));
}

static bool moe_combine(struct call *call)
{
    struct sums sums;
    const struct buffer *results = take_results(call);
    return results && take_sums(call, &sums) &&
           SUBMIT(call, gyre_moe_combine(call->moe->handle, results->data, sums.weights, sums.out,
                                         sums.count, &call->opts));
}

static bool moe_combine_send(struct call *call)
{
    const struct buffer *results = take_results(call);
    return results &&
           SUBMIT(call, gyre_moe_combine_send(call->moe->handle, results->data, &call->opts));
}

static bool moe_combine_recv(struct call *call)
{
    struct sums sums;
    return take_sums(call, &sums) &&
           SUBMIT(call, gyre_moe_combine_recv(call->moe->handle, sums.weights, sums.out, sums.count,
                                              &call->opts));
}

static PyObject *run(struct moe *moe, const struct signature *signature, bool async,
                     submitter submit, FAST_PARAMETERS)
{
    struct call call;
    call_init(&call, signature->name, moe->comm, async);
    call.moe = moe;
    return arguments_match(&call.given, signature, FAST_ARGUMENTS) ? call_run(&call, submit) : NULL;
}

#define METHODS(X)                                                                                 \
    X(dispatch) X(dispatch_send) X(dispatch_recv) X(combine) X(combine_send) X(combine_recv)
#define DEFINE_FORM(method, async, submit)                                                         \
    static PyObject *method##_method(struct moe *moe, FAST_PARAMETERS)                             \
    {                                                                                              \
        static const struct signature signature = SIGNATURE_MoE_##method;                          \
        return run(moe, &signature, async, submit, FAST_ARGUMENTS);                                \
    }
#define DEFINE(name)                                                                               \
    DEFINE_FORM(name, false, moe_##name) DEFINE_FORM(name##_async, true, moe_##name)
METHODS(DEFINE)

static PyObject *get_buffer(struct moe *moe, void *Py_UNUSED(closure))
{
    return Py_NewRef(moe->buffer);
}

static PyObject *get_capacity(struct moe *moe, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(moe->spec.capacity);
}

static PyObject *get_local_experts(struct moe *moe, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(moe->spec.local_experts);
}

#define ROW(name) METHOD_ROW(#name, name##_method, FAST, DOC_MoE_##name),
#define BOTH_FORMS(name) ROW(name) ROW(name##_async)

bool moe_set_up(PyObject *module)
{
    static PyMethodDef methods[] = {METHODS(BOTH_FORMS){0}};
    static PyGetSetDef attributes[] = {
        {"buffer", (getter)get_buffer, NULL, DOC_MoE_buffer, NULL},
        {"capacity", (getter)get_capacity, NULL, DOC_MoE_capacity, NULL},
        {"local_experts", (getter)get_local_experts, NULL, DOC_MoE_local_experts, NULL},
        {0}};
    static PyType_Slot slots[] = {{Py_tp_doc, DOC_MoE},
                                  {Py_tp_dealloc, moe_dealloc},
                                  {Py_tp_methods, methods},
                                  {Py_tp_getset, attributes},
                                  {0}};
    static PyType_Spec spec = {"gyre.MoE", sizeof(struct moe), 0, SEALED_TYPE, slots};
    return (moe_type = add_type(module, &spec));
}
