/* The ways to watch a run: the report, the metrics of the machine, TensorBoard, W&B and traces. */
#include "cmd/common/page/curve.h"
#include "tests/support/mpirun.h"
#include "tests/support/tiny.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define TRAIN(scratch, ...) FTRAIN_OK(scratch, "train", "tiny.yaml", __VA_ARGS__)
#define PREVIEWS "preview={every: 2, count: 2, samplers: [{steps: 1}]}"

static json_t *parse(const char *text)
{
    json_t *json = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL);
    assert_non_null(json);
    return json;
}

static double number(const json_t *object, const char *key)
{
    assert_true(json_is_number(json_object_get(object, key)));
    return json_number_value(json_object_get(object, key));
}

static const char *string(const json_t *object, const char *key)
{
    assert_true(json_is_string(json_object_get(object, key)));
    return json_string_value(json_object_get(object, key));
}

/* Six steps, of which the last three are then lost as if to a crash, and a resume to step 8. */
static void train_across_a_crash(Scratch *scratch, const char *first, const char *second)
{
    tiny_setup(scratch, NULL);
    edit_text(scratch, "tiny.yaml", "path: data.safetensors", "path: data.safetensors, val_path: data.safetensors");
    TRAIN(scratch, PREVIEWS, "checkpoint.every=3", "validate.every=3", first);
    remove_path(scratch, "run/checkpoints/step_000006");
    TRAIN(scratch, PREVIEWS, "checkpoint.every=3", "validate.every=3", "train.steps=8", "--resume", second);
}

/* ---- The report ---- */

static json_t *read_report(Scratch *scratch, const char *name)
{
    static const char opening[] = "type=\"application/json\">";
    return parse(strstr(text_of(scratch, name), opening) + strlen(opening));
}

static const json_t *points_of(const json_t *report, const char *key)
{
    return json_object_get(json_object_get(json_object_get(report, "curves"), key), "points");
}

static void the_report_has_each_step_once_after_a_resume(void **state)
{
    Scratch *scratch = *state;
    train_across_a_crash(scratch, "log={}", "log={}");
    json_t *report = read_report(scratch, "run/report.html");
    assert_string_equal(string(report, "state"), "finished");
    for (const char *const *key = ARGUMENTS("loss", "val_loss", "lr", "grad_norm", "samples_per_s"); *key; key++) {
        const Series logged = read_metric(scratch, "run", *key);
        assert_int_equal(json_array_size(points_of(report, *key)), text_equal(*key, "val_loss") ? 3 : 8);
        for (int64_t i = 0; i < logged.count; i++)
            assert_float_equal(json_number_value(json_array_get(json_array_get(points_of(report, *key), i), 2)),
                               logged.items[i], 1e-5 * logged.items[i]);
    }
    const json_t *previews = json_object_get(report, "previews");
    assert_int_equal(json_array_size(previews), 4);
    assert_int_equal(number(json_array_get(previews, 0), "step"), 2);
    const pid_t encoder = process_start(scratch, ARGUMENTS("base64"), ARGUMENTS("-w0", "run/previews/step_000008.png"));
    assert_string_equal(string(json_array_get(previews, 3), "png"), command_wait(scratch, encoder).out);
    json_decref(report);
}

static void names_stay_text_in_the_report(void **state)
{
    tiny_setup(*state, NULL);
    TRAIN(*state, "run.dir='a</script><b>\"\\'");
    json_t *report = read_report(*state, "a</script><b>\"\\/report.html");
    assert_string_equal(string(report, "name"), "a</script><b>\"\\");
    assert_null(strstr(text_of(*state, "a</script><b>\"\\/report.html"), "<b>"));
    json_decref(report);
}

static void the_report_thins_its_previews_evenly(void **state)
{
    tiny_setup(*state, NULL);
    TRAIN(*state, PREVIEWS, "preview.every=1", "train.steps=70");
    json_t *report = read_report(*state, "run/report.html");
    const json_t *previews = json_object_get(report, "previews");
    assert_int_equal(json_array_size(previews), 19);
    for (int i = 0; i < 19; i++)
        assert_int_equal(number(json_array_get(previews, i), "step"), i < 18 ? 1 + 4 * i : 70);
    json_decref(report);
}

static void a_long_curve_keeps_its_mean_and_its_spike(void **state)
{
    Curve *curve = ARENA_NEW(&((Scratch *)*state)->arena, Curve, 1);
    for (int step = 1; step <= 1000000; step++)
        curve_add(curve, step, step == 777777 ? 1e9 : step == 5 ? NAN : 2);
    assert_in_range(curve->count, CURVE_POINTS / 2, CURVE_POINTS);
    double sum = 0;
    int64_t last = 0;
    for (const CurvePoint *point = curve->points; point < curve->points + curve->count; last = point++->last) {
        assert_int_equal(point->first, last + 1);
        assert_true(point->low == 2 && point->high == (point->first <= 777777 && 777777 <= point->last ? 1e9 : 2));
        sum += point->sum;
    }
    assert_true(last == 1000000 && sum == 1e9 + 2 * 999998);
}

