/* The pickle machine: a stack, marks in it and a memo, driven by a table of opcodes. It never recurses. */
#include "core/io/pickle.h"

#include "core/base/text.h"

#include <inttypes.h>
#include <string.h>

typedef enum {
    DO_REFUSE,
    DO_NOTHING,
    DO_STOP,
    DO_MARK,
    DO_POP,
    DO_DUPLICATE,
    DO_MEMOISE,
    DO_PUT,
    DO_GET,
    DO_OTHER,
    DO_CONSTANT,
    DO_UNSIGNED,
    DO_SIGNED,
    DO_TEXT,
    DO_COLLECT,
    DO_EXTEND,
    DO_NAME,
    DO_CALL,
    DO_BUILD,
} Action;

enum { TO_MARK = -1 };

typedef struct {
    Action action;
    int width;       /* bytes of operand */
    bool counted;    /* those bytes give the length of the real operand, which follows */
    bool line;       /* or else the operand is the rest of a line */
    int takes;       /* values off the stack, or TO_MARK */
    PickleKind kind; /* for DO_COLLECT */
    int constant;
} Opcode;

/* Under the names that Python's pickletools gives them. */
static const Opcode opcodes[256] = {
    [0x80] = {DO_NOTHING, .width = 1},                             /* PROTO */
    [0x95] = {DO_NOTHING, .width = 8},                             /* FRAME */
    ['.'] = {DO_STOP, .takes = 1},                                 /* STOP */
    ['('] = {.action = DO_MARK},                                   /* MARK */
    ['0'] = {DO_POP, .takes = 1},                                  /* POP */
    ['1'] = {DO_POP, .takes = TO_MARK},                            /* POP_MARK */
    ['2'] = {.action = DO_DUPLICATE},                              /* DUP */
    [0x94] = {.action = DO_MEMOISE},                               /* MEMOIZE */
    ['q'] = {DO_PUT, .width = 1},                                  /* BINPUT */
    ['r'] = {DO_PUT, .width = 4},                                  /* LONG_BINPUT */
    ['h'] = {DO_GET, .width = 1},                                  /* BINGET */
    ['j'] = {DO_GET, .width = 4},                                  /* LONG_BINGET */
    ['N'] = {.action = DO_OTHER},                                  /* NONE */
    ['G'] = {DO_OTHER, .width = 8},                                /* BINFLOAT */
    ['I'] = {DO_OTHER, .line = true},                              /* INT, which Python 2 writes beyond 32 bits */
    [0x88] = {DO_CONSTANT, .constant = 1},                         /* NEWTRUE */
    [0x89] = {DO_CONSTANT, .constant = 0},                         /* NEWFALSE */
    ['K'] = {DO_UNSIGNED, .width = 1},                             /* BININT1 */
    ['M'] = {DO_UNSIGNED, .width = 2},                             /* BININT2 */
    ['J'] = {DO_SIGNED, .width = 4},                               /* BININT */
    [0x8a] = {DO_SIGNED, .width = 1, .counted = true},             /* LONG1 */
    [0x8b] = {DO_SIGNED, .width = 4, .counted = true},             /* LONG4 */
    ['U'] = {DO_TEXT, .width = 1, .counted = true},                /* SHORT_BINSTRING */
    ['T'] = {DO_TEXT, .width = 4, .counted = true},                /* BINSTRING */
    [0x8c] = {DO_TEXT, .width = 1, .counted = true},               /* SHORT_BINUNICODE */
    ['X'] = {DO_TEXT, .width = 4, .counted = true},                /* BINUNICODE */
    [0x8d] = {DO_TEXT, .width = 8, .counted = true},               /* BINUNICODE8 */
    ['C'] = {DO_TEXT, .width = 1, .counted = true},                /* SHORT_BINBYTES */
    ['B'] = {DO_TEXT, .width = 4, .counted = true},                /* BINBYTES */
    [0x8e] = {DO_TEXT, .width = 8, .counted = true},               /* BINBYTES8 */
    [0x96] = {DO_TEXT, .width = 8, .counted = true},               /* BYTEARRAY8 */
    [')'] = {DO_COLLECT, .kind = PICKLE_LIST},                     /* EMPTY_TUPLE */
    [']'] = {DO_COLLECT, .kind = PICKLE_LIST},                     /* EMPTY_LIST */
    [0x8f] = {DO_COLLECT, .kind = PICKLE_LIST},                    /* EMPTY_SET */
    ['}'] = {DO_COLLECT, .kind = PICKLE_DICT},                     /* EMPTY_DICT */
    [0x85] = {DO_COLLECT, .takes = 1, .kind = PICKLE_LIST},        /* TUPLE1 */
    [0x86] = {DO_COLLECT, .takes = 2, .kind = PICKLE_LIST},        /* TUPLE2 */
    [0x87] = {DO_COLLECT, .takes = 3, .kind = PICKLE_LIST},        /* TUPLE3 */
    ['t'] = {DO_COLLECT, .takes = TO_MARK, .kind = PICKLE_LIST},   /* TUPLE */
    ['l'] = {DO_COLLECT, .takes = TO_MARK, .kind = PICKLE_LIST},   /* LIST */
    [0x91] = {DO_COLLECT, .takes = TO_MARK, .kind = PICKLE_LIST},  /* FROZENSET */
    ['d'] = {DO_COLLECT, .takes = TO_MARK, .kind = PICKLE_DICT},   /* DICT */
    ['o'] = {DO_COLLECT, .takes = TO_MARK, .kind = PICKLE_OBJECT}, /* OBJ */
    [0x93] = {DO_COLLECT, .takes = 2, .kind = PICKLE_GLOBAL},      /* STACK_GLOBAL */
    ['Q'] = {DO_COLLECT, .takes = 1, .kind = PICKLE_PERSISTENT},   /* BINPERSID */
    ['a'] = {DO_EXTEND, .takes = 1},                               /* APPEND */
    ['s'] = {DO_EXTEND, .takes = 2},                               /* SETITEM */
    ['e'] = {DO_EXTEND, .takes = TO_MARK},                         /* APPENDS */
    ['u'] = {DO_EXTEND, .takes = TO_MARK},                         /* SETITEMS */
    [0x90] = {DO_EXTEND, .takes = TO_MARK},                        /* ADDITEMS */
    ['c'] = {DO_NAME, .line = true},                               /* GLOBAL */
    ['R'] = {DO_CALL, .takes = 2},                                 /* REDUCE */
    [0x81] = {DO_CALL, .takes = 2},                                /* NEWOBJ */
    [0x92] = {DO_CALL, .takes = 3},                                /* NEWOBJ_EX */
    ['b'] = {DO_BUILD, .takes = 1},                                /* BUILD */
};

