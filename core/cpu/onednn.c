/* Wraps oneDNN's C interface. Version 3 made descriptors opaque; the first few functions hide that. */
#include "core/cpu/onednn.h"

#include "core/base/arena.h"
#include "core/base/integer.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t Description;
#else
typedef const dnnl_memory_desc_t *Description;
#endif

enum { A, B, C, SCRATCHPAD, PLAIN_B, MEMORY_COUNT };

/* A dense operand. All its fields are whole words, so that it can be compared as bytes. */
typedef struct {
    int64_t rank, dims[4], dtype, order;
} Form;

typedef struct {
    Form operands[C + 1];
    int64_t stride; /* of a convolution; 0 for a matrix product */
    int64_t packed_bytes;
} Problem;

struct Primitive {
    Worker *worker;
    Problem problem;
    dnnl_primitive_t product, pack; /* `pack` is NULL if b is used as it is */
    dnnl_memory_t memories[MEMORY_COUNT];
};

struct Worker {
    Arena arena;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    LIST(Primitive *) primitives;
    void *scratchpad; /* as large as any of them needs */
    size_t scratchpad_bytes;
    dnnl_status_t status; /* the first failure */
};

static bool check(Worker *worker, dnnl_status_t status)
{
    if (worker->status == dnnl_success)
        worker->status = status;
    return worker->status == dnnl_success;
}

/* An operand's description, which lasts until it is forgotten. */
typedef struct {
    dnnl_memory_desc_t own;
} Described;

static Description describe(Worker *worker, Described *out, Form form, dnnl_format_tag_t order)
{
    const dnnl_data_type_t type = form.dtype == DTYPE_BF16 ? dnnl_bf16 : dnnl_f32;
    const dnnl_dims_t dims = {form.dims[0], form.dims[1], form.dims[2], form.dims[3]};
#if DNNL_VERSION_MAJOR >= 3
    check(worker, dnnl_memory_desc_create_with_tag(&out->own, (int)form.rank, dims, type, order));
    return out->own;
#else
    check(worker, dnnl_memory_desc_init_by_tag(&out->own, (int)form.rank, dims, type, order));
    return &out->own;
#endif
}

static void forget(Described *described)
{
#if DNNL_VERSION_MAJOR >= 3
    dnnl_memory_desc_destroy(described->own);
#else
    (void)described;
#endif
}

static dnnl_status_t ask_for_matmul(dnnl_primitive_desc_t *out, const Primitive *primitive, const Description *of,
                                    const_dnnl_primitive_attr_t attributes)
{
    dnnl_engine_t engine = primitive->worker->engine;
#if DNNL_VERSION_MAJOR >= 3
    return dnnl_matmul_primitive_desc_create(out, engine, of[A], of[B], NULL, of[C], attributes);
#else
    dnnl_matmul_desc_t wanted;
    const dnnl_status_t status = dnnl_matmul_desc_init(&wanted, of[A], of[B], NULL, of[C]);
    return status == dnnl_success ? dnnl_primitive_desc_create(out, &wanted, attributes, engine, NULL) : status;
#endif
}

static dnnl_status_t ask_for_convolution(dnnl_primitive_desc_t *out, const Primitive *primitive, const Description *of,
                                         const_dnnl_primitive_attr_t attributes)
{
    dnnl_engine_t engine = primitive->worker->engine;
    const dnnl_dims_t strides = {primitive->problem.stride, primitive->problem.stride}, none = {0};
#if DNNL_VERSION_MAJOR >= 3
    return dnnl_convolution_forward_primitive_desc_create(out, engine, dnnl_forward_inference, dnnl_convolution_direct,
                                                          of[A], of[B], NULL, of[C], strides, none, none, none,
                                                          attributes);
#else
    dnnl_convolution_desc_t wanted;
    const dnnl_status_t status = dnnl_convolution_forward_desc_init(
        &wanted, dnnl_forward_inference, dnnl_convolution_direct, of[A], of[B], NULL, of[C], strides, none, none);
    return status == dnnl_success ? dnnl_primitive_desc_create(out, &wanted, attributes, engine, NULL) : status;
#endif
}

/* NULL on failure. */
static dnnl_primitive_desc_t choose_product(const Primitive *primitive, Description a, Description b, Description c)
{
    Worker *worker = primitive->worker;
    dnnl_primitive_desc_t choice = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    if (check(worker, dnnl_primitive_attr_create(&attributes)) &&
        check(worker, dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user)))
        check(worker, (primitive->problem.stride ? ask_for_convolution : ask_for_matmul)(
                          &choice, primitive, (Description[]){a, b, c}, attributes));
    dnnl_primitive_attr_destroy(attributes);
    return choice;
}