static void an_output_that_cannot_be_written_does_not_stop_training(void **state)
{
    tiny_setup(*state, NULL);
    TRAIN(*state, "train.steps=2");
    scratch_text(*state, "run/tensorboard", "in the way");
    scratch_text(*state, "run/report.html.ftrain-partial/file", "in the way");
    assert_failed(TRAIN(*state, "--resume", "log.tensorboard=true"), 0, "without log.tensorboard", "report.html");
    assert_int_equal(read_metric(*state, "run", "loss").count, 6);
}

/* ---- TensorBoard ---- */

typedef struct {
    const uint8_t *at, *end;
} Bytes;

static uint64_t take_varint(Bytes *bytes)
{
    uint64_t value = 0;
    for (int shift = 0; bytes->at != bytes->end; shift += 7) {
        value |= (uint64_t)(*bytes->at & 127) << shift;
        if (*bytes->at++ < 128)
            break;
    }
    return value;
}

/* The next field of that number in a protocol buffer, or NULLs. */
static Bytes take_field(Bytes *message, uint64_t field)
{
    while (message->at != message->end) {
        const uint64_t key = take_varint(message), wire = key & 7;
        const uint64_t size = wire == 2 ? take_varint(message) : wire == 1 ? 8 : wire == 5 ? 4 : 0;
        const uint8_t *begin = message->at;
        if (wire == 0)
            take_varint(message);
        message->at += size;
        if (key >> 3 == field)
            return (Bytes){begin, message->at};
    }
    return (Bytes){0};
}

static Bytes field_of(Bytes message, uint64_t field)
{
    return take_field(&message, field);
}

static Bytes take_checked(Bytes *file, uint64_t size)
{
    assert_true(size + 4 <= (uint64_t)(file->end - file->at));
    uint32_t crc = UINT32_MAX, stored = 0;
    for (uint64_t bit = 0; bit < 8 * size; bit++)
        crc = crc >> 1 ^ ((crc ^ file->at[bit / 8] >> bit % 8) & 1) * 0x82F63B78;
    memcpy(&stored, file->at + size, 4);
    stored -= 0xA282EAD8;
    assert_int_equal(stored << 15 | stored >> 17, ~crc);
    file->at += size + 4;
    return (Bytes){file->at - size - 4, file->at - 4};
}

typedef struct {
    int64_t step;
    Bytes value;
} Tagged;

typedef LIST(Tagged) TaggedList;

static TaggedList read_tag(Scratch *scratch, const char *tag)
{
    TaggedList found = {0};
    NameList names;
    Error error;
    const char *folder = scratch_path(scratch, "run/tensorboard");
    assert_ok(folder_list(&names, &scratch->arena, folder, &error), error);
    for (int64_t i = 0, size = 0; i < names.count; i++) {
        const uint8_t *bytes =
            (uint8_t *)scratch_read(scratch, path_join(&scratch->arena, folder, names.items[i]), &size);
        for (Bytes file = {bytes, bytes + size}; file.at < file.end;) {
            uint64_t length = 0;
            memcpy(&length, take_checked(&file, 8).at, 8);
            const Bytes event = take_checked(&file, length);
            for (Bytes summary = field_of(event, 5), value; (value = take_field(&summary, 1)).at;) {
                Bytes name = field_of(value, 1), step = field_of(event, 2);
                if (text_equal(tag, text_format(&scratch->arena, "%.*s", (int)(name.end - name.at), name.at)))
                    LIST_PUSH(&scratch->arena, found, (Tagged){(int64_t)take_varint(&step), value});
            }
        }
    }
    return found;
}

static void check_tensorboard(Scratch *scratch)
{
    const TaggedList losses = read_tag(scratch, "loss"), previews = read_tag(scratch, "preview");
    assert_int_equal(losses.count, 8);
    for (int i = 0; i < losses.count; i++) {
        assert_int_equal(losses.items[i].step, i + 1);
        assert_memory_equal(field_of(losses.items[i].value, 2).at,
                            &(float){(float)read_metric(scratch, "run", "loss").items[i]}, sizeof(float));
    }
    assert_int_equal(read_tag(scratch, "val_loss").count, 3);
    assert_int_equal(previews.count, 4);
    for (int i = 0; i < previews.count; i++) {
        const char *name = text_format(&scratch->arena, "run/previews/step_%06d.png", 2 * i + 2);
        int64_t size = 0;
        const char *png = scratch_read(scratch, scratch_path(scratch, name), &size);
        assert_int_equal(previews.items[i].step, 2 * i + 2);
        assert_memory_equal(field_of(field_of(previews.items[i].value, 4), 4).at, png, size);
    }
}