typedef struct {
    Arena *arena;
    Mapping rest;
    int64_t steps;
    LIST(Pickled *) stack;
    LIST(int64_t) marks;
    LIST(Pickled *) memo;
    /* Of the opcode being run. What it took lies just past the stack's top, so a push overwrites it. */
    Mapping operand;
    Pickled **taken;
    int64_t taken_count;
} Machine;

/* Little-endian, from at most eight bytes. */
static uint64_t to_unsigned(Mapping bytes)
{
    uint64_t number = 0;
    for (int64_t i = 0; i < bytes.size; i++)
        number |= (uint64_t)bytes.bytes[i] << 8 * i;
    return number;
}

static int64_t to_signed(Mapping bytes)
{
    const bool extends = bytes.size > 0 && bytes.size < 8 && bytes.bytes[bytes.size - 1] & 0x80;
    return (int64_t)(to_unsigned(bytes) | (extends ? UINT64_MAX << 8 * bytes.size : 0));
}

static bool read_bytes(Machine *machine, uint64_t count)
{
    if (count > (uint64_t)machine->rest.size)
        return false;
    machine->operand = (Mapping){machine->rest.bytes, (int64_t)count};
    machine->rest = (Mapping){machine->rest.bytes + count, machine->rest.size - (int64_t)count};
    return true;
}

static bool read_line(Machine *machine)
{
    const uint8_t *end = memchr(machine->rest.bytes, '\n', (size_t)machine->rest.size);
    if (!end || !read_bytes(machine, (uint64_t)(end + 1 - machine->rest.bytes)))
        return false;
    machine->operand.size--;
    return true;
}

static bool read_operand(Machine *machine, const Opcode *opcode)
{
    if (opcode->line)
        return read_line(machine);
    return read_bytes(machine, (uint64_t)opcode->width) &&
           (!opcode->counted || read_bytes(machine, to_unsigned(machine->operand)));
}

/* How many values lie above the newest mark, which hides those below it. */
static int64_t depth(const Machine *machine)
{
    return machine->stack.count - (machine->marks.count ? machine->marks.items[machine->marks.count - 1] : 0);
}

