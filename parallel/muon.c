/* The part of Muon that needs whole matrices, where shards and tensor parallelism cut through them. The matrices of a
 * pipeline stage are dealt out to all of its ranks, one each in a round and the costliest first, so that no rank
 * repeats another's work and a round's are alike. A round is an all-to-all that brings each matrix to its owner, the
 * Newton-Schulz iteration, and an all-to-all that takes the result back to every rank that updates a piece of it. */
#include "core/ops/functional.h"
#include "parallel/buckets.h"
#include "parallel/passes.h"

#include <stdlib.h>

typedef struct {
    int parameter;
    int64_t rows, columns;
    int parts; /* into which tensor parallelism has cut it */
} Matrix;

typedef LIST(Matrix) Matrices;

/* The buffers. They are cut from one temporary that suits the stage's largest matrices, so the stage's first rank,
 * which the planner measures, needs as much as any other. */
enum { WHOLE, X, PRODUCT, GRAM, SQUARE, BUFFERS };

typedef struct {
    Graph *graph;
    const State *state;
    int ranks, first, own; /* how many the stage has; the number of its first; and this one's among them */
    Value scratch;
    int64_t offsets[BUFFERS]; /* in bytes */
} Dealer;

static int64_t shorter_side(const Matrix *matrix)
{
    return int_min(matrix->rows, matrix->columns);
}

static const Bucket *bucket_holding(const Dealer *dealer, const Matrix *matrix)
{
    return &dealer->state->buckets.items[dealer->state->slots[matrix->parameter].bucket];
}

static Value buffer(const Dealer *dealer, int which, DType dtype, Shape shape)
{
    return graph_add_value(dealer->graph, (ValueInfo){.dtype = dtype,
                                                      .shape = shape,
                                                      .source = SOURCE_WITHIN,
                                                      .index = dealer->scratch.id,
                                                      .start = dealer->offsets[which] / dtype_bytes(dtype)});
}

static Value compute_into(Value to, Node node)
{
    node.out[0] = to;
    graph_add_node(to.graph, node);
    return to;
}

static void copy_into(Value to, Value from)
{
    graph_add_node(to.graph, (Node){.op = OP_ASSIGN, .in = {to, from}});
}

/* ---- On the owner ---- */

/* X = a X + (b S + c S S) X, where S = X X'. A tall X takes the mirror image, which keeps S small. S is symmetric, so
 * the three products of a linear layer do for all of it, and nothing is transposed. */
static void newton_schulz_step(const Dealer *dealer, const Matrix *matrix, Value x)
{
    static const double a = 3.4445, b = -4.7750, c = 2.0315;
    const Shape small = SHAPE(shorter_side(matrix), shorter_side(matrix));
    const Value gram = buffer(dealer, GRAM, value_dtype(x), small), square = buffer(dealer, SQUARE, DTYPE_F32, small);
    const Value product = buffer(dealer, PRODUCT, value_dtype(x), value_shape(x));
    const bool tall = matrix->rows > matrix->columns;
    if (tall)
        copy_into(gram, compute_into(square, (Node){.op = OP_LINEAR_WEIGHT_GRADIENT, .in = {x, x}}));
    else
        compute_into(gram, (Node){.op = OP_LINEAR, .in = {x, x}});
    compute_into(square, (Node){.op = OP_LINEAR, .in = {gram, gram}});
    compute_into(gram, (Node){.op = OP_ADD, .attributes.add = {b, c}, .in = {gram, square}});
    compute_into(product, tall ? (Node){.op = OP_LINEAR, .in = {x, gram}}
                               : (Node){.op = OP_LINEAR_INPUT_GRADIENT, .in = {gram, x}});
    compute_into(x, (Node){.op = OP_ADD, .attributes.add = {a, 1}, .in = {x, product}});
}

/* In WHOLE, where the tensor-parallel parts lie one after another. Sections then have their rows or columns in another
 * order than in the weight, which does not matter: the result has them in that order too. */
static void orthogonalise(const Dealer *dealer, const Matrix *matrix)
{
    enum { STEPS = 5 };
    Graph *graph = dealer->graph;
    const Value whole = buffer(dealer, WHOLE, DTYPE_F32, SHAPE(matrix->rows * matrix->columns));
    const Value x = buffer(dealer, X, dealer->state->precision, SHAPE(matrix->rows, matrix->columns));
    const int parts = dealer->state->parameters->items[matrix->parameter].split == SPLIT_IN ? matrix->parts : 1;
    const Shape part = SHAPE(matrix->rows, matrix->columns / parts);

    const Value squares = graph_apply(graph, (Node){.op = OP_SQUARE_SUM, .in = {whole}}, DTYPE_F32, SHAPE(1));
    const Value inverse_norm = reshape(floored_power(squares, 1e-14, -0.5), (Shape){0});
    const Value zero = fill(graph, DTYPE_F32, (Shape){0}, 0);
    for (int i = 0; i < parts; i++) {
        const Value given = value_within(whole, i * shape_count(part), part);
        compute_into(section(x, i, parts), (Node){.op = OP_MIX, .in = {given, given, inverse_norm, zero}});
    }
    for (int step = 0; step < STEPS; step++)
        newton_schulz_step(dealer, matrix, x);
    /* An orthogonal matrix's elements have an RMS of 1 / sqrt(longer side), and AdamW's steps one of about 0.2. */
    const double scale = 0.2 * sqrt((double)int_max(matrix->rows, matrix->columns));
    for (int i = 0; i < parts; i++)
        compute_into(value_within(whole, i * shape_count(part), part),
                     (Node){.op = OP_CONVERT, .attributes.convert = {scale, 0}, .in = {section(x, i, parts)}});
}

