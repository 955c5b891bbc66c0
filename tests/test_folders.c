/* Which folders become classes and which files rows, in folders and in archives, and what is said of the rest. */
#include "core/base/integer.h"
#include "tests/support/mpirun.h"
#include "tests/support/photos.h"
#include "tests/support/tiny.h"

#include <string.h>

#define PETS "cat/1.png cat/2.png dog/1.png"
#define PET_ROWS "1:cat 2:cat 3:dog "

static const char *rows_at(Scratch *scratch, const char *name)
{
    return rows_listed(scratch, open_data(photos_at(scratch, name)));
}

/* As `ftrain data` packs them, with up to two overrides. */
static const char *rows_with(Scratch *scratch, const char *first, const char *second)
{
    FTRAIN_OK(scratch, "data", "a.yaml", "--out", "seen.safetensors", first, second);
    return rows_listed(scratch, open_data(data_at("tensors", scratch_path(scratch, "seen.safetensors"))));
}

/* ---- Folders ---- */

static void folders_that_may_be_no_classes_are_pointed_out_and_stay_classes(void **state)
{
    static const char *const cases[][2] = {
        {"train/cat/1.png test/cat/1.png extra/cat/1.png", "look like splits of photos, not classes"},
        {"seg_train/1.png seg_test/1.png", "set data.path=photos/seg_train"},
        {"train2017/1.png val2017/1.png", "set data.path=photos/train2017"},
        {"testA/1.png trainA/1.png", "set data.path=photos/trainA"},
        {"lernen/cat/1.png lernen/dog/1.png probe/cat/2.png probe/dog/2.png", "the same folders in them (cat and dog)"},
        {"cat/train/1.png cat/dev/2.png dog/train/1.png", "data.exclude=\"'*/dev'\""},
        {"pets/v1/cat/1.png pets/v1/dog/1.png", "set data.path=photos/pets/v1"},
        {"00000/00000.png 01000/01000.png", "data.labels=none"},
        {"part_1/a.png part_2/b.png", "numbered shards"},
        {"0/0.png 0/1.png 1/2.png 1/3.png", "numbered shards"},
        {"a3/a3f1.png 0c/0c77.png", "numbered shards"},
        {"1.jpg 1_mask.png", "data.exclude=\"'*_mask*'\""},
        {"0_sat.jpg 0_mask.png", "such as 0_mask.png"},
        {"fox.jpg fox.seg.png", "such as fox.seg.png"},
        {"img_0.png mask_0.png", "such as mask_0.png"},
        {"images/a.jpg ground_truth/b.png", "data.exclude=\"'ground_truth'\""},
        {"train/cat/1.png train/dog/1.png unlabeled/1.png unlabeled/2.png unlabeled/3.png",
         "set data.path=photos/train,"},
        {"pets/cat/1.png pets/dog/1.png docs/1.png", "set data.path=photos/pets,"},
        {"cat/1.png dog/1.png set/cat/1.png set/dog/1.png", "set is taken for one class"},
        {"1.jpg mask-1.png", "data.exclude=\"'mask-*'\""},
        {"images/1.jpg Masks/1.png", "data.exclude=\"'Masks'\""},
        {"1.jpg 1.png", "differ from another only in their ending"},
        {"Cat/1.png cat/2.png", "'Cat' and 'cat' are two classes"},
        /* And those that are just what they seem. */
        {"mask/1.png no_mask/1.png", NULL},
        {"car/1.png plane/1.png train/1.png", NULL},
        {"0/7.png 0/2.png 1/3.png 1/9.png", NULL},
        {"n01440764/1.png n01443537/1.png", NULL},
        {"with_mask/1.png without_mask/1.png", NULL},
        {"birds/crow/1.png fish/cod/1.png", NULL},
    };
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        add_pictures(scratch, "photos", cases[i][0]);
        const Outcome outcome = FTRAIN_OK(scratch, "data", "a.yaml");
        assert_null(strstr(outcome.out, "skipped"));
        if (cases[i][1])
            assert_contains(outcome.err, cases[i][1]);
        else if (strstr(outcome.err, "warning"))
            fail_msg("%s: %s", cases[i][0], outcome.err);
        remove_path(scratch, "photos");
    }
}

