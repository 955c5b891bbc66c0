/* Binds planned programs to real memory and kernels, and runs them. */
#include "core/graph/runtime.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/graph/stretch.h"
#include "core/graph/uploader.h"

#include <assert.h>
#include <string.h>

/* Captures take some of the driver's memory, which a plan allows for but does not count. */
enum { MOST_CAPTURED = 1 << 13 };

/* An instruction with all that it needs at hand. */
typedef struct {
    const Instruction *instruction;
    const Kernel *kernel; /* NULL for a transfer */
    int64_t transfer_bytes;
    Operands operands;
    Capture *capture; /* NULL, or it and those after it */
    int64_t captured; /* how many that is */
} Launch;

typedef struct {
    Launch *launches;
    Event **events; /* by number */
    int64_t runs;
} BoundProgram;

typedef struct {
    const Executable *executable;
    char *ports;
    BoundProgram *programs;
    int set;                      /* of ports. Programs are bound to the first. */
    Event *used[2][STREAM_COUNT]; /* the last run with each set, on each stream */
} BoundExecutable;

struct Runtime {
    Arena arena;
    Backend *backend;
    const State *state;
    ArenaOffsets offsets;
    void *device, *host;
    LIST(BoundExecutable) executables;
    Event *ended[STREAM_COUNT]; /* the last program, on each stream */
    bool busy;                  /* work has been queued since the streams were last idle */
    bool failed;                /* while the host stream waited, with this error */
    Error error;
    Timeline *timeline; /* or NULL */
    Uploader uploader;
    int64_t captured; /* launches, in all programs */
};

static int64_t ports_bytes(const Executable *executable)
{
    return (executable->runs_ahead ? 2 : 1) * executable->ports.bytes;
}

static void widen_workspaces(int64_t workspaces[PROGRAM_STREAMS], const Backend *backend, const Program *program)
{
    Arena arena = {0};
    unsigned *seen = ARENA_NEW(&arena, unsigned, program->kernels.count); /* a bit for each stream */
    for (const Instruction *at = program->instructions.items;
         at < program->instructions.items + program->instructions.count; at++) {
        const KernelSpec *spec = &program->kernels.items[at->kernel];
        if (spec->op != OP_TRANSFER && at->stream != STREAM_HOST && !(seen[at->kernel] >> at->stream & 1))
            workspaces[at->stream] = int_max(workspaces[at->stream], backend->workspace_bytes(backend, spec));
        seen[at->kernel] |= 1U << at->stream;
    }
    arena_free(&arena);
}

ArenaOffsets runtime_offsets(const Backend *backend, const State *state, const ExecutableList *executables)
{
    ArenaOffsets offsets = {
        .executables_offset = state->bytes, .device_bytes = state->bytes, .host_bytes = state->host_bytes};
    int64_t workspaces[PROGRAM_STREAMS] = {0};
    for (int64_t j = 0; j < executables->count; j++) {
        const Executable *executable = executables->items[j];
        offsets.device_bytes = int_max(offsets.device_bytes, state->bytes + executable_bytes(executable));
        offsets.host_bytes += ports_bytes(executable);
        for (int64_t p = 0; p < executable->programs.count; p++)
            widen_workspaces(workspaces, backend, executable->programs.items[p]);
    }
    offsets.uploader_offset = offsets.host_bytes;
    offsets.host_bytes += uploader_bytes(backend, state->bytes);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++) {
        offsets.workspace_offset[stream] = offsets.device_bytes;
        offsets.device_bytes += round_up(workspaces[stream], BUFFER_ALIGNMENT);
    }
    return offsets;
}

static char *in_state(const Runtime *runtime, int64_t offset)
{
    return state_memory(offset) == MEMORY_HOST ? (char *)runtime->host + (offset - HOST_STATE)
                                               : (char *)runtime->device + offset;
}

static void *resolve(const Runtime *runtime, const BoundExecutable *executable, Address address)
{
    char *device = runtime->device;
    switch (address.space) {
    case SPACE_STATE: return in_state(runtime, address.offset);
    case SPACE_VARIABLES: return device + runtime->offsets.executables_offset + address.offset;
    case SPACE_TEMPORARIES:
        return device + runtime->offsets.executables_offset + executable->executable->variables.bytes + address.offset;
    case SPACE_PORTS: return executable->ports + address.offset;
    default: return NULL;
    }
}

/* `kernels` holds those of the program's that are prepared so far: for the device, and then for the host. */
static bool find_kernel(const Kernel **out, Backend *backend, const Program *program, const Instruction *instruction,
                        Kernel **kernels, Error *error)
{
    const KernelSpec *spec = &program->kernels.items[instruction->kernel];
    const bool host = instruction->stream == STREAM_HOST;
    Kernel **kernel = &kernels[instruction->kernel + (host ? program->kernels.count : 0)];
    backend = host ? backend->host : backend;
    assert(!host || backend->workspace_bytes(backend, spec) == 0);
    if (!*kernel && spec->op != OP_TRANSFER && !backend->prepare(backend, spec, kernel, error))
        return error_context(error, "cannot prepare %s for %s", op_descriptor(spec->op)->name,
                             shape_text(spec->in[0].shape).text);
    *out = *kernel;
    return true;
}

