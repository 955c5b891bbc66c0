/* Several simulated GPUs: layouts against one rank, a host that runs ahead, and jobs that cannot start or go on. */
#include "core/base/integer.h"
#include "core/cuda/cuda.h"
#include "tests/cuda/environment.h"
#include "tests/support/audit.h"
#include "tests/support/mpirun.h"
#include "tests/support/plan_json.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRAIN "train", "tiny.yaml", "run.device=cuda"

static Scratch *simulated(void **state)
{
    setenv("FTRAIN_CUDA_LIB", built_path(*state, "libftrain-cuda-sim.so"), 1);
    return *state;
}

/* ---- Layouts ---- */

/* Three steps, so that each set of ports is used again, with a validation and a preview after the last. */
#define SHORT_RUN                                                                                                      \
    "train|image_gpt.yaml|model.layers=2|model.heads=2|train={batch: 4, steps: 3}|data.count=5|checkpoint.every=0|"    \
    "validate.every=3|preview={every: 3, count: 2}"

typedef struct {
    int ranks;
    const char *keys;
} Launch;

static void compare_layouts(Scratch *scratch, const char *command, const Launch *layouts, int count)
{
    write_small_configs(scratch);
    Script script = {0};
    script_add(scratch, &script, 1, "%s|run.dir=one", command);
    for (int eager = -1; eager < STREAM_COUNT; eager++) {
        setenv("SIM_EAGER", text_format(&scratch->arena, "%d", eager), 1);
        for (int i = 0; i < count; i++)
            script_add(scratch, &script, layouts[i].ranks, "%s|run.device=cuda|run.dir=%d_%d|%s", command, i, eager + 1,
                       layouts[i].keys);
        script_run(scratch, &script);
        for (int i = 0; i < count; i++) {
            const char *run = text_format(&scratch->arena, "%d_%d", i, eager + 1);
            assert_agree(compare_runs(scratch, run, "one"));
            assert_same_files(scratch, path_join(&scratch->arena, run, "checkpoints/latest"),
                              text_format(&scratch->arena, "%d_0/checkpoints/latest", i));
        }
    }
}

static void layouts_give_one_ranks_results_and_the_same_bits_in_every_stream_order(void **state)
{
    static const Launch layouts[] = {
        {1, "parallel.offload=true"},
        {2, "parallel.data=ddp"},
        {2, "parallel.data=zero1|parallel.offload=true"},
        {2, "parallel.data=zero2|train.micro_batch=1"},
        {2, "parallel.data=fsdp"},
        {2, "parallel.tp=2|parallel.sequence=true"},
        {2, "parallel.pp=2|train.micro_batch=2"},
    };
    compare_layouts(simulated(state), SHORT_RUN, layouts, COUNT_OF(layouts));
}

/* Under offload, its matrices go from the host's update to the device and back. */
static void so_does_a_dit_with_muon(void **state)
{
    static const Launch layouts[] = {{2, "parallel.offload=true"}, {2, "parallel.tp=2|parallel.sequence=true"}};
    compare_layouts(simulated(state),
                    "train|dit.yaml|optim.kind=muon|model={dim: 8, heads: 2, layers: 1, token_drop: 0}|train={batch: "
                    "4, steps: 3}|data.count=5|"
                    "checkpoint.every=0|validate.every=0|preview={every: 3, count: 2, samplers: [{cfg: 2, steps: 2, "
                    "solver: heun}]}",
                    layouts, COUNT_OF(layouts));
}

static void a_plan_made_without_a_gpu_is_what_the_gpus_allocate_and_send(void **state)
{
    Scratch *scratch = *state;
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    json_t *plan = PLAN(scratch, " tiny.yaml --ranks 2 --memory 16GiB run.device=cuda run.precision=auto",
                        " parallel.offload=true train.steps=2");
    unsetenv("CUDA_VISIBLE_DEVICES");
    Script script = {0};
    script_add(scratch, &script, 2,
               "train|tiny.yaml|run.device=cuda|run.precision=auto|parallel.offload=true|train.steps=2");
    script_run(simulated(state), &script);
    const Audit audit = audit_read(scratch, 0).items[0];
    assert_int_equal(whole_at(plan, "memory.total"), audit.device_bytes);
    assert_int_equal(whole_at(plan, "host_bytes"), audit.host_bytes);
    assert_int_equal(whole_at(plan, "traffic_bytes"), audit.sent_in_a_step);
    json_decref(plan);
}

