#include "builder/layers/packer.h"

#include "builder/store/tree_scan.h"
#include "image/layer_read.h"
#include "support/parallel.h"

enum {
    MOST_LAYERS_PER_STEP = 40,
    JOBS_PER_STREAM = 3, /* reading and hashing one layer keeps about this many compressors fed */
    MOST_STREAMS = 4,
};

/* Half of what GHCR accepts, and about what can be uploaded in the ten minutes that it allows. */
#define DEFAULT_LAYER_BYTES UINT64_C(5000000000)
/* A smaller package may lose its own layer, in a step that has many. */
#define SMALLEST_PACKED_EARLY (64 * MIB)

struct Packer {
    PackerOptions options;
    Compressor *compressor;
    JobQueue *early; /* of Tree */
};

void packer_send_early(const Packer *packer, const Descriptor *blob)
{
    if (packer->options.on_early_layer)
        packer->options.on_early_layer(blob, packer->options.context);
}

static bool pack_early(void *tree, void *context, G_GNUC_UNUSED GError **error)
{
    const Packer *packer = context;
    const PackerOptions *options = &packer->options;
    g_autoptr(GPtrArray) entries = tree_scan(tree, NULL);
    g_autoptr(GPtrArray) parts =
        entries ? split_tree(tree, entries, packer_get_limits(packer, MOST_LAYERS_PER_STEP), NULL)
                : NULL;
    for (guint i = 0; parts && i < parts->len; i++) {
        const Part *part = parts->pdata[i];
        if (part->packages->len != 1 || part->size < SMALLEST_PACKED_EARLY)
            continue;
        g_autofree char *label = g_strconcat("packed ", part->packages->pdata[0], NULL);
        g_autoptr(Meter) meter = meter_new(label, part->size);
        g_autoptr(Layer) layer = layer_reuse_or_pack(options->store, tree, part->entries,
                                                     packer->compressor, meter, NULL);
        if (layer)
            packer_send_early(packer, layer->blob);
    }
    return true;
}

Packer *packer_new(const PackerOptions *options)
{
    Packer *packer = g_new0(Packer, 1);
    packer->options = *options;
    packer->compressor = compressor_new(options->compression, options->jobs);
    packer->early =
        job_queue_new(packer_count_streams(packer), pack_early, (GDestroyNotify)tree_unref, packer);
    return packer;
}

void packer_free(Packer *packer)
{
    if (!packer)
        return;
    compressor_cancel(packer->compressor);
    job_queue_free(packer->early);
    compressor_free(packer->compressor);
    g_free(packer);
}

Compressor *packer_get_compressor(const Packer *packer)
{
    return packer->compressor;
}

unsigned packer_count_streams(const Packer *packer)
{
    /* With two, one stream's wait for the disk leaves no core idle. */
    unsigned jobs = packer->options.jobs;
    return MIN(jobs, CLAMP(1 + jobs / JOBS_PER_STREAM, 2, MOST_STREAMS));
}

SplitLimits packer_get_limits(const Packer *packer, int spare)
{
    return (SplitLimits){ (guint)CLAMP(1 + spare, 1, MOST_LAYERS_PER_STEP),
                          packer->options.most_layer_bytes ?: DEFAULT_LAYER_BYTES,
                          (guint)layer_limits.entries / 2 /* so that it can be read */ };
}

bool packer_wants(const GPtrArray *entries)
{
    uint64_t size = 0;
    for (guint i = 0; i < entries->len; i++)
        size += ((Entry *)entries->pdata[i])->size;
    return size >= SMALLEST_PACKED_EARLY;
}

void packer_start_early(Packer *packer, Tree *tree)
{
    job_queue_take(packer->early, tree_ref(tree), NULL);
}
