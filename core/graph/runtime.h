/* The executor. It allocates the arena, prepares every kernel and resolves every address once, so that running a
 * program only queues work. */
#pragma once

#include "core/graph/program.h"

typedef struct Runtime Runtime;

typedef LIST(const Executable *) ExecutableList;

/* Where the parts of the arena lie, and so how large it is. */
typedef struct {
    int64_t executables_offset, workspace_offset[STREAM_COUNT], device_bytes;
    int64_t uploader_offset, host_bytes;
} ArenaOffsets;

/* Exactly what runtime_open will allocate. */
ArenaOffsets runtime_offsets(const Backend *backend, const State *state, const ExecutableList *executables);

/* The state starts as zeros, apart from its constants. The backend, the state and the executables must outlast the
 * runtime. */
bool runtime_open(Runtime **out, Backend *backend, const State *state, const ExecutableList *executables, Error *error);
void runtime_close(Runtime *runtime);

/* Host memory, which is the caller's to use whenever no work is queued. NULL if the executable has no such port. */
void *runtime_port(const Runtime *runtime, const Executable *executable, const char *name);
/* For an executable that runs ahead: which set of ports, 0 or 1, the calls that follow use. */
void runtime_choose_ports(Runtime *runtime, const Executable *executable, int set);
/* Waits only for the executable's last run with that set, after which those ports are the caller's. */
bool runtime_await(Runtime *runtime, const Executable *executable, Error *error);
/* Queues one run of an executable's program, after all that is already queued. */
void runtime_launch(Runtime *runtime, const Executable *executable, int64_t program);
/* Waits for all that is queued. */
bool runtime_finish(Runtime *runtime, Error *error);

/* One run of an instruction, by host_seconds. */
typedef struct {
    const Instruction *instruction;
    const KernelSpec *spec;
    double began, seconds;
} Span;

/* Of the executables' next launches, `skip` are passed over and then `wanted` are timed. In those the host waits after
 * each instruction, so no two overlap. */
typedef struct {
    const Executable *const *executables;
    int64_t executable_count;
    int64_t skip, wanted;
    int64_t timed; /* so far */
    Arena *arena;
    LIST(Span) spans;
} Timeline;

/* The runtime adds to the timeline until it is given another, or NULL. */
void runtime_time(Runtime *runtime, Timeline *timeline);

const State *runtime_state(const Runtime *runtime);
/* Copy between any host memory and the state, at a byte offset. That memory is the caller's when they return, though a
 * write may still be on its way. All that is asked of the runtime later comes after it. */
bool runtime_write(Runtime *runtime, int64_t offset, const void *from, int64_t bytes, Error *error);
bool runtime_read(Runtime *runtime, int64_t offset, void *to, int64_t bytes, Error *error);