static bool take(Machine *machine, int count)
{
    if (count == TO_MARK ? machine->marks.count == 0 : count > depth(machine))
        return false;
    machine->taken_count = count == TO_MARK ? depth(machine) : count;
    machine->marks.count -= count == TO_MARK;
    machine->stack.count -= machine->taken_count;
    machine->taken = machine->taken_count ? machine->stack.items + machine->stack.count : NULL;
    return true;
}

static Pickled *create(Machine *machine, Pickled value)
{
    return arena_copy(machine->arena, &value, sizeof value);
}

static bool push(Machine *machine, Pickled *value)
{
    if (value)
        LIST_PUSH(machine->arena, machine->stack, value);
    return value;
}

/* Adds what was taken. Returns NULL if `target` cannot hold it. */
static Pickled *extend(Machine *machine, Pickled *target)
{
    if (!target || target->kind < PICKLE_LIST || (target->kind == PICKLE_DICT && machine->taken_count % 2))
        return NULL;
    for (int64_t i = 0; i < machine->taken_count; i++)
        LIST_PUSH(machine->arena, target->items, machine->taken[i]);
    return target;
}

/* Picklers number their memo in order, so a number cannot outrun the opcodes. */
static bool remember(Machine *machine, uint64_t index, Pickled *value)
{
    if (!value || index > (uint64_t)machine->steps)
        return false;
    while ((uint64_t)machine->memo.count <= index)
        LIST_PUSH(machine->arena, machine->memo, NULL);
    machine->memo.items[index] = value;
    return true;
}

static bool push_global(Machine *machine)
{
    Pickled *texts[] = {create(machine, (Pickled){PICKLE_TEXT, .text = machine->operand}), NULL};
    if (!read_line(machine))
        return false;
    texts[1] = create(machine, (Pickled){PICKLE_TEXT, .text = machine->operand});
    /* It stands for three opcodes of later protocols, and takes their memory. */
    machine->steps += 2;
    return push(machine, create(machine, (Pickled){PICKLE_GLOBAL,
                                                   .items = {arena_copy(machine->arena, texts, sizeof texts), 2, 2}}));
}

static bool act(Machine *machine, const Opcode *opcode)
{
    const Mapping operand = machine->operand;
    Pickled *top = machine->stack.items && depth(machine) ? machine->stack.items[machine->stack.count - 1] : NULL;
    switch (opcode->action) {
    case DO_MARK: LIST_PUSH(machine->arena, machine->marks, machine->stack.count); return true;
    case DO_DUPLICATE: return push(machine, top);
    case DO_MEMOISE: return remember(machine, (uint64_t)machine->memo.count, top);
    case DO_PUT: return remember(machine, to_unsigned(operand), top);
    case DO_GET:
        return to_unsigned(operand) < (uint64_t)machine->memo.count &&
               push(machine, machine->memo.items[to_unsigned(operand)]);
    case DO_OTHER: return push(machine, create(machine, (Pickled){.kind = PICKLE_OTHER}));
    case DO_CONSTANT: return push(machine, create(machine, (Pickled){PICKLE_INTEGER, .integer = opcode->constant}));
    case DO_UNSIGNED:
        return push(machine, create(machine, (Pickled){PICKLE_INTEGER, .integer = (int64_t)to_unsigned(operand)}));
    case DO_SIGNED:
        return push(machine,
                    create(machine, operand.size > 8 ? (Pickled){.kind = PICKLE_OTHER}
                                                     : (Pickled){PICKLE_INTEGER, .integer = to_signed(operand)}));
    case DO_TEXT: return push(machine, create(machine, (Pickled){PICKLE_TEXT, .text = operand}));
    case DO_COLLECT: return push(machine, extend(machine, create(machine, (Pickled){.kind = opcode->kind})));
    case DO_EXTEND: return extend(machine, top);
    case DO_NAME: return push_global(machine);
    case DO_CALL:
        return machine->taken && push(machine, create(machine, (Pickled){PICKLE_OBJECT, .callee = machine->taken[0],
                                                                         .arguments = machine->taken[1]}));
    case DO_BUILD:
        if (machine->taken && pickled_is(top, PICKLE_OBJECT))
            top->state = machine->taken[0];
        return top;
    default: return opcode->action != DO_REFUSE;
    }
}

