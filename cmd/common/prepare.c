/* Lends the readers the ranks and a progress bar. */
#include "cmd/common/prepare.h"

#include "cmd/common/progress.h"

static void show_progress(void *context, int64_t done, int64_t total)
{
    Progress *progress = context;
    if (done == 0)
        *progress = progress_start("decoding picture", 0, total);
    else
        progress_show(progress, (double)done, "");
    if (done == total)
        progress_break(progress);
}

bool prepare_data(Dataset **out, DataOptions options, DataSplit split, World *world, Error *error)
{
    Progress progress = {0};
    options.decoding.world = world;
    options.decoding.progress = show_progress;
    options.decoding.context = &progress;
    const bool opened = dataset_open(out, &options, split, error);
    progress_break(&progress);
    return opened;
}