/* The groups are then neither the whole job nor neighbours. */
static void axes_get_communicators_of_their_own(void **state)
{
    Scratch *scratch = simulated(state);
    write_small_configs(scratch);
    Script script = {0};
    script_add(scratch, &script, 1, SHORT_RUN "|run.dir=one");
    script_add(scratch, &script, 4, SHORT_RUN "|run.device=cuda|run.dir=four|parallel={tp: 2, data: fsdp}");
    script_run(scratch, &script);
    assert_agree(compare_runs(scratch, "four", "one"));
}

/* ---- Running ahead ---- */

static void the_host_queues_a_step_while_the_last_is_unfinished_unless_a_save_is_due(void **state)
{
    Scratch *scratch = simulated(state);
    setenv("SIM_SHOW_STEPS", "1", 1);
    const char *said = FTRAIN_OK(scratch, TRAIN, "checkpoint.every=4").err, *phrase = "steps under way: ";
    const char *counts = "";
    while ((said = strstr(said, phrase)))
        counts = text_format(&scratch->arena, "%s%c", counts, *(said += strlen(phrase)));
    assert_string_equal(counts, "122212");
}

static void assert_same_end(Scratch *scratch, const char *run, const char *whole)
{
    static const char *const files[] = {"model", "optimizer"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        const char *name = text_format(&scratch->arena, "checkpoints/latest/%s.safetensors", files[i]);
        assert_true(
            same_bytes(scratch, path_join(&scratch->arena, run, name), path_join(&scratch->arena, whole, name)));
    }
    const Series got = read_metric(scratch, run, "loss"), wanted = read_metric(scratch, whole, "loss");
    assert_int_equal(got.count, wanted.count);
    assert_memory_equal(got.items, wanted.items, (size_t)got.count * sizeof *got.items);
}

/* No checkpoint is due, so the signal comes while steps are queued ahead. */
static void a_run_stopped_with_a_step_under_way_resumes_to_the_same_bytes(void **state)
{
    Scratch *scratch = simulated(state);
    const pid_t process = mpirun_start(scratch, 2, ARGUMENTS(TRAIN, "train.steps=1e9", "checkpoint.every=0"));
    while (!scratch_has(scratch, "run/metrics.jsonl") || !*text_of(scratch, "run/metrics.jsonl")) {
        assert_int_equal(waitpid(process, NULL, WNOHANG), 0);
        usleep(2000);
    }
    kill(process, SIGUSR1);
    assert_int_equal(command_wait(scratch, process).status, 75);
    const char *steps =
        text_format(&scratch->arena, "train.steps=%" PRId64, read_metric(scratch, "run", "step").count + 2);
    MPIRUN_OK(scratch, 2, TRAIN, steps, "--resume");
    MPIRUN_OK(scratch, 2, TRAIN, steps, "run.dir=whole");
    assert_same_end(scratch, "run", "whole");
}

/* The clock asks for a save whenever the next step is about to be queued. */
static void a_run_saved_by_the_clock_equals_one_that_is_not(void **state)
{
    Scratch *scratch = simulated(state);
    FTRAIN_OK(scratch, TRAIN, "checkpoint={every: 0.000001s, keep: 9}");
    FTRAIN_OK(scratch, TRAIN, "run.dir=whole");
    assert_same_end(scratch, "run", "whole");
    for (int step = 6; step > 3; step--)
        remove_path(scratch, text_format(&scratch->arena, "run/checkpoints/step_%06d", step));
    assert_failed(FTRAIN(scratch, TRAIN, "--resume"), 0, "resuming from step 3");
    assert_same_end(scratch, "run", "whole");
}

