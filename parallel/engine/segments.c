/* Gives each segment its layout and its batches. */
#include "parallel/engine/segments.h"

/* It is split as far as it can be among the ranks that the kind's sampler gives one sample. Ranks that this leaves over
 * take other samples. */
static Parallel layout_of(const Segment *segment, Parallel wanted)
{
    Parallel parallel = NOT_PARALLEL;
    if (segment->component->parts) {
        parallel.tp = common_divisor(wanted.tp * wanted.pp, segment->component->parts);
        parallel.data = wanted.data;
        parallel.offload = wanted.offload;
    }
    return parallel;
}

static Samplings samplings_of(Arena *arena, const Segment *segment, const SamplingRequest *request,
                              const Tiling *tiling)
{
    Samplings samplings = {0};
    Sampling sampling = request->sampling;
    SampleOptions *options = &sampling.options;
    if (segment == request->model->sampler) {
        LIST_PUSH(arena, samplings, sampling);
        options->skip_last = int_max(0, options->steps - request->warmup);
        options->trajectory = false;
        if (request->warmup > 0)
            LIST_PUSH(arena, samplings, sampling);
        return samplings;
    }
    sampling.batch = 1;
    if (segment->makes)
        LIST_PUSH(arena, samplings, sampling);
    for (int64_t i = 0; !segment->makes && i < tiling->shapes.count; i++) {
        options->height = tiling->shapes.items[i].dim[1];
        options->width = tiling->shapes.items[i].dim[2];
        LIST_PUSH(arena, samplings, sampling);
    }
    return samplings;
}

SegmentRequests segment_requests(Arena *arena, const SamplingRequest *request)
{
    const Model *model = request->model;
    const Segment *decoder = model_decoder(model);
    SegmentRequests requests = {0};
    if (request->decodes)
        requests.tiling =
            tiling_make(arena, decoder, model_sample_column(model, &request->sampling.options).shape, request->tiled);
    for (int64_t i = 0; i < model->segments.count - (decoder && !request->decodes); i++) {
        const Segment *segment = model->segments.items[i];
        const Parallel parallel = segment == model->sampler ? request->parallel : layout_of(segment, request->parallel);
        const Samplings samplings = samplings_of(arena, segment, request, &requests.tiling);
        requests.sampler = segment == model->sampler ? i : requests.sampler;
        LIST_PUSH(arena, requests.each,
                  (PlanRequest){.model = model,
                                .samplings = samplings.items,
                                .sampling_count = samplings.count,
                                .segment = segment,
                                .parallel = arena_copy(arena, &parallel, sizeof parallel)});
    }
    return requests;
}