static void the_settings_that_a_warning_names_act_on_it(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", "000/1.jpg 000/1_mask.png 001/2.jpg 001/masks/2.png");
    assert_string_equal(rows_with(scratch, "data.labels=none", "data.exclude='*_mask.*'"), "1 3 4 ");
    assert_string_equal(rows_with(scratch, "data.exclude=[masks, 000/1.jpg]", NULL), "2:000 3:001 ");
    assert_null(strstr(FTRAIN_OK(scratch, "data", "a.yaml", "data.labels=folders").err, "warning"));
    assert_failed(FTRAIN(scratch, "data", "a.yaml", "data.exclude=mask"), 0, "'mask' matches nothing");
}

static void litter_and_runs_are_left_out(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos",
                 PETS " $RECYCLE.BIN/S-1-5/$R1.png #recycle/1.png @Recycle/1.png cat/@__thumb/1.png FOUND.000/1.CHK "
                      "dog/1.png:Zone.Identifier dog/AlbumArtSmall.jpg");
    add_picture(scratch, "photos/System Volume Information/1.png", 9);
    FTRAIN_OK(scratch, "train", "a.yaml", "run.dir=photos/runs/a");
    add_picture(scratch, "photos/runs/a/previews/latest.png", 9);
    assert_string_equal(rows_at(scratch, "photos"), PET_ROWS);
    assert_failed(FTRAIN(scratch, "train", "a.yaml", "run.dir=photos/runs/a", "train.steps=3", "--resume"), 0,
                  "photos/runs/a/: it is a run of ftrain", "\nclasses cat and dog\n");
}

static void the_validation_folder_is_not_trained_on(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", PETS " held/dog/1.png");
    assert_string_equal(rows_with(scratch, "data.val_path=./photos/held/", NULL), PET_ROWS);
    assert_string_equal(rows_with(scratch, "data.val_path=photos/held", "--split=val"), "4:dog ");
}

static void a_class_that_is_lost_is_named(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", PETS " cat/3.png cat/4.png");
    SHELL_OK(scratch,
             "ln -s ../unmounted/horse photos/horse && mkdir photos/mule photos/yak && touch photos/yak/1.heic");
    assert_failed(FTRAIN(scratch, "train", "a.yaml"), 0, "lead nowhere, as to a disk that is not mounted",
                  "missing: horse", "empty folders, which are no classes: mule", "no usable picture of the class yak");
}

static void labels_that_are_not_read_and_samples_among_the_classes_are_pointed_out(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", PETS);
    scratch_text(scratch, "photos/cat/1.json", "{\"label\": 3}");
    assert_failed(FTRAIN(scratch, "data", "a.yaml", "data.path=photos/cat"), 0,
                  "no classes, since files such as 1.json");
    FTRAIN_OK(scratch, "data", "a.yaml", "--out", "seen/");
    SHELL_OK(scratch, "mv seen photos");
    assert_failed(FTRAIN(scratch, "data", "a.yaml"), 0, "the class seen of photos has a labels.csv");
}

static void many_skipped_files_take_a_few_lines_unless_all_are_asked_for(void **state)
{
    enum { EACH = 30 };
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", "1.png");
    for (int i = 0; i < EACH; i++)
        for (const char *const *ending = ARGUMENTS("ogg", "txt", "jpg"); *ending; ending++)
            scratch_text(scratch,
                         text_format(&scratch->arena, "photos/x%02d%s.%s", i, **ending == 't' ? "_notes" : "", *ending),
                         "");
    scratch_text(scratch, "photos/1.txt", "a caption, which is not skipped");
    const Outcome summed = FTRAIN_OK(scratch, "data", "a.yaml", "data.max_skipped=1");
    assert_contains(summed.out, "skipped photos/x00.ogg and 59 more: it is not a picture (30 .ogg and 30 .txt)\n");
    assert_contains(summed.out, "skipped photos/x00.jpg and 29 more: the file is empty\n");
    assert_contains(summed.err, "--all");
    assert_int_equal(occurrences(FTRAIN_OK(scratch, "data", "a.yaml", "data.max_skipped=1", "--all").out, "\n"),
                     occurrences(summed.out, "\n") + 3 * EACH - 2);
}