static bool has_features(dnnl_cpu_isa_t features)
{
    return (dnnl_get_effective_cpu_isa() & features) == features;
}

OneDnnFeatures onednn_features(void)
{
    return (OneDnnFeatures){has_features(dnnl_cpu_isa_avx2), has_features(dnnl_cpu_isa_avx512_core),
                            has_features(dnnl_cpu_isa_avx512_core_bf16)};
}

Label onednn_version(void)
{
    const dnnl_version_t *version = dnnl_version();
    Label label;
    snprintf(label.text, sizeof label.text, "oneDNN %d.%d.%d", version->major, version->minor, version->patch);
    return label;
}

bool worker_check(const Worker *worker, Error *error)
{
    return worker->status == dnnl_success || error_system(error, "oneDNN failed: %s", dnnl_status2str(worker->status));
}

bool worker_open(Worker **out, Error *error)
{
    /* oneDNN would spread each product over this many threads. Our own regions name their count. */
    omp_set_num_threads(1);
    Arena arena = {0};
    Worker *worker = *out = ARENA_NEW(&arena, Worker, 1);
    worker->arena = arena;
    if (check(worker, dnnl_engine_create(&worker->engine, dnnl_cpu, 0)))
        check(worker, dnnl_stream_create(&worker->stream, worker->engine, dnnl_stream_default_flags));
    return worker_check(worker, error);
}

void worker_close(Worker *worker)
{
    if (!worker)
        return;
    for (int64_t i = 0; i < worker->primitives.count; i++) {
        const Primitive *primitive = worker->primitives.items[i];
        dnnl_primitive_destroy(primitive->product);
        dnnl_primitive_destroy(primitive->pack);
        for (int memory = 0; memory < MEMORY_COUNT; memory++)
            dnnl_memory_destroy(primitive->memories[memory]);
    }
    dnnl_stream_destroy(worker->stream);
    if (worker->engine)
        dnnl_engine_destroy(worker->engine);
    free(worker->scratchpad);
    arena_free(&worker->arena);
}

static Description query(const_dnnl_primitive_desc_t choice, dnnl_query_t what)
{
    return dnnl_primitive_desc_query_md(choice, what, 0);
}

static void add_memory(Primitive *primitive, int which, Description description)
{
    Worker *worker = primitive->worker;
    check(worker, dnnl_memory_create(&primitive->memories[which], description, worker->engine, DNNL_MEMORY_NONE));
}

static void reserve_scratchpad(Worker *worker, size_t bytes)
{
    if (bytes <= worker->scratchpad_bytes)
        return;
    free(worker->scratchpad);
    worker->scratchpad = aligned_alloc(4096, (size_t)round_up((int64_t)bytes, 4096));
    worker->scratchpad_bytes = bytes;
    check(worker, worker->scratchpad ? dnnl_success : dnnl_out_of_memory);
}

/* Lets oneDNN pick the order of b. NULL if it has none of its own, or one that takes too much room. */
static dnnl_primitive_desc_t choose_packed(Primitive *primitive, Description a, Description b, Description c)
{
    Worker *worker = primitive->worker;
    const Problem *problem = &primitive->problem;
    const Form form = problem->operands[B];
    Described any = {0}, plain = {0};
    dnnl_primitive_desc_t choice = choose_product(primitive, a, describe(worker, &any, form, dnnl_format_tag_any), c);
    Description packed = choice ? query(choice, dnnl_query_weights_md) : NULL;
    Description unpacked = describe(worker, &plain, form, problem->stride ? dnnl_oihw : dnnl_ab);
    dnnl_primitive_desc_t pack = NULL;
    if (packed && !dnnl_memory_desc_equal(packed, unpacked) &&
        (int64_t)dnnl_memory_desc_get_size(packed) <= problem->packed_bytes &&
        check(worker, dnnl_reorder_primitive_desc_create(&pack, b, worker->engine, packed, worker->engine, NULL))) {
        check(worker, dnnl_primitive_create(&primitive->pack, pack));
        add_memory(primitive, PLAIN_B, b);
    } else {
        dnnl_primitive_desc_destroy(choice);
        choice = NULL;
    }
    dnnl_primitive_desc_destroy(pack);
    forget(&any);
    forget(&plain);
    return choice;
}

