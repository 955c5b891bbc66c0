/* Times opening a folder or an archive of pictures, and the loader's rate from the cache on one thread, shuffled and
 * flipped.
 *
 *     make build/tests/bench_loader && build/tests/bench_loader PATH CACHE
 *
 * The first run with a CACHE decodes, and the next only looks the files over. Times are CPU time, of all threads. */
#include "core/base/text.h"
#include "data/loader.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

enum { BATCH = 256, BATCHES = 400 };

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static bool time_loader(const Dataset *dataset, Error *error)
{
    const double start = cpu_seconds();
    Loader *loader = NULL;
    bool good = loader_open(&loader, dataset, (LoaderOptions){.shuffle = true, .flip = true, .count = BATCH}, error);
    for (int i = 0; good && i < BATCHES; i++)
        good = loader_next(loader, &(Batch){0}, error);
    loader_close(loader);
    if (good)
        printf("%.0f samples a second\n", BATCH * BATCHES / (cpu_seconds() - start));
    return good;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: bench_loader PATH CACHE\n");
        return FAULT_INPUT;
    }
    DataOptions options = {.path = argv[1], .cache = argv[2], .divide_by = 1};
    while (!text_equal(data_kind_names[options.kind], "images"))
        options.kind++;
    Dataset *dataset = NULL;
    Error error;
    const double start = cpu_seconds();
    bool good = dataset_open(&dataset, &options, DATA_TRAIN, &error);
    struct rusage usage;
    if (good && getrusage(RUSAGE_SELF, &usage) == 0)
        printf("%" PRId64 " pictures opened in %.2f s, with a peak of %s\n", dataset_rows(dataset),
               cpu_seconds() - start, text_bytes(usage.ru_maxrss * 1024).text);
    good = good && time_loader(dataset, &error);
    dataset_close(dataset);
    if (!good)
        fprintf(stderr, "%s\n", error.message);
    return good ? 0 : (int)error.fault;
}