static void a_doubted_picture_is_named_at_every_start_until_its_scale_is_given(void **state)
{
    Scratch *scratch = *state;
    scratch_text(scratch, "a.yaml", PHOTOS_CONFIG);
    copy_in(scratch, "tests/fuzz/seeds/picture/grey_12_bits.png", "photos/1.png");
    for (int start = 0; start < 2; start++)
        assert_failed(FTRAIN(scratch, "data", "a.yaml"), 0, "photos/1.png: it uses 12 or fewer of its 16 bits");
    FTRAIN_OK(scratch, "data", "a.yaml", "data.size=[5, 18]", "data.white_level=4080", "--out", "seen/");
    assert_int_equal(picture_at(scratch, "seen/000000.png").pixels[18], 40);
}

static void the_kind_that_a_path_needs_is_named(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", PETS);
    tiny_data(scratch, "set.safetensors", "labels", 2, 2);
    for (const char *const *kind =
             ARGUMENTS("data.kind=celeba", "data.kind=idx", "data.kind=cifar", "data.kind=tensors");
         *kind; kind++)
        assert_failed(FTRAIN(scratch, "train", "a.yaml", *kind), 2, "photos looks like a set for data.kind=images");
    assert_failed(FTRAIN(scratch, "train", "a.yaml", "data.path=set.safetensors"), 2, "a set for data.kind=tensors");
}

/* ---- Archives ---- */

static void an_archive_gives_the_set_of_the_folder_that_it_was_made_from(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", PETS " \u00E9l\u00E9phant/no_ending cat/._1.png");
    SHELL_OK(scratch,
             "python3 -m zipfile -c outer.zip photos && python3 -m zipfile -c bare.ZIP photos/* && "
             "tar -cf dot.tar -C photos . && tar --format=pax -czf pax.tgz photos && "
             "tar -czf backwards.tar.gz $(find photos -type f | sort -r) && mkdir alone parts && cp outer.zip alone && "
             "tar -cf parts/1.tar photos/cat/2.png photos/dog && tar -cf parts/2.tar photos/cat/1.png photos/*phant");
    for (const char *const *name = ARGUMENTS("photos", "outer.zip", "outer.zip/photos", "bare.ZIP", "dot.tar",
                                             "pax.tgz", "backwards.tar.gz", "alone", "parts");
         *name; name++)
        assert_string_equal(rows_at(scratch, *name), PET_ROWS "4:\u00E9l\u00E9phant ");
    assert_string_equal(rows_at(scratch, "dot.tar/cat/"), "1 2 ");
    assert_string_equal(rows_at(scratch, "parts/1*"), "2:cat 3:dog ");

    SHELL_OK(scratch,
             "mkdir classes && tar -cf classes/cat.tar -C photos/cat . && tar -cf classes/dog.tar -C photos/dog . && "
             "tar -cf held.tar photos/dog");
    assert_string_equal(rows_at(scratch, "classes"), PET_ROWS);
    SHELL_OK(scratch, "mkdir digits inner && cp classes/cat.tar digits/0.tar && cp classes/dog.tar digits/1.tar && "
                      "tar -cf inner/cat.tar photos/cat && tar -cf inner/dog.tar photos/dog");
    assert_string_equal(rows_at(scratch, "digits"), "1:0 2:0 3:1 ");
    assert_string_equal(rows_at(scratch, "inner"), PET_ROWS);
    SHELL_OK(scratch, "mv digits/0.tar digits/000.tar && mv digits/1.tar digits/001.tar");
    assert_string_equal(rows_at(scratch, "digits"), "1 3 2 ");
    assert_string_equal(rows_with(scratch, "data.path=digits", "data.labels=folders"), "1:000 2:000 3:001 ");
    assert_string_equal(rows_with(scratch, "data.val_path=held.tar", "--split=val"), "3:dog ");
}

static void add_shards(Scratch *scratch)
{
    add_pictures(scratch, "loose", "a.png b.png c.png d.png");
    SHELL_OK(
        scratch,
        "mkdir photos && cd loose && echo 2 >a.cls && printf 0 >b.cls && printf '1\\r\\n' >c.cls && echo 2 >d.cls && "
        "tar -cf ../photos/train-000.tar b.cls b.png a.png a.cls && tar -czf ../photos/train-001.tar.gz c.* d.*");
}