/* ---- Failures ---- */

/* The second rank has a setting of its own. */
static Outcome train_pair(Scratch *scratch, const char *setting, const char *key)
{
    const char *ftrain = command_binary(scratch);
    return command_wait(scratch, mpirun_start_any(scratch, ARGUMENTS("-n", "1", ftrain, TRAIN, key, ":", "-n", "1",
                                                                     "env", setting, ftrain, TRAIN, key)));
}

static void only_several_gpus_need_nccl_and_all_the_same_version(void **state)
{
    Scratch *scratch = simulated(state);
    assert_failed(train_pair(scratch, "SIM_NCCL_VERSION=22000", "run.dir=a"), 2, "rank 1 has 22000", "one version");
    assert_failed(train_pair(scratch, "SIM_NO_NCCL=1", "run.dir=b"), 2, "rank 1: several GPUs need NCCL", "libnccl2");
    setenv("SIM_NO_NCCL", "1", 1);
    FTRAIN_OK(scratch, TRAIN, "train.steps=1");
}

static void each_rank_needs_a_gpu_of_its_own(void **state)
{
    Scratch *scratch = simulated(state);
    setenv("SIM_DEVICES", "2", 1);
    assert_failed(MPIRUN(scratch, 3, "train", "tiny.yaml", "train.batch=3"), 2,
                  "ranks 0 and 2 would share a GPU (they see 2)", "start no more ranks");
    setenv("SIM_DEVICES", "1", 1);
    assert_failed(MPIRUN(scratch, 2, TRAIN), 2, "ranks 0 and 1 would share a GPU (they see 1)", "CUDA_VISIBLE_DEVICES");
    assert_failed(train_pair(scratch, "SIM_FIRST_DEVICE=1", "train.steps=1"), 0, "");
}

/* The first rank is then waiting for a collective that will never end. */
static void a_gpu_that_fails_in_training_or_validation_ends_every_rank(void **state)
{
    static const char *const keys[] = {"train.steps=1e9", "validate.every=1"};
    Scratch *scratch = simulated(state);
    edit_text(scratch, "tiny.yaml", "{kind: tensors, path: data.safetensors}",
              "{kind: synthetic, shape: [3, 4, 4], count: 100000}\nparallel: {tp: 2}");
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const Outcome outcome = train_pair(scratch, "SIM_FAIL_CALL=5000", keys[i]);
        assert_said_once(outcome, 1, "rank 1: ", "failed");
        assert_true(read_metric(scratch, "run", "step").count > 0);
        remove_path(scratch, "run");
    }
}

/* Its neighbours along both axes are then waiting, and so have work under way in two communicators. */
static void a_gpu_that_fails_in_a_mesh_ends_every_rank(void **state)
{
    Scratch *scratch = simulated(state);
    setenv("SIM_PATIENCE", "10", 1);
    const char *ftrain = command_binary(scratch);
#define MESH_RUN ftrain, TRAIN, "train.steps=1e9", "parallel={tp: 2, data: fsdp}"
    const Outcome outcome =
        command_wait(scratch, mpirun_start_any(scratch, ARGUMENTS("-n", "3", MESH_RUN, ":", "-n", "1", "env",
                                                                  "SIM_FAIL_CALL=5000", MESH_RUN)));
    assert_said_once(outcome, 1, "rank 3: ", "failed");
    assert_null(strstr(outcome.err, "nobody aborts"));
}

/* The simulator refuses a communicator that is left to NCCL's default. */
static void sums_in_the_switch_are_off_unless_asked_for_and_then_come_with_a_warning(void **state)
{
    Scratch *scratch = simulated(state);
    assert_null(strstr(assert_failed(MPIRUN(scratch, 2, TRAIN, "train.steps=1"), 0, "").err, "NVLS"));
    setenv("NCCL_NVLS_ENABLE", "1", 1);
    remove_path(scratch, "run");
    assert_failed(MPIRUN(scratch, 2, TRAIN, "train.steps=1"), 0, "with NCCL_NVLS_ENABLE=1, this run may not repeat");
}