/* ---- Between the ranks, which are numbered within the stage ---- */

static int index_along(const Dealer *dealer, Axis axis, int rank)
{
    Mesh mesh = dealer->state->mesh;
    mesh.rank = dealer->first + rank;
    return mesh_group(&mesh, axis).index;
}

/* The elements of its bucket that a rank updates of a matrix. None, if there is no matrix. */
static Range piece_of(const Dealer *dealer, const Matrix *matrix, int rank)
{
    if (!matrix)
        return (Range){0};
    Mesh mesh = dealer->state->mesh;
    mesh.rank = dealer->first + rank;
    const Slot slot = dealer->state->slots[matrix->parameter];
    const Range own = bucket_own(bucket_holding(dealer, matrix), &mesh);
    const int64_t begin = int_max(own.begin, slot.start);
    return (Range){begin, int_max(begin, int_min(own.end, slot.start + slot.count))};
}

/* Of the ranks that have the same piece, the one nearest to the owner supplies it. */
static bool supplies(const Dealer *dealer, const Matrix *matrix, int rank, int owner)
{
    if (range_length(piece_of(dealer, matrix, rank)) == 0)
        return false;
    const Axis copies = bucket_holding(dealer, matrix)->matrix ? AXIS_REPLICA : AXIS_DATA;
    return index_along(dealer, copies, rank) == index_along(dealer, copies, owner) &&
           (matrix->parts > 1 || index_along(dealer, AXIS_TENSOR, rank) == index_along(dealer, AXIS_TENSOR, owner));
}

/* Where the owner has a rank's piece. */
static Value piece_in_whole(const Dealer *dealer, const Matrix *matrix, int rank)
{
    const Slot slot = dealer->state->slots[matrix->parameter];
    const Range piece = piece_of(dealer, matrix, rank);
    const int part = index_along(dealer, AXIS_TENSOR, rank) % matrix->parts;
    return value_within(buffer(dealer, WHOLE, DTYPE_F32, SHAPE(matrix->rows * matrix->columns)),
                        part * slot.count + piece.begin - slot.start, SHAPE(range_length(piece)));
}

static Value own_piece(const Dealer *dealer, const Matrix *matrix)
{
    return bucket_value(dealer->graph, dealer->state, dealer->state->slots[matrix->parameter].bucket, ROLE_GRADIENT,
                        piece_of(dealer, matrix, dealer->own));
}

/* Where this rank's piece is sent from and received. An offloaded one passes through the device. */
static Value own_piece_on_device(const Dealer *dealer, const Matrix *matrix)
{
    const Value kept = own_piece(dealer, matrix);
    return bucket_holding(dealer, matrix)->offloaded ? buffer(dealer, PRODUCT, DTYPE_F32, value_shape(kept)) : kept;
}

static void copy_piece(const Dealer *dealer, const Matrix *matrix, Value to, Value from)
{
    if (bucket_holding(dealer, matrix)->offloaded)
        transfer(to, from);
    else
        copy_into(to, from);
}

/* An all-to-all is a series of these. In each, every rank sends to the one so many places on, and hears from the one as
 * many back. Most pairs have nothing for each other. */
static void exchange(const Dealer *dealer, Value sent, int to, Value received, int from)
{
    const Collective how = {mesh_group(&dealer->state->mesh, AXIS_ALL), dealer->first + to,
                            .from = {dealer->first + from}};
    if (value_exists(sent) || value_exists(received))
        graph_add_node(dealer->graph,
                       (Node){.op = OP_EXCHANGE, .attributes.collective = how, .in = {sent}, .out = {received}});
}

/* The matrix that a rank owns in a round. NULL where the last round has too few. */
static const Matrix *dealt_to(Matrices round, int rank)
{
    return rank < round.count ? &round.items[rank] : NULL;
}