static void create_primitives(Primitive *primitive)
{
    Worker *worker = primitive->worker;
    const Form *forms = primitive->problem.operands;
    Described described[3] = {0};
    Description a = describe(worker, &described[A], forms[A], forms[A].order);
    Description b = describe(worker, &described[B], forms[B], forms[B].order);
    Description c = describe(worker, &described[C], forms[C], forms[C].order);
    dnnl_primitive_desc_t choice = primitive->problem.packed_bytes ? choose_packed(primitive, a, b, c) : NULL;
    if (!choice)
        choice = choose_product(primitive, a, b, c);
    if (choice && check(worker, dnnl_primitive_create(&primitive->product, choice))) {
        add_memory(primitive, A, a);
        add_memory(primitive, B, query(choice, dnnl_query_weights_md));
        add_memory(primitive, C, c);
        add_memory(primitive, SCRATCHPAD, query(choice, dnnl_query_scratchpad_md));
        reserve_scratchpad(worker, dnnl_memory_desc_get_size(query(choice, dnnl_query_scratchpad_md)));
    }
    dnnl_primitive_desc_destroy(choice);
    for (int i = 0; i < COUNT_OF(described); i++)
        forget(&described[i]);
}

static bool find_primitive(Primitive **out, Worker *worker, const Problem *problem, Error *error)
{
    for (int64_t i = 0; i < worker->primitives.count; i++) {
        *out = worker->primitives.items[i];
        if (memcmp(&(*out)->problem, problem, sizeof *problem) == 0)
            return true;
    }
    Primitive *primitive = *out = ARENA_NEW(&worker->arena, Primitive, 1);
    *primitive = (Primitive){.worker = worker, .problem = *problem};
    LIST_PUSH(&worker->arena, worker->primitives, primitive);
    create_primitives(primitive);
    return worker_check(worker, error);
}

bool worker_matmul(Primitive **out, Worker *worker, MatmulShape shape, Error *error)
{
    const Problem problem = {{{2, {shape.m, shape.k}, shape.operands, shape.a_transposed ? dnnl_ba : dnnl_ab},
                              {2, {shape.k, shape.n}, shape.operands, shape.b_transposed ? dnnl_ba : dnnl_ab},
                              {2, {shape.m, shape.n}, shape.result, dnnl_ab}},
                             .packed_bytes = shape.packed_bytes};
    return find_primitive(out, worker, &problem, error);
}

bool worker_convolution(Primitive **out, Worker *worker, ConvolutionShape shape, Error *error)
{
    const int64_t height = (shape.height - 1) * shape.stride + 3, width = (shape.width - 1) * shape.stride + 3;
    const Problem problem = {{{4, {1, shape.in, height, width}, shape.operands, dnnl_nhwc},
                              {4, {shape.out, shape.in, 3, 3}, shape.operands, dnnl_oihw},
                              {4, {1, shape.out, shape.height, shape.width}, DTYPE_F32, dnnl_nhwc}},
                             shape.stride,
                             shape.packed_bytes};
    return find_primitive(out, worker, &problem, error);
}

bool primitives_share_b(const Primitive *first, const Primitive *second)
{
    Description x = NULL, y = NULL;
    return dnnl_memory_get_memory_desc(first->memories[B], &x) == dnnl_success &&
           dnnl_memory_get_memory_desc(second->memories[B], &y) == dnnl_success && dnnl_memory_desc_equal(x, y);
}

static dnnl_exec_arg_t argument(const Primitive *primitive, int role, int which, const void *data)
{
    check(primitive->worker, dnnl_memory_set_data_handle(primitive->memories[which], (void *)data));
    return (dnnl_exec_arg_t){role, primitive->memories[which]};
}

const void *primitive_ready_b(const Primitive *primitive, const void *b, void *packed)
{
    if (!primitive->pack)
        return b;
    const dnnl_exec_arg_t arguments[] = {argument(primitive, DNNL_ARG_FROM, PLAIN_B, b),
                                         argument(primitive, DNNL_ARG_TO, B, packed)};
    check(primitive->worker,
          dnnl_primitive_execute(primitive->pack, primitive->worker->stream, COUNT_OF(arguments), arguments));
    return packed;
}

void primitive_run(const Primitive *primitive, void *c, const void *a, const void *b)
{
    Worker *worker = primitive->worker;
    const dnnl_exec_arg_t arguments[] = {argument(primitive, DNNL_ARG_SRC, A, a),
                                         argument(primitive, DNNL_ARG_WEIGHTS, B, b),
                                         argument(primitive, DNNL_ARG_DST, C, c),
                                         argument(primitive, DNNL_ARG_SCRATCHPAD, SCRATCHPAD, worker->scratchpad)};
    check(worker, dnnl_primitive_execute(primitive->product, worker->stream, COUNT_OF(arguments), arguments));
}