static void a_network_that_fails_is_reported(void **state)
{
    const Outcome outcome = train_pair(simulated(state), "SIM_NETWORK_DOWN=1", "train.steps=1");
    assert_said_once(outcome, 1, "rank 1: the start-up check failed: a collective failed: ncclRemoteError",
                     "NCCL_DEBUG");
}

/* Both ranks sum 250 floats, of which each sends half out and half back. Then the first starts a sum alone. */
static void leave_a_sum_unfinished(World *world)
{
    const int rank = world_rank_info(world).rank;
    const Communicator communicator = {{{1, 2, 1, 1}, rank}, world, world_all_gather, world_poll};
    const TensorSpec tensor = tensor_dense(DTYPE_F32, SHAPE(250));
    const KernelSpec spec = {OP_ALL_REDUCE, .in = {tensor}, .out = {tensor},
                             .attributes.collective.group = mesh_group(&communicator.mesh, AXIS_SHARD)};
    Backend *backend = NULL;
    Kernel *sum = NULL;
    void *memory = NULL;
    Error error;
    assert_ok(cuda_open(&backend, (CudaOptions){.device = rank, .distributed = true}, &error) &&
                  backend->connect(backend, &communicator, &error) && backend->prepare(backend, &spec, &sum, &error) &&
                  backend->allocate(backend, MEMORY_DEVICE, 1000, &memory, &error),
              error);
    const Operands operands = {.in = {memory}, .out = {memory}};
    backend->launch(backend, STREAM_COMMUNICATION, sum, &operands);
    assert_ok(backend->finish(backend, &error), error);
    assert_int_equal(backend->bytes_sent, 1000);
    if (rank == 0)
        backend->launch(backend, STREAM_COMMUNICATION, sum, &operands);
    backend->release(backend, MEMORY_DEVICE, memory, 1000);
    assert_int_equal(backend->finish(backend, &error), rank != 0);
    backend->close(backend);
}

static void traffic_is_counted_and_closing_gives_up_a_collective_that_cannot_end(void **state)
{
    ranks_run(simulated(state), 2, "unfinished");
}

static void work(World *world, const char *argument)
{
    if (text_equal(argument, "unfinished"))
        leave_a_sum_unfinished(world);
    else
        script_perform(world, argument);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(work, argv[1]);
    const struct CMUnitTest tests[] = {
        ENVIRONMENT_TEST(layouts_give_one_ranks_results_and_the_same_bits_in_every_stream_order),
        ENVIRONMENT_TEST(so_does_a_dit_with_muon),
        ENVIRONMENT_TEST(a_plan_made_without_a_gpu_is_what_the_gpus_allocate_and_send),
        ENVIRONMENT_TEST(axes_get_communicators_of_their_own),
        ENVIRONMENT_TEST(the_host_queues_a_step_while_the_last_is_unfinished_unless_a_save_is_due),
        ENVIRONMENT_TEST(a_run_stopped_with_a_step_under_way_resumes_to_the_same_bytes),
        ENVIRONMENT_TEST(a_run_saved_by_the_clock_equals_one_that_is_not),
        ENVIRONMENT_TEST(only_several_gpus_need_nccl_and_all_the_same_version),
        ENVIRONMENT_TEST(each_rank_needs_a_gpu_of_its_own),
        ENVIRONMENT_TEST(a_gpu_that_fails_in_training_or_validation_ends_every_rank),
        ENVIRONMENT_TEST(a_gpu_that_fails_in_a_mesh_ends_every_rank),
        ENVIRONMENT_TEST(sums_in_the_switch_are_off_unless_asked_for_and_then_come_with_a_warning),
        ENVIRONMENT_TEST(a_network_that_fails_is_reported),
        ENVIRONMENT_TEST(traffic_is_counted_and_closing_gives_up_a_collective_that_cannot_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