static bool new_events(Backend *backend, Event **events, int count, Error *error)
{
    for (int i = 0; i < count; i++)
        if (!backend->new_event(backend, &events[i], error))
            return false;
    return true;
}

static bool bind_program(Runtime *runtime, const BoundExecutable *executable, const Program *program, BoundProgram *out,
                         Error *error)
{
    Kernel **kernels = ARENA_NEW(&runtime->arena, Kernel *, 2 * program->kernels.count);
    out->events = ARENA_NEW(&runtime->arena, Event *, program->event_count + 1);
    out->launches = ARENA_NEW(&runtime->arena, Launch, program->instructions.count);
    for (int64_t i = 0; i < program->instructions.count; i++) {
        const Instruction *instruction = &program->instructions.items[i];
        const KernelSpec *spec = &program->kernels.items[instruction->kernel];
        Launch *launch = &out->launches[i];
        launch->instruction = instruction;
        if (!find_kernel(&launch->kernel, runtime->backend, program, instruction, kernels, error))
            return false;
        launch->transfer_bytes = spec->op == OP_TRANSFER ? tensor_bytes(&spec->in[0]) : 0;
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
            launch->operands.in[slot] = resolve(runtime, executable, instruction->in[slot]);
        for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
            launch->operands.out[slot] = resolve(runtime, executable, instruction->out[slot]);
        if (instruction->stream != STREAM_HOST)
            launch->operands.workspace =
                (char *)runtime->device + runtime->offsets.workspace_offset[instruction->stream];
    }
    return new_events(runtime->backend, out->events + 1, program->event_count, error);
}

static bool bind_executables(Runtime *runtime, const ExecutableList *executables, Error *error)
{
    char *ports = (char *)runtime->host + runtime->state->host_bytes;
    for (int64_t j = 0; j < executables->count; j++) {
        const Executable *executable = executables->items[j];
        BoundExecutable bound = {.executable = executable,
                                 .ports = ports,
                                 .programs = ARENA_NEW(&runtime->arena, BoundProgram, executable->programs.count)};
        for (int64_t p = 0; p < executable->programs.count; p++)
            if (!bind_program(runtime, &bound, executable->programs.items[p], &bound.programs[p], error))
                return false;
        for (int set = 0; set < 2 && executable->runs_ahead; set++)
            if (!new_events(runtime->backend, bound.used[set], STREAM_COUNT, error))
                return false;
        LIST_PUSH(&runtime->arena, runtime->executables, bound);
        ports += ports_bytes(executable);
    }
    return true;
}

static bool set_up(Runtime *runtime, const ExecutableList *executables, Error *error)
{
    Backend *backend = runtime->backend;
    if (!backend->allocate(backend, MEMORY_DEVICE, runtime->offsets.device_bytes, &runtime->device, error) ||
        !backend->allocate(backend, MEMORY_HOST, runtime->offsets.host_bytes, &runtime->host, error) ||
        !new_events(backend, runtime->ended, STREAM_COUNT, error) ||
        !uploader_open(&runtime->uploader, backend, (char *)runtime->host + runtime->offsets.uploader_offset,
                       runtime->offsets.host_bytes - runtime->offsets.uploader_offset, error))
        return false;
    for (int64_t i = 0; i < runtime->state->constants.count; i++) {
        const Constant *constant = &runtime->state->constants.items[i];
        if (!runtime_write(runtime, constant->offset, constant->data, constant->bytes, error))
            return false;
    }
    return bind_executables(runtime, executables, error);
}

bool runtime_open(Runtime **out, Backend *backend, const State *state, const ExecutableList *executables, Error *error)
{
    Arena arena = {0};
    Runtime *runtime = ARENA_NEW(&arena, Runtime, 1);
    *runtime = (Runtime){
        .arena = arena, .backend = backend, .state = state, .offsets = runtime_offsets(backend, state, executables)};
    if (!set_up(runtime, executables, error)) {
        runtime_close(runtime);
        return false;
    }
    *out = runtime;
    return true;
}

void runtime_close(Runtime *runtime)
{
    if (!runtime)
        return;
    Backend *backend = runtime->backend;
    if (runtime->device)
        backend->release(backend, MEMORY_DEVICE, runtime->device, runtime->offsets.device_bytes);
    if (runtime->host)
        backend->release(backend, MEMORY_HOST, runtime->host, runtime->offsets.host_bytes);
    arena_free(&runtime->arena);
}

