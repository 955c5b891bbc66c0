/* Samples as one picture. */
#include "cmd/sample/sink.h"

#include "cmd/sample/labels.h"

#include <inttypes.h>
#include <math.h>

/* A larger picture is more than viewers open, and a longer row more than they show. */
enum { MOST_PIXELS = 1 << 27, LONGEST_PERIOD = 20 };

typedef struct {
    Sink sink;
    LIST(Picture) pictures;
} GridSink;

static bool grid_begin(Sink *sink, Error *error)
{
    return folder_create(path_parent(sink->arena, sink->request.path), error);
}

static bool grid_write(Sink *sink, const Batch *given, const void *samples, Error *error)
{
    (void)error;
    for (int64_t i = 0; i < given->count; i++)
        LIST_PUSH(sink->arena, ((GridSink *)sink)->pictures,
                  picture_from_row(sink->arena, &sink->request.subject, samples, i));
    return true;
}

/* Rows of whole cycles put each class in columns of its own. 0 leaves it to picture_grid. */
static int64_t columns_for(const SinkRequest *request)
{
    if (request->period < 2 || request->period > int_min(request->count, LONGEST_PERIOD))
        return 0;
    return request->period * int_max(1, llround(sqrt((double)request->count) / (double)request->period));
}

static bool grid_finish(Sink *sink, Error *error)
{
    const GridSink *grid = (GridSink *)sink;
    const Grid layout = {.columns = columns_for(&sink->request)};
    const Picture picture = picture_grid(sink->arena, grid->pictures.items, grid->pictures.count, layout);
    return sink_take_name(sink, error) &&
           sink_write_picture(sink, picture, sink->target, sink->request.first, sink->request.count, error);
}

/* The first release signed no PNG, so one of its is known by a grid's border, or as a lone sample by its size. So is a
 * JPEG, whose header other programs may share. A picture that is one of a set, in a folder of samples or among the
 * data, is of another kind whoever drew it. */
static bool is_earlier_grid(const char *path, const void *context)
{
    const SinkRequest *request = context;
    const Shape shape = request->subject.shape;
    Arena arena = {0};
    Mapping file;
    Picture picture;
    Error unreadable;
    bool is_grid = false;
    if (file_map(&file, path, &unreadable) && picture_decode(&picture, &arena, file, &unreadable)) {
        const bool is_signed = picture_is_signed(file), is_png = picture_png_shape(file).dim[0] > 0;
        const bool is_one_sample = picture.height == shape.dim[shape.rank - 2] && picture.width == shape_width(shape);
        const bool in_set = output_is_among_pictures(&request->rule, path) ||
                            output_is_among_pictures(&request->rule, request->path) ||
                            (picture_number(path_name(path)) >= 0 &&
                             path_is_file(path_join(&arena, path_parent(&arena, path), LABELS_FILE)));
        const bool is_lone = is_png ? is_signed || (is_one_sample && request->count == 1) : is_signed && is_one_sample;
        is_grid = (picture_has_border(picture, !is_png) && (is_png || is_signed)) || (!in_set && is_lone);
    }
    file_unmap(&file);
    arena_free(&arena);
    return is_grid;
}

bool grid_sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error)
{
    const Shape shape = request.subject.shape;
    const int64_t cell = (shape.dim[shape.rank - 2] + GRID_BORDER) * (shape_width(shape) + GRID_BORDER);
    const int64_t most = int_max(1, MOST_PIXELS / cell);
    if (request.count > most)
        return error_input(error, "a grid holds at most %" PRId64 " of these samples; for more, end --out in /", most);
    *out = &ARENA_NEW(arena, GridSink, 1)->sink;
    **out = (Sink){request, arena, grid_begin, grid_write, .finish = grid_finish};
    const OutputFile grid = {.kind = "a grid that ftrain drew", .is_same_kind = is_earlier_grid, .context = &request};
    return sink_check_target(*out, grid, error);
}