static void gather(const Dealer *dealer, Matrices round)
{
    const int own = dealer->own;
    const Matrix *mine = dealt_to(round, own);
    if (supplies(dealer, mine, own, own))
        copy_piece(dealer, mine, piece_in_whole(dealer, mine, own), own_piece(dealer, mine));
    for (int distance = 1; distance < dealer->ranks; distance++) {
        const int to = (own + distance) % dealer->ranks, from = (own + dealer->ranks - distance) % dealer->ranks;
        const Matrix *theirs = dealt_to(round, to);
        const Value sent = supplies(dealer, theirs, own, to) ? own_piece_on_device(dealer, theirs) : (Value){0};
        if (value_exists(sent) && bucket_holding(dealer, theirs)->offloaded)
            transfer(sent, own_piece(dealer, theirs));
        exchange(dealer, sent, to, supplies(dealer, mine, from, own) ? piece_in_whole(dealer, mine, from) : (Value){0},
                 from);
    }
}

static bool updates(const Dealer *dealer, const Matrix *matrix, int rank)
{
    return range_length(piece_of(dealer, matrix, rank)) > 0;
}

static void scatter(const Dealer *dealer, Matrices round)
{
    const int own = dealer->own;
    const Matrix *mine = dealt_to(round, own);
    for (int distance = 1; distance < dealer->ranks; distance++) {
        const int to = (own + distance) % dealer->ranks, from = (own + dealer->ranks - distance) % dealer->ranks;
        const Matrix *theirs = dealt_to(round, from);
        const Value received = updates(dealer, theirs, own) ? own_piece_on_device(dealer, theirs) : (Value){0};
        exchange(dealer, updates(dealer, mine, to) ? piece_in_whole(dealer, mine, to) : (Value){0}, to, received, from);
        if (value_exists(received) && bucket_holding(dealer, theirs)->offloaded)
            transfer(own_piece(dealer, theirs), received);
    }
    if (updates(dealer, mine, own))
        copy_piece(dealer, mine, own_piece(dealer, mine), piece_in_whole(dealer, mine, own));
}

/* ---- Dealing ---- */

static double cost_of(const Matrix *matrix)
{
    const double side = (double)shorter_side(matrix);
    return side * (2 * (double)matrix->rows * (double)matrix->columns + side * side);
}

static int costlier_first(const void *first, const void *second)
{
    const Matrix *a = first, *b = second;
    return cost_of(a) == cost_of(b) ? a->parameter - b->parameter : cost_of(a) > cost_of(b) ? -1 : 1;
}

static Matrices list_matrices(Arena *arena, const State *state)
{
    Matrices matrices = {0};
    for (int i = 0; i < state->parameters->count; i++) {
        const Shape shape = state->parameters->items[i].shape;
        const Slot slot = state->slots[i];
        if (slot.bucket >= 0 && slot.optimizer == OPTIMIZER_MUON)
            LIST_PUSH(
                arena, matrices,
                (Matrix){i, shape.dim[0], shape_count(shape_tail(shape)), (int)(shape_count(shape) / slot.count)});
    }
    return matrices;
}

static void add_scratch(Dealer *dealer, Matrices matrices)
{
    const int64_t wide = dtype_bytes(DTYPE_F32), narrow = dtype_bytes(dealer->state->precision);
    int64_t bytes[BUFFERS] = {0}, total = 0;
    for (const Matrix *matrix = matrices.items; matrix < matrices.items + matrices.count; matrix++) {
        const int64_t all = matrix->rows * matrix->columns, small = shorter_side(matrix) * shorter_side(matrix);
        const int64_t needs[BUFFERS] = {[WHOLE] = all * wide,
                                        [X] = all * narrow,
                                        [PRODUCT] = all * (bucket_holding(dealer, matrix)->offloaded ? wide : narrow),
                                        [GRAM] = small * narrow,
                                        [SQUARE] = small * wide};
        for (int i = 0; i < BUFFERS; i++)
            bytes[i] = int_max(bytes[i], needs[i]);
    }
    for (int i = 0; i < BUFFERS; i++) {
        dealer->offsets[i] = total;
        total += round_up(bytes[i], BUFFER_ALIGNMENT);
    }
    dealer->scratch = graph_new_value(dealer->graph, DTYPE_U8, SHAPE(total));
}

void orthogonalise_gradients(Graph *graph, const State *state)
{
    const Matrices matrices = list_matrices(graph->arena, state);
    if (matrices.count == 0)
        return;
    qsort(matrices.items, (size_t)matrices.count, sizeof(Matrix), costlier_first);
    const int ranks = mesh_group(&state->mesh, AXIS_PIPELINE).stride, own = state->mesh.rank % ranks;
    Dealer dealer = {graph, state, ranks, state->mesh.rank - own, .own = own};
    add_scratch(&dealer, matrices);
    for (int64_t dealt = 0; dealt < matrices.count; dealt += ranks) {
        const Matrices round = {.items = matrices.items + dealt, .count = int_min(ranks, matrices.count - dealt)};
        gather(&dealer, round);
        if (dealt_to(round, own))
            orthogonalise(&dealer, dealt_to(round, own));
        scatter(&dealer, round);
    }
}