static BoundExecutable *find_executable(const Runtime *runtime, const Executable *executable)
{
    int64_t index = 0;
    while (runtime->executables.items[index].executable != executable) {
        index++;
        assert(index < runtime->executables.count);
    }
    return &runtime->executables.items[index];
}

void *runtime_port(const Runtime *runtime, const Executable *executable, const char *name)
{
    const NamedTensor *port = named_find(&executable->ports, name);
    const BoundExecutable *bound = find_executable(runtime, executable);
    return port ? bound->ports + bound->set * executable->ports.bytes + port->offset : NULL;
}

void runtime_choose_ports(Runtime *runtime, const Executable *executable, int set)
{
    find_executable(runtime, executable)->set = executable->runs_ahead ? set : 0;
}

/* Events order only a program's own instructions, so programs are kept wholly apart. */
static void join_streams(Runtime *runtime)
{
    Backend *backend = runtime->backend;
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        backend->record(backend, stream, runtime->ended[stream]);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        for (Stream other = 0; other < STREAM_COUNT; other++)
            if (other != stream)
                backend->wait(backend, stream, runtime->ended[other]);
}

static void await_event(Runtime *runtime, Event *event)
{
    runtime->failed = runtime->failed || !runtime->backend->await(runtime->backend, event, &runtime->error);
}

/* With its ports in the chosen set. Of the outputs, only a transfer's can be a port. */
static Operands operands_of(const BoundExecutable *executable, const Launch *launch)
{
    Operands operands = launch->operands;
    for (int slot = 0; slot < OP_MAX_INPUTS && executable->set; slot++)
        if (launch->instruction->in[slot].space == SPACE_PORTS)
            operands.in[slot] = (char *)operands.in[slot] + executable->executable->ports.bytes;
    if (executable->set && launch->instruction->out[0].space == SPACE_PORTS)
        operands.out[0] = (char *)operands.out[0] + executable->executable->ports.bytes;
    return operands;
}

/* The host's work is done before anything later is queued, so nothing has to wait for it. */
static void run_on_host(Runtime *runtime, const Launch *launch, const Operands *operands, Event *const *events)
{
    for (Stream other = 0; other < STREAM_COUNT; other++)
        if (launch->instruction->wait[other])
            await_event(runtime, events[launch->instruction->wait[other]]);
    Backend *host = runtime->backend->host;
    if (!runtime->failed)
        host->launch(host, STREAM_COMPUTE, launch->kernel, operands);
}

/* Returns how many launches it has queued: with `replays`, all of a capture's. */
static int64_t queue(Backend *backend, const Launch *launch, const Operands *operands, Event *const *events,
                     bool replays)
{
    const Instruction *instruction = launch->instruction;
    const int64_t count = replays && launch->capture ? launch->captured : 1;
    for (Stream other = 0; other < STREAM_COUNT; other++)
        if (instruction->wait[other])
            backend->wait(backend, instruction->stream, events[instruction->wait[other]]);
    if (count > 1)
        backend->replay(backend, launch->capture);
    else if (launch->kernel)
        backend->launch(backend, instruction->stream, launch->kernel, operands);
    else
        backend->copy(backend, instruction->stream, operands->out[0], operands->in[0], launch->transfer_bytes);
    if (instruction[count - 1].record)
        backend->record(backend, instruction->stream, events[instruction[count - 1].record]);
    return count;
}

/* No kernel on the device has a port for an operand, so one capture serves both sets. */
static void capture_stretches(Runtime *runtime, const Program *program, Launch *launches)
{
    Backend *backend = runtime->backend;
    for (int64_t i = 0; backend->begin_capture && i < program->instructions.count;) {
        const Stretch stretch = stretch_from(program, i);
        if (stretch.launch_bound && runtime->captured + stretch.count <= MOST_CAPTURED &&
            backend->begin_capture(backend)) {
            for (const Launch *launch = &launches[i]; launch < &launches[i + stretch.count]; launch++)
                backend->launch(backend, STREAM_COMPUTE, launch->kernel, &launch->operands);
            launches[i].capture = backend->end_capture(backend);
            runtime->captured += launches[i].captured = stretch.count;
        }
        i += stretch.count;
    }
}

void runtime_time(Runtime *runtime, Timeline *timeline)
{
    runtime->timeline = timeline;
}

/* Counts a launch of the executable, and says whether it is one to time. */
static bool is_timed(Timeline *timeline, const Executable *executable)
{
    bool watched = false;
    for (int64_t i = 0; timeline && i < timeline->executable_count; i++)
        watched |= timeline->executables[i] == executable;
    if (!watched || timeline->timed == timeline->wanted || timeline->skip-- > 0)
        return false;
    timeline->timed++;
    return true;
}

