/* The keys of a hardware description, and those that are built in. */
#include "parallel/machine.h"

#include "core/base/integer.h"

#include <string.h>

static const char *const kind_names[] = {"cpu", "cuda", NULL};

static const Option machine_options[] = {
    {"name", OPTION_TEXT(Machine, name), .help = "what reports call it"},
    {"device", OPTION_CHOICE(Machine, device, kind_names), .fallback = "cuda", .help = "cpu or cuda"},
    {"threads", OPTION_INT(Machine, threads), .fallback = "1", .min = 1, .max = 1024,
     .help = "of a rank on a CPU, at the rates below"},
    {"per_machine", OPTION_INT(Machine, per_machine), .fallback = "8", .min = 1, .max = 1e6,
     .help = "ranks in one machine"},
    {"memory_gib", OPTION_REAL(Machine, memory_gib), .above_min = true, .max = 1e6,
     .help = "of one GPU, or of the machine for a CPU"},
    {"host_memory_gib", OPTION_REAL(Machine, host_memory_gib), .fallback = "1024", .above_min = true, .max = 1e6,
     .help = "of the machine that holds the GPUs"},
    {"fast_bf16", OPTION_BOOL(Machine, fast_bf16), .fallback = "true", .help = "run.precision=auto takes bf16 on it"},
    {"fp32_tflops", OPTION_REAL(Machine, fp32_tflops), .above_min = true, .help = "of large matmuls, without TF32"},
    {"bf16_tflops", OPTION_REAL(Machine, bf16_tflops), .above_min = true, .help = "the same in bf16, without sparsity"},
    {"attention_fp32_tflops", OPTION_REAL(Machine, attention_fp32_tflops), .fallback = "null", .above_min = true,
     .help = "of attention; by default 0.6 of the matmuls'"},
    {"attention_bf16_tflops", OPTION_REAL(Machine, attention_bf16_tflops), .fallback = "null", .above_min = true,
     .help = "the same in bf16"},
    {"efficiency", OPTION_REAL(Machine, efficiency), .fallback = "0.7", .above_min = true, .max = 1,
     .help = "the share of every rate that real work reaches: assumed for peak figures, and 1 for measured ones"},
    {"memory_gbs", OPTION_REAL(Machine, memory_gbs), .above_min = true,
     .help = "read and written by kernels that are bound by memory"},
    {"host_gbs", OPTION_REAL(Machine, host_gbs), .fallback = "50", .above_min = true,
     .help = "the same for an offloaded update on the host"},
    {"host_link_gbs", OPTION_REAL(Machine, host_link_gbs), .fallback = "32", .above_min = true,
     .help = "between a device and its host"},
    {"link_gbs", OPTION_REAL(Machine, link_gbs), .fallback = "16", .above_min = true,
     .help = "from a rank to others in its machine"},
    {"network_gbs", OPTION_REAL(Machine, network_gbs), .fallback = "1.25", .above_min = true,
     .help = "from a rank to other machines"},
    {"launch_us", OPTION_REAL(Machine, launch_us), .fallback = "3", .help = "the least that a kernel takes"},
    {"latency_us", OPTION_REAL(Machine, latency_us), .fallback = "10", .help = "of each hop of a collective"},
    {0},
};

/* GPUs have their makers' peak figures, in the usual machine for each. `marker` is in the name that a driver reports.
 */
static const struct {
    const char *key, *marker, *yaml;
} built_in[] = {
    {"a100", "A100",
     "{name: A100 80 GB SXM, memory_gib: 79, fp32_tflops: 19.5, bf16_tflops: 312, memory_gbs: 2039, link_gbs: 300, "
     "network_gbs: 25}"},
    {"h100", "H100",
     "{name: H100 SXM, memory_gib: 79, fp32_tflops: 67, bf16_tflops: 989, memory_gbs: 3350, host_link_gbs: 64, "
     "link_gbs: 450, network_gbs: 50, host_memory_gib: 2048}"},
    {"h200", "H200",
     "{name: H200 SXM, memory_gib: 139, fp32_tflops: 67, bf16_tflops: 989, memory_gbs: 4800, host_link_gbs: 64, "
     "link_gbs: 450, network_gbs: 50, host_memory_gib: 2048}"},
    {"b200", "B200",
     "{name: B200, memory_gib: 178, fp32_tflops: 75, bf16_tflops: 2250, memory_gbs: 8000, host_link_gbs: 64, link_gbs: "
     "900, network_gbs: 50, host_memory_gib: 2048}"},
    {"l40s", "L40S",
     "{name: L40S, memory_gib: 44, fp32_tflops: 91.6, bf16_tflops: 362, memory_gbs: 864, link_gbs: 32, network_gbs: "
     "12.5, per_machine: 4, host_memory_gib: 384}"},
    {"rtx4090", "RTX",
     "{name: RTX 4090, memory_gib: 23.5, fp32_tflops: 82.6, bf16_tflops: 165, memory_gbs: 1008, per_machine: 2, "
     "host_memory_gib: 128}"},
    {"rtx4060", "RTX 4060",
     "{name: RTX 4060, memory_gib: 7.6, fp32_tflops: 15.1, bf16_tflops: 30, memory_gbs: 272, host_link_gbs: 16, "
     "per_machine: 1, host_memory_gib: 32}"},
    {"cpu", NULL,
     "{name: a typical CPU core, device: cpu, memory_gib: 64, fast_bf16: false, fp32_tflops: 0.1, bf16_tflops: 0.1, "
     "efficiency: 1, memory_gbs: 15, host_gbs: 15, host_link_gbs: 15, link_gbs: 5, latency_us: 5}"},
};

static bool find_tree(Branch *out, Arena *arena, const char *name, Error *error)
{
    const char *keys[COUNT_OF(built_in)];
    *out = (Branch){.key = "hardware", .origin = {.source = name}};
    for (int i = 0; i < COUNT_OF(built_in); i++) {
        keys[i] = built_in[i].key;
        if (strcasecmp(name, keys[i]) == 0)
            return tree_parse(&out->value, arena, built_in[i].yaml, name, error);
    }
    if (!path_is_file(name))
        return error_input(error, "the hardware '%s' is neither a file nor built in; %s", name,
                           suggest_among(arena, name, keys, COUNT_OF(keys)));
    return tree_load(&out->value, arena, name, error);
}

bool machine_load(Machine *out, Arena *arena, const char *name, Error *error)
{
    Branch map;
    if (!find_tree(&map, arena, name, error) || !options_read(out, machine_options, map, arena, error))
        return false;
    if (out->attention_fp32_tflops == OPTION_UNSET)
        out->attention_fp32_tflops = 0.6 * out->fp32_tflops;
    if (out->attention_bf16_tflops == OPTION_UNSET)
        out->attention_bf16_tflops = 0.6 * out->bf16_tflops;
    return true;
}

const char *machine_guess(const Backend *backend)
{
    const char *key = backend->host == backend ? "cpu" : "a100";
    for (int i = 0; i < COUNT_OF(built_in); i++)
        if (built_in[i].marker && strstr(backend->description.text, built_in[i].marker))
            key = built_in[i].key;
    return key;
}

const char *machine_text(Arena *arena, const Machine *machine)
{
    const char *text = "";
    for (const Option *option = machine_options; option->key; option++)
        text =
            text_format(arena, "%s%-36s # %s\n", text,
                        text_format(arena, "%s: %s", option->key, option_text(arena, option, machine)), option->help);
    return text;
}
