/* The memory pass. It plays the program through once as an allocator would see it: a temporary is taken from the
 * smallest hole that fits when it is first touched, and given back when it is last touched, or a little later if that
 * is by a stream that runs beside the kernels. A forward pass alone keeps so little that the holes are much of its
 * memory, so it is then also packed with hindsight. */
#include "core/base/integer.h"
#include "core/graph/packing.h"
#include "core/graph/passes.h"

#include <string.h>

typedef struct {
    int64_t last;   /* the instruction that touches it last */
    int64_t region; /* an index into the heap's; -1 until it is placed */
    bool held;      /* the memory is still its own to give back */
    int next_due;   /* the next buffer that is given back at the same time, or -1 */
} Life;

typedef struct {
    Arena *arena;
    Program *program;
    Life *lives;
    int *due;          /* by instruction: the first buffer that is given back after it, or -1 */
    Regions regions;   /* all that have been taken. Buffers that work in place share one. */
    LIST(Range) holes; /* in order, and never adjacent. The last has no end. */
} Heap;

static void remove_hole(Heap *heap, int64_t index)
{
    heap->holes.count--;
    memmove(&heap->holes.items[index], &heap->holes.items[index + 1],
            (size_t)(heap->holes.count - index) * sizeof(Range));
}

static int64_t take(Heap *heap, int64_t bytes)
{
    Range *holes = heap->holes.items;
    int64_t best = heap->holes.count - 1;
    for (int64_t i = 0; i < heap->holes.count - 1; i++) {
        const int64_t size = holes[i].end - holes[i].begin;
        if (size >= bytes && size < holes[best].end - holes[best].begin)
            best = i;
    }
    const int64_t offset = holes[best].begin;
    holes[best].begin += bytes;
    if (holes[best].begin == holes[best].end)
        remove_hole(heap, best);
    heap->program->temporary_bytes = int_max(heap->program->temporary_bytes, offset + bytes);
    return offset;
}

static void give_back(Heap *heap, Range freed)
{
    LIST_PUSH(heap->arena, heap->holes, freed);
    Range *holes = heap->holes.items;
    int64_t at = heap->holes.count - 1;
    for (; at > 0 && holes[at - 1].begin > freed.begin; at--)
        holes[at] = holes[at - 1];
    holes[at] = freed;
    for (int64_t i = at; i >= int_max(0, at - 1); i--) {
        if (holes[i].end == holes[i + 1].begin) {
            holes[i].end = holes[i + 1].end;
            remove_hole(heap, i + 1);
        }
    }
}

static bool same_spec(const TensorSpec *a, const TensorSpec *b)
{
    return a->dtype == b->dtype && a->stride == b->stride && shape_equal(a->shape, b->shape);
}

static bool is_in(Address address, int buffer)
{
    return address.space == SPACE_TEMPORARIES && address.buffer == buffer;
}

/* Whether a new buffer may take over a dying one. Each input in that must be where an output in this will be, and the
 * op must allow it. */
static bool may_overwrite(const KernelSpec *spec, const Instruction *instruction, int buffer, int dying)
{
    const uint32_t *allowed = op_descriptor(spec->op)->in_place;
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        bool is_safe = !is_in(instruction->in[i], dying);
        for (int slot = 0; slot < OP_MAX_OUTPUTS && !is_safe; slot++)
            is_safe = is_in(instruction->out[slot], buffer) && allowed[slot] >> i & 1 &&
                      instruction->in[i].offset == instruction->out[slot].offset &&
                      same_spec(&spec->in[i], &spec->out[slot]);
        if (!is_safe)
            return false;
    }
    return true;
}

static void place_output(Heap *heap, int64_t index, int slot)
{
    const Program *program = heap->program;
    const Instruction *instruction = &program->instructions.items[index];
    const int buffer = instruction->out[slot].buffer;
    Life *life = &heap->lives[buffer];
    life->held = true;
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        const Address in = instruction->in[i];
        Life *old = &heap->lives[in.buffer];
        if (in.space == SPACE_TEMPORARIES && old->held && old->last == index &&
            program->buffers.items[in.buffer] == program->buffers.items[buffer] &&
            may_overwrite(&program->kernels.items[instruction->kernel], instruction, buffer, in.buffer)) {
            life->region = old->region;
            old->held = false;
            return;
        }
    }
    life->region = heap->regions.count;
    const int64_t bytes = program->buffers.items[buffer];
    LIST_PUSH(heap->arena, heap->regions, (Region){take(heap, bytes), bytes, {index, index + 1}});
}