/* Waits for all that is queued, and gives the time. */
static double settle(Runtime *runtime)
{
    runtime->failed = runtime->failed || !runtime->backend->finish(runtime->backend, &runtime->error);
    return host_seconds();
}

static void add_span(Runtime *runtime, const Program *program, const Instruction *instruction, double began)
{
    const Span span = {instruction, &program->kernels.items[instruction->kernel], began, settle(runtime) - began};
    LIST_PUSH(runtime->timeline->arena, runtime->timeline->spans, span);
}

/* Other ranks' hosts may be waiting for this one's last messages, as under Muon. A host that has had to wait for its
 * own device loses nothing by seeing those leave, before it turns to anything else. */
static void see_messages_off(Runtime *runtime)
{
    runtime->backend->record(runtime->backend, STREAM_COMMUNICATION, runtime->ended[STREAM_COMMUNICATION]);
    await_event(runtime, runtime->ended[STREAM_COMMUNICATION]);
}

void runtime_launch(Runtime *runtime, const Executable *executable, int64_t program)
{
    const BoundExecutable *bound = find_executable(runtime, executable);
    Event *const *events = bound->programs[program].events;
    if (bound->programs[program].runs++ == 1)
        capture_stretches(runtime, executable->programs.items[program], bound->programs[program].launches);
    runtime->busy |= uploader_flush(&runtime->uploader);
    bool host_is_ahead = runtime->busy; /* of the programs before this one */
    bool host_has_worked = false;
    if (runtime->busy)
        join_streams(runtime);
    runtime->busy = true;
    const bool timed = is_timed(runtime->timeline, executable);
    for (int64_t i = 0; i < executable->programs.items[program]->instructions.count; i++) {
        const Launch *launch = &bound->programs[program].launches[i];
        const Operands operands = operands_of(bound, launch);
        const double began = timed ? settle(runtime) : 0;
        if (launch->instruction->stream != STREAM_HOST) {
            i += queue(runtime->backend, launch, &operands, events, !timed) - 1;
        } else {
            for (Stream stream = 0; stream < STREAM_COUNT && host_is_ahead; stream++)
                await_event(runtime, runtime->ended[stream]);
            host_is_ahead = false;
            host_has_worked = true;
            run_on_host(runtime, launch, &operands, events);
        }
        if (timed)
            add_span(runtime, executable->programs.items[program], launch->instruction, began);
    }
    if (host_has_worked)
        see_messages_off(runtime);
    for (Stream stream = 0; stream < STREAM_COUNT && executable->runs_ahead; stream++)
        runtime->backend->record(runtime->backend, stream, bound->used[bound->set][stream]);
}

static bool report(const Runtime *runtime, Error *error)
{
    if (runtime->failed)
        *error = runtime->error;
    return !runtime->failed;
}

bool runtime_await(Runtime *runtime, const Executable *executable, Error *error)
{
    if (!executable->runs_ahead)
        return runtime_finish(runtime, error);
    const BoundExecutable *bound = find_executable(runtime, executable);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        await_event(runtime, bound->used[bound->set][stream]);
    return report(runtime, error);
}

bool runtime_finish(Runtime *runtime, Error *error)
{
    uploader_flush(&runtime->uploader);
    runtime->busy = false;
    return runtime->backend->finish(runtime->backend, error) && report(runtime, error);
}

const State *runtime_state(const Runtime *runtime)
{
    return runtime->state;
}

static bool lies_in_state(const Runtime *runtime, int64_t offset, int64_t bytes)
{
    const bool host = state_memory(offset) == MEMORY_HOST;
    return offset >= (host ? HOST_STATE : 0) &&
           offset + bytes <= (host ? HOST_STATE + runtime->state->host_bytes : runtime->state->bytes);
}

bool runtime_write(Runtime *runtime, int64_t offset, const void *from, int64_t bytes, Error *error)
{
    assert(lies_in_state(runtime, offset, bytes));
    if (runtime->busy && !runtime_finish(runtime, error))
        return false;
    if (state_memory(offset) == MEMORY_DEVICE)
        return uploader_put(&runtime->uploader, in_state(runtime, offset), from, bytes, error);
    memcpy(in_state(runtime, offset), from, (size_t)bytes);
    return true;
}

bool runtime_read(Runtime *runtime, int64_t offset, void *to, int64_t bytes, Error *error)
{
    assert(lies_in_state(runtime, offset, bytes));
    runtime->busy |= uploader_flush(&runtime->uploader);
    if (runtime->busy && !runtime_finish(runtime, error))
        return false;
    if (state_memory(offset) == MEMORY_HOST) {
        memcpy(to, in_state(runtime, offset), (size_t)bytes);
        return true;
    }
    runtime->backend->copy(runtime->backend, STREAM_DOWNLOAD, to, in_state(runtime, offset), bytes);
    return runtime_finish(runtime, error);
}