static void tensorboard_has_each_step_once_after_a_resume(void **state)
{
    train_across_a_crash(*state, "log.tensorboard=true", "log.tensorboard=true");
    check_tensorboard(*state);
}

static void tensorboard_catches_up_when_it_is_switched_on(void **state)
{
    train_across_a_crash(*state, "log={}", "log.tensorboard=true");
    check_tensorboard(*state);
}

static void tensorboard_mends_a_file_that_a_crash_cut_short(void **state)
{
    Scratch *scratch = *state;
    train_across_a_crash(scratch, "log={}", "log.tensorboard=true");
    cut_in_half(scratch, path_join(&scratch->arena, "run/tensorboard", listing(scratch, "run/tensorboard")));
    TRAIN(scratch, "--resume", "train.steps=9", "log.tensorboard=true");
    assert_int_equal(read_tag(scratch, "loss").count, 9);
}

/* ---- Weights & Biases ---- */

static void use_stand_in(Scratch *scratch)
{
    setenv("PYTHONPATH", repository_path(scratch, "tests/wandb"), 1);
    setenv("PYTHONDONTWRITEBYTECODE", "1", 1);
    setenv("WANDB_MODE", "offline", 1);
}

/* The stand-in's calls that have a key. */
static json_t *calls_with(Scratch *scratch, const char *key)
{
    json_t *calls = json_array();
    for (const char *line = text_of(scratch, "run/calls.jsonl"); *line; line = strchr(line, '\n') + 1) {
        json_t *call = parse(line);
        if (json_object_get(call, key))
            json_array_append(calls, call);
        json_decref(call);
    }
    return calls;
}

static void a_resume_continues_the_wandb_run(void **state)
{
    Scratch *scratch = *state;
    use_stand_in(scratch);
    train_across_a_crash(scratch, "log.wandb={project: slow, name: '7', tags: [a, b]}", "log.wandb.project=slow");
    json_t *starts = calls_with(scratch, "id"), *steps = calls_with(scratch, "step");
    assert_string_equal(string(json_array_get(starts, 0), "id"), string(json_array_get(starts, 1), "id"));
    assert_string_equal(string(json_array_get(starts, 1), "resume"), "allow");
    assert_int_equal(json_array_size(steps), 8);
    for (int step = 1; step <= 8; step++) {
        const json_t *row = json_array_get(steps, step - 1);
        assert_true(number(row, "step") == step);
        assert_true(step > 3 || number(row, "loss") == read_metric(scratch, "run", "loss").items[step - 1]);
        assert_int_equal(json_object_get(row, "preview") != NULL, step % 2 == 0);
        assert_int_equal(json_object_get(row, "val_loss") != NULL, step % 3 == 0 || step == 8);
    }
    for (const char *const *part = ARGUMENTS("\"name\": \"7\"", "\"tags\": [\"a\", \"b\"]", "\"betas\": [0.9, 0.999]",
                                             "\"kind\": \"flow_dit\"", "{\"finished\": true}");
         *part; part++)
        assert_contains(text_of(scratch, "run/calls.jsonl"), *part);
    json_decref(starts);
    json_decref(steps);
}

static void metrics_are_sent_without_pillow_and_a_copy_is_a_run_of_its_own(void **state)
{
    Scratch *scratch = *state;
    use_stand_in(scratch);
    tiny_setup(scratch, NULL);
    SHELL_OK(scratch, "export NO_PILLOW=1; $ftrain train tiny.yaml log.wandb.project=a preview.every=2;"
                      "cp -a run copy; cp run/wandb/progress before; mv run moved;"
                      "$ftrain train moved/config.yaml --resume train.steps=7; cp -a moved run;"
                      "$ftrain train run/config.yaml --resume train.steps=8");
    assert_contains(text_of(scratch, "copy/wandb/progress"), " 6 ");
    assert_contains(text_of(scratch, "copy/wandb/send.log"), "wandb[media]");
    assert_memory_equal(text_of(scratch, "moved/wandb/progress"), text_of(scratch, "before"), 16);
    assert_memory_not_equal(text_of(scratch, "run/wandb/progress"), text_of(scratch, "before"), 16);
}

