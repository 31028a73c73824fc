/* Values for Dask's Helm chart, and for RAPIDS's, which has that one inside. */
#include "builder/emit/placement.h"
#include "builder/emit/template.h"
#include "support/embed.h"

EMBED_FILE(chart_heading, "builder/emit/data/chart_heading.yaml");
EMBED_FILE(dask_template, "builder/emit/data/dask.yaml");

/* NULL leaves the choice to the chart. */
static const char *choose_worker(Emitter *emitter)
{
    if (emitter_lacks_program(emitter, "dask-scheduler")) {
        if (emitter_lacks_program(emitter, "dask"))
            emitter_warn(emitter, "the image has no Dask; add 'conda: [dask, distributed]'");
        else
            emitter_warn(emitter, "the image has no dask-scheduler, which charts from before "
                                  "July 2026 run; use a newer chart, or 'distributed<2026.6'");
    }
    if (!emitter_lacks_program(emitter, "dask-cuda-worker"))
        return "dask-cuda-worker";
    emitter_warn(emitter, "the image has no dask-cuda-worker, so workers will not manage their "
                          "GPUs' memory; add the package dask-cuda");
    return emitter_lacks_program(emitter, "dask-worker") ? NULL : "dask-worker";
}

static void gather_values(Emitter *emitter, const char *chart)
{
    const Reference *reference = emitter->request->address->reference;
    g_autofree char *repository = reference_dup_repository(reference);
    const char *secret = emitter->options->registry_secret;
    emitter_set(emitter, "chart", chart);
    emitter_set(emitter, "repository", repository);
    /* The chart has no key for a digest. Beside one, the tag is only for people to read. */
    emitter_take(
        emitter, "tag",
        json_sprintf("%s@%s", reference->tag ?: "pinned", emitter->request->image->pin.text));
    emitter_take(emitter, "pull_secrets", secret ? json_pack("[{s:s}]", "name", secret) : NULL);
    emitter_take(emitter, "gpus", json_pack("{s:i}", GPU_RESOURCE, emitter->gpu_count));
    emitter_set(emitter, "worker_program", choose_worker(emitter));
    placement_allow_target(emitter);

    bool lacks_notebook = emitter_lacks_program(emitter, "jupyter-lab");
    if (lacks_notebook)
        emitter_warn(emitter, "the image has no jupyter-lab, so the chart's notebook is turned "
                              "off; add the package jupyterlab to keep it");
    emitter_take(emitter, lacks_notebook ? "lacks_notebook" : "has_notebook", json_true());
    template_fill(emitter->text, chart_heading, emitter->values);
    g_string_append_c(emitter->text, '\n');
}

bool emit_dask(Emitter *emitter, G_GNUC_UNUSED GError **error)
{
    gather_values(emitter, "Dask's Helm chart");
    template_fill(emitter->text, dask_template, emitter->values);
    return true;
}

bool emit_rapids(Emitter *emitter, G_GNUC_UNUSED GError **error)
{
    gather_values(emitter, "RAPIDS's Helm chart");
    /* This chart gives the notebook a GPU too. */
    json_t *values = emitter->values;
    json_object_set(values, "notebook_selector", json_object_get(values, "node_selector"));
    json_object_set(values, "notebook_affinity", json_object_get(values, "affinity"));

    g_autoptr(GString) nested = g_string_new("dask:\n");
    g_string_append(nested, dask_template);
    g_string_replace(nested, "\n", "\n  ", 0);
    template_fill(emitter->text, nested->str, values);
    return true;
}
