/* The start-up banner. */
#include "cmd/train/trainer.h"

#include "cmd/plan/words.h"
#include "cmd/train/stop.h"
#include "core/base/names.h"
#include "core/world/launcher.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_SHOWN_NAMES = 9 };

static void print_run(const Trainer *trainer)
{
    const Start *start = &trainer->start;
    const bool is_renamed =
        start->folder && !text_equal(path_name(start->folder), step_name(start->checkpoint.step).text);
    note("run     %s", trainer->folder.name);
    if (start->borrowed)
        note(", starting at step %" PRId64 " of %s", start->checkpoint.step, start->folder);
    else if (start->folder)
        note(", resuming from step %" PRId64 "%s%s", start->checkpoint.step, is_renamed ? ", in " : "",
             is_renamed ? path_name(start->folder) : "");
    else if (trainer->settings.train.init)
        note(", starting with the weights of %s", trainer->settings.train.init);
    note("\n");
}

static void print_model(const Trainer *trainer)
{
    const Parameters *parameters = &trainer->model.parameters;
    const int64_t own = model_own_size(&trainer->model);
    int64_t frozen = own;
    for (int64_t i = 0; i < parameters->count; i++)
        frozen -= trainer->training.rules[i].frozen ? 0 : shape_count(parameters->items[i].shape);
    note("model   %s, %" PRId64 " parameters", trainer->model.kind->name, own);
    if (frozen)
        note(", %" PRId64 " of them frozen", frozen);
    note("\n");
}

static void print_data(const Trainer *trainer)
{
    const Schema *inputs = &trainer->model.inputs;
    note("data    %s, %" PRId64 " rows:", trainer->model.data.source, trainer->now.rows);
    for (int i = 0; i < inputs->column_count; i++) {
        const Column *column = &inputs->columns[i];
        note("%s %s", i ? "," : "", column->name);
        if (text_equal(column->name, "labels"))
            note(" of %" PRId64 " classes", trainer->model.traits.classes);
        else if (column->shape.rank)
            note(" %s", shape_text(column->shape).text);
    }
    if (trainer->training.shapes.count > 1)
        note(", in the first of %" PRId64 " shapes", trainer->training.shapes.count);
    if (trainer->validation.dataset)
        note("; %" PRId64 " more to validate on", trainer->validation.evaluation.count);
    note("\n");
    const Schema *data = &trainer->model.data;
    if (schema_find(inputs, "labels") && data->class_names)
        note("classes %s\n", names_brief(trainer->arena, data->class_names, data->classes, MOST_SHOWN_NAMES));
    if (schema_find(inputs, "cond") && data->attribute_names)
        note("attrs   %s\n", names_brief(trainer->arena, data->attribute_names,
                                         shape_count(schema_find(inputs, "cond")->shape), MOST_SHOWN_NAMES));
}

void trainer_print_banner(const Trainer *trainer)
{
    const Checkpoint *now = &trainer->now;
    const Choices *choices = &now->choices;
    const int64_t batch = trainer->training.batch;
    print_run(trainer);
    print_model(trainer);
    print_data(trainer);
    note("device  %s (%s), %s, %" PRId64 " thread%s\n", choices->device, trainer->engine.backend->description.text,
         choices->precision, choices->threads, choices->threads == 1 ? "" : "s");
    if (choices->ranks > 1 || trainer->engine.plan->parallel.offload)
        note("layout  %s\n", layout_text(&trainer->engine.plan->parallel, (int)choices->ranks).text);
    const double epochs =
        (double)(now->samples_seen + (trainer->last_step - now->step) * batch) / (double)trainer->epoch_samples;
    note("steps   %" PRId64 " with batch %" PRId64 ", %.*g epochs\n", trainer->last_step, batch, epochs < 1000 ? 4 : 19,
         epochs < 1000 ? epochs : round(epochs));
    note("memory  %s, with micro-batch %" PRId64 " and recompute %s\n",
         text_bytes(trainer->engine.plan->memory.total).text, choices->micro_batch,
         recompute_text(trainer->arena, choices->recompute));
    const Tally tally = plan_tally(trainer->engine.plan);
    note("        %s\n", memory_text(trainer->arena, &tally.memory));
    note("work    %s\n", work_text(trainer->arena, &tally));
    const char *launcher = launcher_find().name;
    if (launcher)
        note("to end  `touch %s`, which saves first; after Ctrl-C or a closed terminal, %s may kill the job before it "
             "has saved\n",
             path_join(trainer->arena, trainer->folder.name, STOP_FILE), launcher);
}
