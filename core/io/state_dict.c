/* Recognises PyTorch's tensors among the records of a pickle. */
#include "core/io/state_dict.h"

#include "core/base/integer.h"
#include "core/base/names.h"

#include <string.h>

enum { MAX_NESTING = 4, MAX_LISTED_KEYS = 8 };
/* Small enough that no count of bytes overflows. */
#define MAX_ELEMENTS (INT64_MAX / 16)

static const char *const weight_keys[] = {"model", "state_dict", "model_state_dict", "module"};

static const char *const storage_types[DTYPE_COUNT] = {
    [DTYPE_F32] = "FloatStorage",  [DTYPE_BF16] = "BFloat16Storage", [DTYPE_F16] = "HalfStorage",
    [DTYPE_F64] = "DoubleStorage", [DTYPE_I64] = "LongStorage",      [DTYPE_I32] = "IntStorage",
    [DTYPE_I16] = "ShortStorage",  [DTYPE_I8] = "CharStorage",       [DTYPE_U8] = "ByteStorage",
    [DTYPE_BOOL] = "BoolStorage",
};

/* PyTorch rebuilds every kind of tensor with a function that is named so. */
static bool is_tensor(const Pickled *value)
{
    static const char prefix[] = "_rebuild_";
    const Pickled *name = value && value->kind == PICKLE_OBJECT ? pickled_item(value->callee, 1) : NULL;
    return name && name->kind == PICKLE_TEXT && name->text.size >= (int64_t)strlen(prefix) &&
           memcmp(name->text.bytes, prefix, strlen(prefix)) == 0;
}

/* (storage, offset, shape, strides, requires_grad, hooks[, flags]) of a plain tensor, a parameter, or either with
 * attributes of its own. NULL for any other kind. */
static const Pickled *view_arguments(const Pickled *value)
{
    const Pickled *parameter = pickled_call(value, "_rebuild_parameter");
    parameter = parameter ? parameter : pickled_call(value, "_rebuild_parameter_with_state");
    value = parameter ? pickled_item(parameter, 0) : value;
    const Pickled *typed = pickled_call(value, "_rebuild_from_type_v2");
    if (typed && pickled_is_global(pickled_item(typed, 0), "_rebuild_tensor_v2"))
        return pickled_item(typed, 2);
    return pickled_call(value, "_rebuild_tensor_v2");
}

/* ("storage", type, key, device, elements) */
static bool read_storage(TensorView *view, Arena *arena, const Pickled *reference)
{
    const Pickled *fields = pickled_is(reference, PICKLE_PERSISTENT) ? pickled_item(reference, 0) : NULL;
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (storage_types[dtype] && pickled_is_global(pickled_item(fields, 1), storage_types[dtype]))
            view->tensor.dtype = dtype;
    view->storage = pickled_text(arena, pickled_item(fields, 2), STATE_DICT_MAX_NAME);
    return view->tensor.dtype != DTYPE_NONE && view->storage &&
           pickled_count(&view->storage_count, pickled_item(fields, 4)) && view->storage_count <= MAX_ELEMENTS;
}

