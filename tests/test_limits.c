/* Files that would cost far more than their size are refused cheaply. The cost is a child process's CPU time and peak
 * memory, which other work on the machine does not add to. */
#include "core/config/tree.h"
#include "core/io/state_dict.h"
#include "data/idx_file.h"
#include "tests/support/scratch.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
enum { COSTS_COUNT = false };
#else
enum { COSTS_COUNT = true };
#endif
enum { MOST_KIB = 200 * 1000 * 1000 / 1024 };

typedef bool Reader(Arena *arena, const char *path, Error *error);

static bool read_safetensors(Arena *arena, const char *path, Error *error)
{
    (void)arena;
    Safetensors file;
    return safetensors_open(&file, path, error);
}

static bool read_yaml(Arena *arena, const char *path, Error *error)
{
    const Tree *tree = NULL;
    return tree_load(&tree, arena, path, error);
}

static bool read_pickle(Arena *arena, const char *path, Error *error)
{
    Mapping file;
    const Pickled *top = NULL;
    TensorViews views;
    return file_map(&file, path, error) && pickle_read(&top, arena, file, error) &&
           state_dict_find(&views, arena, top, error);
}

static bool read_idx(Arena *arena, const char *path, Error *error)
{
    return idx_read(&(StoredTensor){.dtype = DTYPE_U8, .shape.rank = 1}, arena, path, error);
}

static void assert_cheaply_refused(Reader *read, const char *path, const char *complaint)
{
    const pid_t child = fork();
    if (child == 0) {
        Error error = {0};
        const bool refused =
            !read(&(Arena){0}, path, &error) && error.fault == FAULT_INPUT && strstr(error.message, complaint);
        if (!refused)
            note("\"%s\" is not in: %s\n", complaint, error.message);
        _exit(!refused);
    }
    int status = 0;
    struct rusage usage;
    assert_int_equal(wait4(child, &status, 0, &usage), child);
    assert_int_equal(status, 0);
    if (COSTS_COUNT) {
        assert_in_range((usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
                            usage.ru_stime.tv_usec,
                        0, 1000000);
        assert_in_range(usage.ru_maxrss, 0, MOST_KIB);
    }
}

/* A file of `head`, `count` of `piece`, and `tail`. */
static const char *repeated(Scratch *scratch, const char *head, const char *piece, int count, const char *tail)
{
    const char *path = scratch_path(scratch, "file");
    FILE *file = fopen(path, "w");
    fputs(head, file);
    for (int i = 0; i < count; i++)
        fputs(piece, file);
    fputs(tail, file);
    assert_int_equal(fclose(file), 0);
    return path;
}

/* Makes the file `length` bytes of header, whose first eight bytes were left for that number. */
static const char *as_header(const char *path, int64_t length)
{
    FILE *file = fopen(path, "r+");
    fwrite(&length, sizeof length, 1, file);
    assert_int_equal(fclose(file), 0);
    assert_int_equal(truncate(path, length + 8), 0);
    return path;
}

static void safetensors_headers_are_bounded(void **state)
{
    const char *start = "12345678{\"a\":[";
    assert_cheaply_refused(read_safetensors, as_header(repeated(*state, start, "", 0, ""), 100000001),
                           "not a safetensors");
    assert_cheaply_refused(read_safetensors, as_header(repeated(*state, start, "{},", 600000, ""), 100000000),
                           "1000000 values");
    assert_cheaply_refused(read_safetensors, as_header(repeated(*state, start, "[", 100000, ""), 100000), "depth");
}

static void pickles_are_bounded(void **state)
{
    /* Values, tuples within tuples, marks, globals, and entries of the memo. */
    static const char *const pieces[] = {"N", "\x85", "(", "c\n\n", "\x94", NULL};
    for (const char *const *piece = pieces; *piece; piece++)
        assert_cheaply_refused(read_pickle, repeated(*state, "\x80\x02N", *piece, PICKLE_MAX_OPCODES, "."),
                               "1000000 opcodes");
    assert_cheaply_refused(read_pickle, repeated(*state, "\x80\x02Nr\xff\xff\xff\x7f.", "", 0, ""),
                           "damaged at byte 3");
    assert_cheaply_refused(read_pickle, repeated(*state, "\x80\x02\x8e", "\xff", 8, "."), "truncated");
    /* d = {}; d["model"] = d */
    assert_cheaply_refused(read_pickle, repeated(*state, "\x80\x02}q\x01U\x05modelh\x01s.", "", 0, ""), "no tensors");
}

static void configs_are_bounded(void **state)
{
    Scratch *scratch = *state;
    assert_cheaply_refused(read_yaml, repeated(scratch, "a: ", "x", 1 << 20, ""), "larger than 1");
    assert_cheaply_refused(read_yaml, repeated(scratch, "a: ", "[", 1000000, ""), "32 deep");
    const char *long_text = text_format(&scratch->arena, "a: &a x%0500000d\nb: [", 0);
    assert_cheaply_refused(read_yaml, repeated(scratch, long_text, "*a,", 1000, "]"), "5000 values");
    const char *doubling = "a: &a [x, x]\nb:\n";
    assert_cheaply_refused(read_yaml, repeated(scratch, doubling, "- &a [*a, *a]\n", 100, ""), "5000 values");

    FILE *file = fopen(scratch_path(scratch, "keys"), "w");
    for (int i = 0; i < 6000; i++)
        fprintf(file, "k%0150d: 1\n", i);
    assert_int_equal(fclose(file), 0);
    assert_cheaply_refused(read_yaml, scratch_path(scratch, "keys"), "5000 values");
}

static void an_idx_header_cannot_ask_for_more_than_its_file_holds(void **state)
{
    static const uint8_t a_gibibyte[] = {0, 0, 8, 1, 64, 0, 0, 0, 7};
    assert_cheaply_refused(read_idx, scratch_bytes(*state, "labels", a_gibibyte, sizeof a_gibibyte), "truncated");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(safetensors_headers_are_bounded),
        SCRATCH_TEST(pickles_are_bounded),
        SCRATCH_TEST(configs_are_bounded),
        SCRATCH_TEST(an_idx_header_cannot_ask_for_more_than_its_file_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
