/* What a model is: a table of keys, and functions that write its objective and its sampler as graphs for one device.
 * It never sees a rank, a device or a buffer. */
#pragma once

#include "core/base/schema.h"
#include "core/config/option.h"
#include "core/graph/compat.h"

/* The names by which graphs and the host exchange values, besides those of the data's columns. */
#define PORT_SAMPLE_IDS "sample_ids" /* in: I64, each sample's number in its stream */
#define PORT_LOSS "loss"             /* out: F32, each sample's loss */
#define PORT_CORRECT "correct"       /* out, from a classifier: F32, 1 for each sample that it gets right and else 0 */
#define PORT_SAMPLES "samples"       /* out: finished samples, like the subject column but F32 where that is U8 */
#define PORT_FRAME "frame"           /* out: the samples so far, once for each point of a trajectory */

typedef struct {
    uint64_t seed;
    double cfg;
    int64_t steps, skip_last;
    bool trajectory;
    bool given_noise; /* the input "noise" takes the place of drawn noise */
    double temperature;
    int64_t top_k;                      /* 0 allows every token */
    int64_t height, width, text_length; /* where the data does not fix them; in latent cells, and in tokens */
    double guidance;                    /* for a model that takes it as an input */

    /* For a flow model. Zeroed, these give Euler's steps from pure noise. Numbers from 0 to 1 are shares of noise. */
    bool heun;
    double shift;     /* of the steps, in place of the model's own */
    bool cfg_limited; /* only the calls from `cfg_low` to `cfg_high` are guided */
    double cfg_low, cfg_high;
    const struct Guide *guide; /* one of the model's, which stands in for the branch without the condition */
    const float *image;        /* a sample to start from, with noise added up to `strength` */
    double strength;
    const float *mask; /* like it: 1 where it is drawn afresh, and 0 where it is kept */
    /* Where those two are latents: the same as pictures, [3, H, W]. What is kept is pasted back after decoding. */
    const float *pixels, *pixel_mask;

    /* It shares the plan of the training, as a preview does. Of the segments before it only the text encoders have run.
     */
    bool beside_training;
} SampleOptions;

/* Which of those a model's sampler reads, besides the seed and `cfg`. */
enum {
    SAMPLER_STEPS = 1 << 0,  /* with skip_last, trajectory and given_noise */
    SAMPLER_TOKENS = 1 << 1, /* temperature and top_k */
    SAMPLER_PROMPT = 1 << 2, /* the size, the text's length and guidance */
};

/* A sampler is a list of phases, each a graph that runs some number of times. Variables carry state between them. */
typedef struct {
    Graph *graph;
    int64_t repeats;
} SamplerPhase;

typedef struct {
    Arena *arena;
    DType precision;
    Parameters *parameters;
    int64_t batch;
    SampleOptions options;
    LIST(SamplerPhase) phases;
    const struct Component *component; /* that each phase begins in */
} Sampler;

/* Appends a phase, and returns its empty graph. */
Graph *sampler_add_phase(Sampler *sampler, int64_t repeats);

/* A tensor of the original's `state_dict` that is no parameter here. */
typedef struct {
    const char *name;
    Shape shape;
    const float *values;
} Extra;

typedef LIST(Extra) Extras;

typedef struct Model Model;
struct Encoders;

typedef struct {
    const char *name, *summary;
    const Option *options; /* its keys under `model`, which fill a struct of `spec_bytes` */
    size_t spec_bytes;
    const char *columns[3]; /* those that synthetic data supplies for it, then NULL */
    /* Tensors of the original's `state_dict` that are no parameters here: globs, then NULL. Loading passes over them.
     */
    const char *unused[4];
    /* Adds those that the original's class cannot load a file without, for an export. May be NULL. */
    void (*extras)(Extras *extras, Arena *arena, const Model *model);
    /* Checks the keys against each other and against the data, and fills in the model's traits. */
    bool (*configure)(Model *model, Error *error);
    /* Returns each sample's loss. NULL for a model that is not trained here. */
    Value (*objective)(Graph *graph, const Model *model, int64_t batch, uint64_t seed);
    /* Adds phases whose last has the output PORT_SAMPLES. NULL for a model that generates nothing. */
    void (*sampler)(Sampler *sampler, const Model *model);
    unsigned sampler_reads; /* SAMPLER_ bits */
    SampleOptions sample_defaults;
    /* Columns that it reads from a `tensors` file, or from synthetic data, besides the usual ones: see
     * core/base/column.h. May be NULL. */
    const struct ColumnSpec *own_columns;
    const struct Pretrained *pretrained; /* see segment.h; NULL for a kind that is sampled only from runs */
    /* Says which frozen networks its data passes through: see models/pretrained/encoders.h. May be NULL. */
    bool (*encoders)(struct Encoders *out, Arena *arena, const void *spec, Error *error);
} ModelKind;

