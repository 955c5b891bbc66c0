/* Programs: flat lists of instructions over one arena, which lowering makes from graphs.
 *
 *     device   | state | an executable's variables | its program's temporaries |   | each stream's workspace |
 *     host     | offloaded state | an executable's ports | the next executable's | ... | the uploader's pieces |
 *
 * Executables take turns, so they share all that lies between the state and the workspaces. */
#pragma once

#include "core/graph/backend.h"
#include "core/graph/state.h"

typedef enum { SPACE_NONE, SPACE_STATE, SPACE_VARIABLES, SPACE_TEMPORARIES, SPACE_PORTS } Space;

typedef struct {
    Space space;
    int buffer;     /* of a temporary */
    int64_t offset; /* bytes into the space; for a temporary, into its buffer until the memory pass has run */
} Address;

static inline MemoryKind address_memory(Address address)
{
    return address.space == SPACE_PORTS || (address.space == SPACE_STATE && state_memory(address.offset) == MEMORY_HOST)
               ? MEMORY_HOST
               : MEMORY_DEVICE;
}

/* A program has one stream more than a backend: kernels on host memory, which the executor's own thread runs. */
#define STREAM_HOST STREAM_COUNT
enum { PROGRAM_STREAMS = STREAM_COUNT + 1 };

typedef struct {
    int kernel; /* index into the program's, which gives the type, shape and stride of each operand */
    Stream stream;
    int block;
    bool backward;
    Address in[OP_MAX_INPUTS], out[OP_MAX_OUTPUTS];
    /* Events are numbered from 1, and 0 is none. */
    int wait[PROGRAM_STREAMS]; /* before it starts: an event of each other stream */
    int record;                /* when it is done */
} Instruction;

/* What an instruction's operands are, for people. NULL for one that is only a temporary. */
typedef struct {
    const char *in[OP_MAX_INPUTS], *out[OP_MAX_OUTPUTS];
} OperandNames;

typedef struct {
    LIST(KernelSpec) kernels; /* all different */
    LIST(Instruction) instructions;
    LIST(OperandNames) names; /* by instruction, if its executable is `named` */
    LIST(int64_t) buffers;    /* the bytes of each temporary */
    int64_t temporary_bytes;
    int event_count;
    int64_t repeats; /* how often its executable runs it */
} Program;

/* A port or a variable. */
typedef struct {
    const char *name;
    DType dtype;
    Shape shape; /* of a port, the first extent is the whole executable's rows */
    int64_t offset;
} NamedTensor;

typedef struct {
    LIST(NamedTensor) tensors;
    int64_t bytes;
} NamedSpace;

/* Programs that share ports and variables: a training step, or the phases of a sampler. */
typedef struct {
    LIST(Program *) programs;
    NamedSpace ports, variables;
    bool runs_ahead; /* it has two sets of ports, so that the host can fill one while the other is in use */
    bool named;      /* its programs are to be printed */
} Executable;

/* NULL if there is none. */
const NamedTensor *named_find(const NamedSpace *space, const char *name);
/* Finds the tensor, adding it if it is new. */
NamedTensor named_intern(NamedSpace *space, Arena *arena, const char *name, DType dtype, Shape shape);

/* Bytes that an instruction touches. */
typedef struct {
    Address *address;
    const TensorSpec *tensor;
    bool writes;
} Access;

enum { MAX_ACCESSES = OP_MAX_INPUTS + OP_MAX_OUTPUTS };

/* Lists the instruction's operands, inputs first, and returns how many there are. */
int program_accesses(const Program *program, Instruction *instruction, Access out[MAX_ACCESSES]);
/* Whether the program writes to a port. */
bool program_writes_port(const Program *program, const NamedTensor *port);
/* Device bytes for the executable's variables and its largest program's temporaries. */
int64_t executable_bytes(const Executable *executable);
