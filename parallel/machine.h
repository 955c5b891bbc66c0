/* A description of hardware, for estimating the time of a step. It is a flat YAML map; some are built in. */
#pragma once

#include "core/config/option.h"
#include "core/graph/backend.h"

typedef enum { MACHINE_CPU, MACHINE_CUDA } MachineKind;

/* Everything is for one rank. Bandwidths are in GB/s, each way. */
typedef struct {
    const char *name;
    MachineKind device;
    int64_t threads, per_machine;
    double memory_gib, host_memory_gib;
    bool fast_bf16;
    double fp32_tflops, bf16_tflops, attention_fp32_tflops, attention_bf16_tflops, efficiency;
    double memory_gbs, host_gbs, host_link_gbs, link_gbs, network_gbs;
    double launch_us, latency_us;
} Machine;

/* `name` is that of a built-in description, or a file. */
bool machine_load(Machine *out, Arena *arena, const char *name, Error *error);
/* The built-in description that is likeliest to be a backend's. */
const char *machine_guess(const Backend *backend);
/* As a file that machine_load reads, with each key's meaning. */
const char *machine_text(Arena *arena, const Machine *machine);
