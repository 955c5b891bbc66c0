/* Writes Protocol Buffers messages, a field at a time. */
#pragma once

#include "core/base/arena.h"

/* Zeroed, it is empty. */
typedef LIST(uint8_t) Protobuf;

void protobuf_integer(Arena *arena, Protobuf *message, unsigned field, int64_t number);
void protobuf_float(Arena *arena, Protobuf *message, unsigned field, float number);
void protobuf_double(Arena *arena, Protobuf *message, unsigned field, double number);
/* A string, or another message. */
void protobuf_bytes(Arena *arena, Protobuf *message, unsigned field, const void *bytes, int64_t size);