static void webdataset_shards_give_their_pictures_and_labels(void **state)
{
    Scratch *scratch = *state;
    add_shards(scratch);
    assert_string_equal(rows_at(scratch, "photos"), "1:2 2:0 3:1 4:2 ");
    assert_string_equal(rows_at(scratch, "loose"), "1:2 2:0 3:1 4:2 ");
    assert_null(strstr(FTRAIN_OK(scratch, "train", "a.yaml").err, "warning"));

    Error error;
    SHELL_OK(scratch, "tar -cf photos/val-000.tar -C loose a.png");
    assert_refused(data_opens(photos_at(scratch, "photos"), &error), error, "several splits", "*train*");
    assert_string_equal(rows_at(scratch, "photos/train-*"), "1:2 2:0 3:1 4:2 ");
    assert_refused(data_opens(photos_at(scratch, "photos/train-{000..001}.tar"), &error), error,
                   "* in place of the braces");
    SHELL_OK(scratch, "mv photos/val-000.tar photos/train-002.tar && echo cat >loose/b.cls");
    assert_refused(data_opens(photos_at(scratch, "photos"), &error), error, "train-002.tar/a.png has no .cls file");
    assert_refused(data_opens(photos_at(scratch, "loose"), &error), error, "b.cls holds 'cat'");
    add_picture(scratch, "photos/cover.png", 9);
    assert_failed(FTRAIN(scratch, "data", "a.yaml"), 0, "the archives in it are not opened");
}

static void ranks_read_archives_as_one_does(void **state)
{
    Scratch *scratch = *state;
    add_shards(scratch);
    const Outcome outcome =
        command_wait(scratch, mpirun_start_any(scratch, ARGUMENTS("-n", "3", command_binary(scratch), "data", "a.yaml",
                                                                  "--out", "seen.safetensors")));
    assert_int_equal(outcome.status, 0);
    assert_string_equal(rows_listed(scratch, open_data(data_at("tensors", scratch_path(scratch, "seen.safetensors")))),
                        "1:2 2:0 3:1 4:2 ");
}

static void an_archive_that_is_not_whole_or_not_plain_is_named(void **state)
{
    static const char *const cases[][2] = {
        {"head -c 1600 whole.tar >set.tar", "set.tar: it is truncated"},
        {"gzip <whole.tar | head -c -30 >set.tar", "set.tar: it is"},
        {"echo '<html>' >set.tar", "web page"},
        {"tar -cf set.tar whole.tar", "an archive within another is not opened"},
        {"mkdir -p splits && cp -r photos splits/train && cp -r photos splits/test && tar -cf set.tar splits",
         "set.tar/splits/train,"},
    };
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", PETS);
    SHELL_OK(scratch, "tar -cf whole.tar photos/*/* && head -c 2048 whole.tar >short.tar");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        SHELL_OK(scratch, cases[i][0]);
        Error error;
        assert_refused(data_opens(photos_at(scratch, "set.tar"), &error), error, cases[i][1]);
    }
    assert_string_equal(rows_at(scratch, "set.tar/splits/train"), PET_ROWS);
    assert_failed(FTRAIN(scratch, "data", "a.yaml", "data.path=short.tar"), 0, "may be truncated");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(folders_that_may_be_no_classes_are_pointed_out_and_stay_classes),
        SCRATCH_TEST(the_settings_that_a_warning_names_act_on_it),
        SCRATCH_TEST(litter_and_runs_are_left_out),
        SCRATCH_TEST(the_validation_folder_is_not_trained_on),
        SCRATCH_TEST(a_class_that_is_lost_is_named),
        SCRATCH_TEST(labels_that_are_not_read_and_samples_among_the_classes_are_pointed_out),
        SCRATCH_TEST(many_skipped_files_take_a_few_lines_unless_all_are_asked_for),
        SCRATCH_TEST(a_doubted_picture_is_named_at_every_start_until_its_scale_is_given),
        SCRATCH_TEST(the_kind_that_a_path_needs_is_named),
        SCRATCH_TEST(an_archive_gives_the_set_of_the_folder_that_it_was_made_from),
        SCRATCH_TEST(webdataset_shards_give_their_pictures_and_labels),
        SCRATCH_TEST(ranks_read_archives_as_one_does),
        SCRATCH_TEST(an_archive_that_is_not_whole_or_not_plain_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