typedef struct {
    int64_t width;         /* what muP scales rates by */
    const char *subject;   /* the column that samples are like */
    const char *condition; /* the column that steers them: "labels", "cond", "text" or NULL */
    int64_t classes;       /* of "labels". It may differ from the data's, if model.classes is given. */
    int64_t vocab;         /* of "indices" */
    bool has_null;         /* it learns to do without the condition, as guidance requires */
    /* Tensor parallelism needs a number of ranks that divides `parts`, which the keys `parts_name` give. NULL if no
     * linear is marked as split. */
    int64_t parts;
    const char *parts_name;
    /* Where the options give a sample's height and width, these are multiples of so many cells. 0 if the data fixes
     * them. */
    int64_t size_multiple;
    bool takes_guidance;    /* its sampler reads the options' `guidance` */
    bool is_flow;           /* flow_configure sets it */
    int64_t aligned_layers; /* those that REPA may align, if the objective calls align_add_loss; otherwise 0 */
    double caption_dropout; /* how often training is given the empty caption in place of a sample's own */
} ModelTraits;

struct Model {
    const ModelKind *kind;
    Arena *arena;
    void *spec;         /* the kind's own struct */
    const void *method; /* what `configure` leaves for an objective and a sampler that several kinds share */
    Schema data;        /* all of the data's columns, with the limits that this model puts on them */
    ModelTraits traits;
    Parameters parameters;
    /* Of all components. A component's first embeds its input, its last holds its output, and those between are its
     * layers. */
    int blocks;
    int64_t rows;  /* that one sample gives its tallest matrix product: its tokens */
    Schema inputs; /* the columns that the objective reads */

    SampleOptions sample_defaults; /* the kind's, which `configure` may change; and the data's size */
    Schema conditions; /* the columns that the sampler reads, from the traits' condition on; but not encoded text */
    LIST(const char *) losses[2]; /* the ports of the objective's further terms: in validation, and in training */
    const bool *objective_reads;  /* by parameter */

    /* See component.h and segment.h. */
    LIST(struct Component *) components;
    const struct Component *main;
    const struct Component *goes_back_to; /* one that is entered after a later one, which no pipeline can do; or NULL */
    LIST(struct Segment *) segments;
    const struct Segment *sampler; /* the one that is the kind's */
    LIST(struct TextInput) text_inputs;
    LIST(struct Guide) guides;
    LIST(struct Addition) additions;
    struct Segment *features; /* turns pictures into what is scored, and is none of the `segments`; or NULL */
    LIST(const struct Lora *) loras;
};

/* Checks that a kind, its keys and the data fit together, and lists the parameters. The model works on its own copy of
 * `spec`, and lives in `arena`. */
bool model_open(Model *out, Arena *arena, const ModelKind *kind, const void *spec, const Schema *data, Error *error);
/* Opens the same model for data whose samples have another shape, without its guides. Refuses one whose parameters
 * depend on that. */
bool model_reshape(Model *out, const Model *model, const Schema *data, Error *error);
/* Refuses what this model's sampler cannot do, such as guidance without a null condition. */
bool model_check_sampling(const Model *model, const SampleOptions *options, Error *error);

/* The subject column as the sampler gives it: in the options' size, if it may vary and they have one, and F32 where the
 * data has U8. */
Column model_sample_column(const Model *model, const SampleOptions *options);
/* Those with which its samplers are first written, to declare their parameters. They guide, if it can. */
SampleOptions model_probe_options(const Model *model);

/* A graph for one sample that has all of the main component's layers: the objective, or else the sampler's longest
 * phase. */
Graph *model_probe(const Model *model, Arena *arena);
/* The graph that gives PORT_LOSS, which is the sum of all terms, and each of the `losses`, for one micro-batch of
 * training. */
Graph *model_objective(const Model *model, Arena *arena, DType precision, int64_t batch, uint64_t seed);
/* The same for validation. */
Graph *model_evaluation(const Model *model, Arena *arena, DType precision, int64_t batch, uint64_t seed);
Sampler model_sampler(const Model *model, Arena *arena, DType precision, int64_t batch, const SampleOptions *options);