static void play(Heap *heap, int64_t index)
{
    const Instruction *instruction = &heap->program->instructions.items[index];
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        if (instruction->out[slot].space == SPACE_TEMPORARIES && heap->lives[instruction->out[slot].buffer].region < 0)
            place_output(heap, index, slot);
    for (int buffer = heap->due[index]; buffer >= 0; buffer = heap->lives[buffer].next_due) {
        Life *life = &heap->lives[buffer];
        if (!life->held)
            continue;
        Region *region = &heap->regions.items[life->region];
        give_back(heap, (Range){region->offset, region->offset + region->bytes});
        region->life.end = index + 1;
        life->held = false;
    }
}

static void resolve_addresses(const Heap *heap, Instruction *instruction)
{
    Access accesses[MAX_ACCESSES];
    const int count = program_accesses(heap->program, instruction, accesses);
    for (int i = 0; i < count; i++)
        if (accesses[i].address->space == SPACE_TEMPORARIES)
            accesses[i].address->offset += heap->regions.items[heap->lives[accesses[i].address->buffer].region].offset;
}

static bool reads_result(const Instruction *reader, const Instruction *writer)
{
    for (int out = 0; out < OP_MAX_OUTPUTS; out++)
        for (int in = 0; in < OP_MAX_INPUTS && writer->out[out].space == SPACE_TEMPORARIES; in++)
            if (is_in(reader->in[in], writer->out[out].buffer))
                return true;
    return false;
}

/* A kernel that took over memory which a copy or a collective is still reading would have to wait for it. So that
 * memory rests until a kernel needs the result anyway, or until the end of the next block that has a product. */
static int64_t end_of_rest(const Program *program, int64_t index)
{
    const Instruction *all = program->instructions.items, *latest = &all[index];
    if (latest->stream == STREAM_COMPUTE)
        return index;
    bool moved_on = false, multiplied = false;
    for (int64_t next = index + 1; next < program->instructions.count; next++) {
        if (all[next].stream != STREAM_COMPUTE)
            continue;
        const bool new_block = all[next].block != latest->block || all[next].backward != latest->backward;
        latest = &all[next];
        if ((new_block && multiplied) || reads_result(latest, &all[index]))
            return next - 1;
        moved_on = moved_on || new_block;
        multiplied = multiplied || (moved_on && op_descriptor(program->kernels.items[latest->kernel].op)->flops);
    }
    return program->instructions.count - 1;
}

void plan_memory(Program *program, Arena *arena)
{
    Heap heap = {.arena = arena,
                 .program = program,
                 .lives = ARENA_NEW(arena, Life, program->buffers.count),
                 .due = ARENA_NEW(arena, int, program->instructions.count)};
    LIST_PUSH(arena, heap.holes, (Range){0, INT64_MAX});
    for (int64_t index = 0; index < program->instructions.count; index++) {
        Access accesses[MAX_ACCESSES];
        const int count = program_accesses(program, &program->instructions.items[index], accesses);
        for (int i = 0; i < count; i++)
            if (accesses[i].address->space == SPACE_TEMPORARIES)
                heap.lives[accesses[i].address->buffer] = (Life){.last = index, .region = -1};
        heap.due[index] = -1;
    }
    for (int buffer = 0; buffer < program->buffers.count; buffer++) {
        if (heap.lives[buffer].region == 0)
            continue; /* never touched */
        int *first = &heap.due[end_of_rest(program, heap.lives[buffer].last)];
        heap.lives[buffer].next_due = *first;
        *first = buffer;
    }
    bool backward = false;
    for (int64_t index = 0; index < program->instructions.count; index++) {
        play(&heap, index);
        backward |= program->instructions.items[index].backward;
    }
    if (!backward)
        program->temporary_bytes = regions_pack(&heap.regions, program->instructions.count, program->temporary_bytes);
    for (int64_t index = 0; index < program->instructions.count; index++)
        resolve_addresses(&heap, &program->instructions.items[index]);
}