static bool read_axes(TensorView *view, const Pickled *extents, const Pickled *strides)
{
    Shape *shape = &view->tensor.shape;
    shape->rank = extents->items.count;
    int64_t bound = 1, last = view->offset, reach = 0;
    for (int64_t axis = 0; axis < shape->rank; axis++)
        if (!pickled_count(&shape->dim[axis], pickled_item(extents, axis)) ||
            !pickled_count(&view->stride[axis], pickled_item(strides, axis)) ||
            __builtin_mul_overflow(bound, int_max(shape->dim[axis], 1), &bound) ||
            __builtin_mul_overflow(int_max(shape->dim[axis] - 1, 0), view->stride[axis], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    return bound <= MAX_ELEMENTS && (shape_count(*shape) == 0 || last < view->storage_count);
}

static bool read_view(TensorView *view, Arena *arena, const Pickled *value, Error *error)
{
    const Pickled *arguments = view_arguments(value), *extents = pickled_item(arguments, 2);
    /* The flags say that the tensor is the negative or the conjugate of what is stored. */
    const bool flagged = pickled_item(pickled_item(arguments, 6), 0);
    if (!read_storage(view, arena, pickled_item(arguments, 0)) || flagged)
        return error_input(error,
                           "it is not a plain dense tensor, but sparse, sharded, quantised, complex or the like; save "
                           "whole tensors as float32, bfloat16 or float16");
    if (pickled_item(extents, SHAPE_MAX_RANK))
        return error_input(error, "it has more than %d axes", SHAPE_MAX_RANK);
    if (!pickled_is(extents, PICKLE_LIST) || !pickled_count(&view->offset, pickled_item(arguments, 1)) ||
        !read_axes(view, extents, pickled_item(arguments, 3)))
        return error_input(error, "it does not lie within its storage; the file is damaged, so save it again");
    return true;
}

static bool is_map(const Pickled *value)
{
    return (pickled_is(value, PICKLE_DICT) || pickled_is(value, PICKLE_OBJECT)) && !is_tensor(value);
}

/* NULL if the weights are not under one of the usual keys. */
static const char *usual_key(const Pickled *map, int depth)
{
    for (int i = 0; depth < MAX_NESTING && i < COUNT_OF(weight_keys); i++)
        if (is_map(pickled_find(map, weight_keys[i])))
            return weight_keys[i];
    return NULL;
}

static bool refuse_contents(Arena *arena, const Pickled *map, Error *error)
{
    NameList keys = {0};
    for (int64_t i = 0; is_map(map) && i < MAX_LISTED_KEYS; i++) {
        const char *key = pickled_text(arena, pickled_item(map, 2 * i), STATE_DICT_MAX_NAME);
        if (key)
            LIST_PUSH(arena, keys, text_format(arena, "'%s'", key));
    }
    return error_input(error, "it has no tensors%s%s; write some with torch.save(model.state_dict(), path)",
                       keys.count ? ", but keys such as " : "", text_join(arena, keys.items, keys.count, " and "));
}

typedef struct {
    TensorViews *views;
    Arena *arena;
    int64_t budget; /* of items to look at, since values may be shared, and a few bytes stand for any number */
} Search;

typedef struct Trail {
    const Pickled *value;
    const char *key;
    int depth;
    /* The way to the usual dict takes the first of `weight_keys` that each dict has, as far as that goes. */
    const char *usual_key;
    bool is_on_usual_way;
    const struct Trail *outer;
} Trail;

static bool leads_back(const Trail *trail)
{
    for (const Trail *outer = trail->outer; outer; outer = outer->outer)
        if (outer->value == trail->value)
            return true;
    return false;
}

/* NULL for a key that is neither short text nor a number. */
static const char *item_name(Arena *arena, const Pickled *holder, int64_t item)
{
    int64_t number = item;
    if (holder->kind != PICKLE_LIST && !pickled_count(&number, pickled_item(holder, item - 1)))
        return pickled_text(arena, pickled_item(holder, item - 1), STATE_DICT_MAX_NAME);
    return text_format(arena, "%lld", (long long)number);
}

static void add_view(Search *search, const Trail *trail, const char *name, const Pickled *value)
{
    TensorView view = {.tensor.name = name, .key = trail->key, .is_usual = trail->is_on_usual_way && !trail->usual_key};
    Error problem;
    if (!read_view(&view, search->arena, value, &problem))
        view =
            (TensorView){{.name = name}, view.key, view.is_usual, .problem = text_copy(search->arena, problem.message)};
    LIST_PUSH(search->arena, *search->views, view);
}

static void gather(Search *search, const Trail *trail);

static void gather_item(Search *search, const Trail *trail, int64_t item)
{
    /* A module keeps its parts in these, which its state_dict does not name. */
    static const char *const unnamed[] = {"_modules", "_parameters", "_buffers", NULL};
    const Pickled *value = pickled_item(trail->value, item);
    const bool holds = value && (is_map(value) || value->kind == PICKLE_LIST);
    const char *name = holds || is_tensor(value) ? item_name(search->arena, trail->value, item) : NULL;
    if (name && !holds)
        add_view(search, trail, name, value);
    if (!name || !holds || strlen(trail->key) > STATE_DICT_MAX_NAME)
        return;
    const char *key = name_is_among(name, unnamed) ? trail->key : text_format(search->arena, "%s%s.", trail->key, name);
    gather(search,
           &(Trail){value, key, trail->depth + 1,
                    trail->usual_key && text_equal(name, trail->usual_key) ? usual_key(value, trail->depth + 1) : NULL,
                    trail->usual_key && text_equal(name, trail->usual_key), trail});
}

static void gather(Search *search, const Trail *trail)
{
    const Pickled *holder = trail->value;
    if (trail->depth > STATE_DICT_MAX_DEPTH || leads_back(trail))
        return;
    const int64_t step = holder->kind == PICKLE_LIST ? 1 : 2;
    for (int64_t item = step - 1;
         item < holder->items.count && search->views->count <= STATE_DICT_MAX_TENSORS && search->budget-- > 0;
         item += step)
        gather_item(search, trail, item);
    if (holder->kind == PICKLE_OBJECT && holder->state && is_map(holder->state))
        gather(search, &(Trail){holder->state, trail->key, trail->depth + 1, .outer = trail});
}

bool state_dict_find(TensorViews *out, Arena *arena, const Pickled *checkpoint, Error *error)
{
    *out = (TensorViews){0};
    Search search = {out, arena, PICKLE_MAX_OPCODES};
    if (checkpoint && (is_map(checkpoint) || checkpoint->kind == PICKLE_LIST))
        gather(&search, &(Trail){checkpoint, "", 0, usual_key(checkpoint, 0), true, NULL});
    if (out->count > STATE_DICT_MAX_TENSORS || search.budget < 0)
        return error_input(
            error, "it has more than %d tensors, or %d other values; save the state_dict alone, or as safetensors",
            STATE_DICT_MAX_TENSORS, PICKLE_MAX_OPCODES);
    return out->count > 0 || refuse_contents(arena, checkpoint, error);
}

static bool is_row_major(const TensorView *view)
{
    const Shape shape = view->tensor.shape;
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] > 1 && view->stride[axis] != shape_span(shape, axis + 1, shape.rank))
            return false;
    return true;
}

const void *view_elements(Arena *arena, const TensorView *view, const uint8_t *storage)
{
    const Shape shape = view->tensor.shape;
    const int64_t count = shape_count(shape), size = dtype_bytes(view->tensor.dtype);
    if (count > 0 && is_row_major(view))
        return storage + view->offset * size;
    uint8_t *elements = ARENA_NEW(arena, uint8_t, count * size);
    for (int64_t i = 0; i < count; i++) {
        int64_t from = view->offset;
        for (int64_t axis = shape.rank - 1, rest = i; axis >= 0; rest /= shape.dim[axis--])
            from += rest % shape.dim[axis] * view->stride[axis];
        memcpy(elements + i * size, storage + from * size, (size_t)size);
    }
    return elements;
}