bool pickle_read(const Pickled **out, Arena *arena, Mapping input, Error *error)
{
    if (input.size < 2 || input.bytes[0] != 0x80 || input.bytes[1] < 2 || input.bytes[1] > 5)
        return error_input(error, "this is not a pickle of protocol 2 to 5; download or save it again");
    Machine machine = {.arena = arena, .rest = input};
    while (machine.steps++ < PICKLE_MAX_OPCODES) {
        const int64_t place = input.size - machine.rest.size;
        const Opcode *opcode = read_bytes(&machine, 1) ? &opcodes[*machine.operand.bytes] : NULL;
        if (!opcode || !read_operand(&machine, opcode))
            return error_input(error, "the pickle is truncated; copy or download it again");
        if (!take(&machine, opcode->takes) || !act(&machine, opcode))
            return error_input(error, "the pickle is damaged at byte %" PRId64 "; copy or download it again", place);
        if (opcode->action == DO_STOP && machine.taken) {
            *out = machine.taken[0];
            return true;
        }
    }
    return error_input(error, "the pickle has more than %d opcodes; save only what is needed", PICKLE_MAX_OPCODES);
}

bool pickled_is(const Pickled *value, PickleKind kind)
{
    return value && value->kind == kind;
}

static bool pickled_is_text(const Pickled *value, const char *text)
{
    return pickled_is(value, PICKLE_TEXT) && (size_t)value->text.size == strlen(text) &&
           memcmp(value->text.bytes, text, strlen(text)) == 0;
}

bool pickled_is_global(const Pickled *value, const char *name)
{
    return pickled_is(value, PICKLE_GLOBAL) && pickled_is_text(pickled_item(value, 1), name);
}

const Pickled *pickled_call(const Pickled *value, const char *name)
{
    return pickled_is(value, PICKLE_OBJECT) && pickled_is_global(value->callee, name) ? value->arguments : NULL;
}

const Pickled *pickled_item(const Pickled *value, int64_t index)
{
    return value && index < value->items.count ? value->items.items[index] : NULL;
}

const Pickled *pickled_find(const Pickled *value, const char *key)
{
    if (!pickled_is(value, PICKLE_DICT) && !pickled_is(value, PICKLE_OBJECT))
        return NULL;
    for (int64_t pair = value->items.count / 2 - 1; pair >= 0; pair--)
        if (pickled_is_text(value->items.items[2 * pair], key))
            return value->items.items[2 * pair + 1];
    return NULL;
}

bool pickled_count(int64_t *out, const Pickled *value)
{
    *out = pickled_is(value, PICKLE_INTEGER) ? value->integer : -1;
    return *out >= 0;
}

const char *pickled_text(Arena *arena, const Pickled *value, int64_t longest)
{
    if (!pickled_is(value, PICKLE_TEXT) || value->text.size > longest ||
        memchr(value->text.bytes, 0, (size_t)value->text.size))
        return NULL;
    return memcpy(ARENA_NEW(arena, char, value->text.size + 1), value->text.bytes, (size_t)value->text.size);
}

bool pickled_matrix(ByteMatrix *out, const Pickled *value)
{
    /* Protocol 5 passes (bytes, type, shape, order). Before it, the state is (1, shape, type, is Fortran's, bytes). */
    const Pickled *passed = pickled_call(value, "_frombuffer");
    const Pickled *parts = pickled_call(value, "_reconstruct") ? value->state : passed;
    const Pickled *bytes = pickled_item(parts, passed ? 0 : 4), *type = pickled_item(parts, passed ? 1 : 2);
    const Pickled *shape = pickled_item(parts, passed ? 2 : 1), *order = pickled_item(parts, 3);
    int64_t size = 0;
    if (!pickled_is(bytes, PICKLE_TEXT) || !pickled_is_text(pickled_item(pickled_call(type, "dtype"), 0), "u1") ||
        !pickled_count(&out->rows, pickled_item(shape, 0)) || !pickled_count(&out->columns, pickled_item(shape, 1)) ||
        pickled_item(shape, 2) || __builtin_mul_overflow(out->rows, out->columns, &size) || size != bytes->text.size)
        return false;
    const bool by_columns = pickled_is(order, PICKLE_INTEGER) ? order->integer != 0 : pickled_is_text(order, "F");
    out->bytes = bytes->text.bytes;
    out->row_stride = by_columns ? 1 : out->columns;
    out->column_stride = by_columns ? out->rows : 1;
    return true;
}
