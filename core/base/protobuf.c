/* The wire format: a field is its number and type in groups of 7 bits, and then its value. */
#include "core/base/protobuf.h"

enum { WIRE_VARINT = 0, WIRE_DOUBLE = 1, WIRE_BYTES = 2, WIRE_FLOAT = 5 };

static void put_raw(Arena *arena, Protobuf *message, const void *bytes, int64_t size)
{
    for (int64_t i = 0; i < size; i++)
        LIST_PUSH(arena, *message, ((const uint8_t *)bytes)[i]);
}

static void put_varint(Arena *arena, Protobuf *message, uint64_t number)
{
    for (; number > 127; number >>= 7)
        LIST_PUSH(arena, *message, (uint8_t)(number | 128));
    LIST_PUSH(arena, *message, (uint8_t)number);
}

void protobuf_integer(Arena *arena, Protobuf *message, unsigned field, int64_t number)
{
    put_varint(arena, message, field << 3 | WIRE_VARINT);
    put_varint(arena, message, (uint64_t)number);
}

void protobuf_float(Arena *arena, Protobuf *message, unsigned field, float number)
{
    put_varint(arena, message, field << 3 | WIRE_FLOAT);
    put_raw(arena, message, &number, sizeof number);
}

void protobuf_double(Arena *arena, Protobuf *message, unsigned field, double number)
{
    put_varint(arena, message, field << 3 | WIRE_DOUBLE);
    put_raw(arena, message, &number, sizeof number);
}

void protobuf_bytes(Arena *arena, Protobuf *message, unsigned field, const void *bytes, int64_t size)
{
    put_varint(arena, message, field << 3 | WIRE_BYTES);
    put_varint(arena, message, (uint64_t)size);
    put_raw(arena, message, bytes, size);
}