static void training_goes_on_without_wandb(void **state)
{
    static const char *const cases[][2] = {{"log.wandb={project: a, python: ./none}", "cannot run ./none"},
                                           {"log.wandb={project: a, python: ./bare}", "has no wandb package"},
                                           {"log.wandb={project: broken}", "the server is down"}};
    use_stand_in(*state);
    tiny_setup(*state, NULL);
    chmod(scratch_text(*state, "bare", "#!/bin/sh\nexec python3 -I -S \"$@\"\n"), 0700);
    for (int i = 0; i < 3; i++) {
        assert_failed(TRAIN(*state, cases[i][0]), 0, "log.wandb", cases[i][1]);
        assert_int_equal(read_metric(*state, "run", "loss").count, 6);
        remove_path(*state, "run");
    }
    assert_failed(FTRAIN(*state, "train", "tiny.yaml", "log.wandb.name=a"), 2, "log.wandb.project is missing");
}

/* ---- Traces, and the metrics of the machine ---- */

/* Adds up the FLOPs of a rank's trace, whose ops must not overlap. */
static double traced_flops(Scratch *scratch, int rank)
{
    json_t *trace = parse(text_of(scratch, text_format(&scratch->arena, "run/traces/rank_%d.json", rank)));
    const json_t *events = json_object_get(trace, "traceEvents");
    double flops = 0, sent = 0, ended = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i), *arguments = json_object_get(event, "args");
        assert_int_equal(number(event, "pid"), rank);
        if (!text_equal(string(event, "ph"), "X"))
            continue;
        assert_true(number(event, "ts") >= ended - 0.01);
        ended = number(event, "ts") + number(event, "dur");
        flops += number(arguments, "flops");
        const json_t *track = json_object_get(json_array_get(events, 1 + (size_t)number(event, "tid")), "args");
        sent += text_equal(string(track, "name"), "network") ? number(arguments, "bytes_sent") : 0;
        if (text_equal(string(event, "name"), "linear"))
            assert_contains(string(arguments, "in"), "[");
    }
    assert_true(sent > 0);
    json_decref(trace);
    return flops;
}

static void traces_and_metrics_have_the_flops_of_the_plan(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    edit_text(scratch, "tiny.yaml", "layers: 1", "layers: 2");
    json_t *plan = parse(FTRAIN_OK(scratch, "plan", "tiny.yaml", "--json", "--ranks", "2", "parallel.pp=2").out);
    const double flops = number(plan, "flops_per_step");
    json_decref(plan);
    assert_said_once(MPIRUN(scratch, 2, "train", "tiny.yaml", "parallel.pp=2", "log.trace_steps=3"), 0, "of 3 steps",
                     "GFLOP/s");
    assert_true(traced_flops(scratch, 0) + traced_flops(scratch, 1) == 3 * flops);
    for (int i = 0; i < 6; i++) {
        const double milliseconds = read_metric(scratch, "run", "step_ms").items[i];
        const double waited = read_metric(scratch, "run", "collective_wait_ms").items[i];
        assert_float_equal(read_metric(scratch, "run", "flops_per_s").items[i] /
                               read_metric(scratch, "run", "samples_per_s").items[i],
                           flops / 4, 1e-3 * flops / 4);
        assert_true(waited > 0 && waited + read_metric(scratch, "run", "data_wait_ms").items[i] < 1.001 * milliseconds);
        assert_true(read_metric(scratch, "run", "device_bytes").items[i] > 0);
        assert_true(read_metric(scratch, "run", "rss_bytes").items[i] > 1 << 20);
    }
}

static void tracing_changes_no_weight(void **state)
{
    tiny_setup(*state, NULL);
    TRAIN(*state, "run.dir=plain", "parallel.offload=true");
    assert_failed(TRAIN(*state, "log.trace_steps=100", "parallel.offload=true"), 0, "of 6 steps");
    assert_true(
        same_bytes(*state, "run/checkpoints/latest/model.safetensors", "plain/checkpoints/latest/model.safetensors"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_report_has_each_step_once_after_a_resume),
        SCRATCH_TEST(names_stay_text_in_the_report),
        SCRATCH_TEST(the_report_thins_its_previews_evenly),
        SCRATCH_TEST(a_long_curve_keeps_its_mean_and_its_spike),
        SCRATCH_TEST(an_output_that_cannot_be_written_does_not_stop_training),
        SCRATCH_TEST(tensorboard_has_each_step_once_after_a_resume),
        SCRATCH_TEST(tensorboard_catches_up_when_it_is_switched_on),
        SCRATCH_TEST(tensorboard_mends_a_file_that_a_crash_cut_short),
        SCRATCH_TEST(a_resume_continues_the_wandb_run),
        SCRATCH_TEST(metrics_are_sent_without_pillow_and_a_copy_is_a_run_of_its_own),
        SCRATCH_TEST(training_goes_on_without_wandb),
        SCRATCH_TEST(traces_and_metrics_have_the_flops_of_the_plan),
        SCRATCH_TEST(tracing_changes_no_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
