/* The example of docs/extending.md: a model of one file and one row gets every layout, and learns. */
#include "core/base/integer.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"
#include "tests/support/tiny.h"

#include <string.h>

#define CONFIG                                                                                                         \
    "run: {threads: 1, device: cpu, precision: fp32}\n"                                                                \
    "model: {kind: mini_dit, dim: 16, layers: 3, heads: 2, patch: 2}\n"                                                \
    "data: {kind: tensors, path: data.safetensors}\n"                                                                  \
    "optim: {lr: 0.01, eps: 1.0e-3, clip: 1}\n"                                                                        \
    "train: {batch: 8, steps: 4}\n"                                                                                    \
    "preview: {every: 4, count: 3, samplers: [{cfg: 2, steps: 2}]}\n"

static void set_up(Scratch *scratch)
{
    tiny_data(scratch, "data.safetensors", "labels", TINY_ROWS, TINY_SIDE);
    scratch_text(scratch, "mini.yaml", CONFIG);
}

static void it_gives_the_run_of_one_rank_under_tp_pp_and_fsdp(void **state)
{
    static const struct {
        int ranks;
        const char *keys;
    } launches[] = {{1, ""},      {2, "tp: 2"},      {2, "tp: 2, sequence: true"},
                    {2, "pp: 2"}, {2, "data: fsdp"}, {8, "tp: 2, pp: 2, data: fsdp"}};
    Scratch *scratch = *state;
    set_up(scratch);
    Script script = {0};
    for (int i = 0; i < COUNT_OF(launches); i++)
        script_add(scratch, &script, launches[i].ranks, "train|mini.yaml|parallel={%s}|run.dir=%d", launches[i].keys,
                   i);
    script_run(scratch, &script);
    for (int i = 1; i < COUNT_OF(launches); i++)
        assert_agree(compare_runs(scratch, text_format(&scratch->arena, "%d", i), "0"));
}

static void it_learns(void **state)
{
    enum { STEPS = 200, AVERAGED = 10 };
    set_up(*state);
    FTRAIN_OK(*state, "train", "mini.yaml", "train.steps=200", "preview.every=0");
    const Series loss = read_metric(*state, "runs/mini", "loss");
    double first = 0, last = 0;
    for (int i = 0; i < AVERAGED; i++) {
        first += loss.items[i];
        last += loss.items[STEPS - 1 - i];
    }
    /* Answering 0 scores 4/3 on these evenly spread pixels, so anything below 1 has found noise in the input. */
    assert_true(first / AVERAGED > 1 && last / AVERAGED < 1);
}

static void the_page_quotes_the_code_as_it_is(void **state)
{
    Scratch *scratch = *state;
    const char *code = text_format(&scratch->arena, "%s%s%s", scratch_read(scratch, "models/mini_dit.c", NULL),
                                   scratch_read(scratch, "tests/models/distilled_dit.c", NULL),
                                   scratch_read(scratch, "core/ops/elementwise.c", NULL));
    int quotes = 0;
    for (char *rest = scratch_read(*state, "docs/extending.md", NULL); (rest = strstr(rest, "```c\n")); quotes++) {
        char *quote = rest + strlen("```c\n");
        rest = strstr(quote, "```");
        assert_non_null(rest);
        *rest++ = '\0';
        assert_contains(code, quote);
    }
    assert_true(quotes > 0);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_gives_the_run_of_one_rank_under_tp_pp_and_fsdp),
        SCRATCH_TEST(it_learns),
        SCRATCH_TEST(the_page_quotes_the_code_as_it_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
