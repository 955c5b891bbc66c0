/* Wraps oneDNN's C interface. Version 3 made descriptors opaque; the first few functions hide that. */
#include "core/cpu/onednn.h"

#include "core/base/arena.h"
#include "core/base/integer.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t Description;
#else
typedef const dnnl_memory_desc_t *Description;
#endif

enum { A, B, C, SCRATCHPAD, PLAIN_B, MEMORY_COUNT };

struct Matmul {
    Worker *worker;
    MatmulShape shape;
    dnnl_primitive_t product, pack; /* `pack` is NULL if b is used as it is */
    dnnl_memory_t memories[MEMORY_COUNT];
};

struct Worker {
    Arena arena;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    LIST(Matmul *) matmuls;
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

typedef enum { ORDER_PLAIN, ORDER_TRANSPOSED, ORDER_ANY } Order;

/* A matrix's description, which lasts until it is forgotten. */
typedef struct {
    dnnl_memory_desc_t own;
} Described;

static Description describe(Worker *worker, Described *out, int64_t rows, int64_t columns, DType dtype, Order order)
{
    static const dnnl_format_tag_t tags[] = {dnnl_ab, dnnl_ba, dnnl_format_tag_any};
    const dnnl_data_type_t type = dtype == DTYPE_BF16 ? dnnl_bf16 : dnnl_f32;
    const dnnl_dims_t dims = {rows, columns};
#if DNNL_VERSION_MAJOR >= 3
    check(worker, dnnl_memory_desc_create_with_tag(&out->own, 2, dims, type, tags[order]));
    return out->own;
#else
    check(worker, dnnl_memory_desc_init_by_tag(&out->own, 2, dims, type, tags[order]));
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

/* NULL on failure. */
static dnnl_primitive_desc_t choose_product(Worker *worker, Description a, Description b, Description c)
{
    dnnl_primitive_desc_t choice = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    if (check(worker, dnnl_primitive_attr_create(&attributes)) &&
        check(worker, dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user))) {
#if DNNL_VERSION_MAJOR >= 3
        check(worker, dnnl_matmul_primitive_desc_create(&choice, worker->engine, a, b, NULL, c, attributes));
#else
        dnnl_matmul_desc_t product;
        if (check(worker, dnnl_matmul_desc_init(&product, a, b, NULL, c)))
            check(worker, dnnl_primitive_desc_create(&choice, &product, attributes, worker->engine, NULL));
#endif
    }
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
    for (int64_t i = 0; i < worker->matmuls.count; i++) {
        const Matmul *matmul = worker->matmuls.items[i];
        dnnl_primitive_destroy(matmul->product);
        dnnl_primitive_destroy(matmul->pack);
        for (int memory = 0; memory < MEMORY_COUNT; memory++)
            dnnl_memory_destroy(matmul->memories[memory]);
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

static void add_memory(Matmul *matmul, int which, Description description)
{
    Worker *worker = matmul->worker;
    check(worker, dnnl_memory_create(&matmul->memories[which], description, worker->engine, DNNL_MEMORY_NONE));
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
static dnnl_primitive_desc_t choose_packed(Matmul *matmul, Description a, Description b, Description c)
{
    Worker *worker = matmul->worker;
    const MatmulShape *shape = &matmul->shape;
    Described any = {0}, plain = {0};
    dnnl_primitive_desc_t choice =
        choose_product(worker, a, describe(worker, &any, shape->k, shape->n, shape->operands, ORDER_ANY), c);
    Description packed = choice ? query(choice, dnnl_query_weights_md) : NULL;
    Description unpacked = describe(worker, &plain, shape->k, shape->n, shape->operands, ORDER_PLAIN);
    dnnl_primitive_desc_t pack = NULL;
    if (packed && !dnnl_memory_desc_equal(packed, unpacked) &&
        (int64_t)dnnl_memory_desc_get_size(packed) <= shape->packed_bytes &&
        check(worker, dnnl_reorder_primitive_desc_create(&pack, b, worker->engine, packed, worker->engine, NULL))) {
        check(worker, dnnl_primitive_create(&matmul->pack, pack));
        add_memory(matmul, PLAIN_B, b);
    } else {
        dnnl_primitive_desc_destroy(choice);
        choice = NULL;
    }
    dnnl_primitive_desc_destroy(pack);
    forget(&any);
    forget(&plain);
    return choice;
}

static void create_primitives(Matmul *matmul)
{
    Worker *worker = matmul->worker;
    const MatmulShape *shape = &matmul->shape;
    Described described[3] = {0};
    Description a = describe(worker, &described[A], shape->m, shape->k, shape->operands,
                             shape->a_transposed ? ORDER_TRANSPOSED : ORDER_PLAIN);
    Description b = describe(worker, &described[B], shape->k, shape->n, shape->operands,
                             shape->b_transposed ? ORDER_TRANSPOSED : ORDER_PLAIN);
    Description c = describe(worker, &described[C], shape->m, shape->n, shape->result, ORDER_PLAIN);
    dnnl_primitive_desc_t choice = shape->packed_bytes ? choose_packed(matmul, a, b, c) : NULL;
    if (!choice)
        choice = choose_product(worker, a, b, c);
    if (choice && check(worker, dnnl_primitive_create(&matmul->product, choice))) {
        add_memory(matmul, A, a);
        add_memory(matmul, B, query(choice, dnnl_query_weights_md));
        add_memory(matmul, C, c);
        add_memory(matmul, SCRATCHPAD, query(choice, dnnl_query_scratchpad_md));
        reserve_scratchpad(worker, dnnl_memory_desc_get_size(query(choice, dnnl_query_scratchpad_md)));
    }
    dnnl_primitive_desc_destroy(choice);
    for (int i = 0; i < COUNT_OF(described); i++)
        forget(&described[i]);
}

static bool same_shape(const MatmulShape *x, const MatmulShape *y)
{
    return x->m == y->m && x->n == y->n && x->k == y->k && x->operands == y->operands && x->result == y->result &&
           x->a_transposed == y->a_transposed && x->b_transposed == y->b_transposed &&
           x->packed_bytes == y->packed_bytes;
}

bool worker_matmul(Matmul **out, Worker *worker, MatmulShape shape, Error *error)
{
    for (int64_t i = 0; i < worker->matmuls.count; i++) {
        *out = worker->matmuls.items[i];
        if (same_shape(&(*out)->shape, &shape))
            return true;
    }
    Matmul *matmul = *out = ARENA_NEW(&worker->arena, Matmul, 1);
    *matmul = (Matmul){.worker = worker, .shape = shape};
    LIST_PUSH(&worker->arena, worker->matmuls, matmul);
    create_primitives(matmul);
    return worker_check(worker, error);
}

bool matmul_shares_b(const Matmul *first, const Matmul *second)
{
    Description x = NULL, y = NULL;
    return dnnl_memory_get_memory_desc(first->memories[B], &x) == dnnl_success &&
           dnnl_memory_get_memory_desc(second->memories[B], &y) == dnnl_success && dnnl_memory_desc_equal(x, y);
}

static dnnl_exec_arg_t argument(const Matmul *matmul, int role, int which, const void *data)
{
    check(matmul->worker, dnnl_memory_set_data_handle(matmul->memories[which], (void *)data));
    return (dnnl_exec_arg_t){role, matmul->memories[which]};
}

const void *matmul_ready_b(const Matmul *matmul, const void *b, void *packed)
{
    if (!matmul->pack)
        return b;
    const dnnl_exec_arg_t arguments[] = {argument(matmul, DNNL_ARG_FROM, PLAIN_B, b),
                                         argument(matmul, DNNL_ARG_TO, B, packed)};
    check(matmul->worker, dnnl_primitive_execute(matmul->pack, matmul->worker->stream, COUNT_OF(arguments), arguments));
    return packed;
}

void matmul_run(const Matmul *matmul, void *c, const void *a, const void *b)
{
    Worker *worker = matmul->worker;
    const dnnl_exec_arg_t arguments[] = {argument(matmul, DNNL_ARG_SRC, A, a), argument(matmul, DNNL_ARG_WEIGHTS, B, b),
                                         argument(matmul, DNNL_ARG_DST, C, c),
                                         argument(matmul, DNNL_ARG_SCRATCHPAD, SCRATCHPAD, worker->scratchpad)};
    check(worker, dnnl_primitive_execute(matmul->product, worker->stream, COUNT_OF(arguments), arguments));
}
