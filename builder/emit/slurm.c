/* A batch script that converts the image once, and runs it with Apptainer or enroot. */
#include "builder/emit/emitter.h"
#include "image/config.h"
#include "support/text.h"

typedef struct {
    const char *name;
    const char *suffix;
    const char *reads_zstd_from;
    const char *convert; /* $source to $draft/image */
    const char *run;     /* $image, with "$@" to follow */
} Runtime;

static const Runtime apptainer = {
    .name = "apptainer",
    .suffix = "sif",
    .reads_zstd_from = "1.4",
    .convert = "apptainer build \"$draft/image\" \"$source\"",
    .run =
        "# The home folder is mounted, so keep its ~/.local packages out of the image's Python.\n"
        "exec apptainer run --nv --no-eval --env PYTHONNOUSERSITE=1 \"$image\""
};

static const Runtime enroot = {
    .name = "enroot",
    .suffix = "sqsh",
    .reads_zstd_from = "4.0",
    .convert = "enroot import --output \"$draft/image\" \"$source\"",
    .run = "# The job's folder is /mnt/job in the container.\n"
           "exec enroot start --mount .:/mnt/job --env NVIDIA_VISIBLE_DEVICES=all \\\n"
           "    ${CUDA_VISIBLE_DEVICES:+--env CUDA_VISIBLE_DEVICES} -- \"$image\""
};

static const Runtime *choose_runtime(const EmitRequest *request, GError **error)
{
    const char *name = request->options->runtime ?: apptainer.name;
    if (g_ascii_strcasecmp(name, apptainer.name) == 0)
        return &apptainer;
    if (g_ascii_strcasecmp(name, enroot.name) != 0)
        error_set(error, ERROR_USAGE, "--runtime is apptainer or enroot, not '%s'", name);
    else if (!request->address->reference)
        error_set(error, ERROR_USAGE, "enroot imports only from a registry");
    else
        return &enroot;
    return NULL;
}

static char *dup_source(const Emitter *emitter, const Runtime *runtime)
{
    const Address *address = emitter->request->address;
    /* Apptainer 1.4 takes no tag here. It refuses an archive of several images. */
    if (!address->reference)
        return g_strconcat(address->kind == ADDRESS_OCI_ARCHIVE ? "oci" : "docker",
                           "-archive:", address->path, NULL);
    if (runtime == &apptainer)
        return g_strconcat("docker://", emitter->reference, NULL);
    /* enroot takes a digest in the place of a tag; only from 4.0 does it take one after '@'. */
    const char *host = address->reference->host;
    return g_strdup_printf("docker://%s#%s:%s",
                           g_str_equal(host, DOCKER_HUB) ? DOCKER_HUB_SERVER : host,
                           address->reference->path, emitter->request->image->pin.text);
}

/* enroot copies each label into its start script, as a comment that a line break used to end. */
static void warn_of_line_breaks(Emitter *emitter)
{
    const char *name;
    json_t *value;
    json_object_foreach (config_get(emitter->request->image->config, "Labels"), name, value) {
        if (strchr(name, '\n') || strchr(json_string_value(value) ?: "", '\n'))
            emitter_warn(emitter,
                         "the label '%s' has several lines, which enroot before 4.1.2 runs as "
                         "commands; build with a --label of that name on one line",
                         name);
    }
}

static void warn_of_misfits(Emitter *emitter, const Runtime *runtime)
{
    if (runtime == &enroot)
        warn_of_line_breaks(emitter);
    if (!emitter->reference)
        emitter_warn(emitter, "a file cannot be pinned: the job takes what it holds at first use");
    const GPtrArray *layers = emitter->request->image->layers;
    for (guint i = 0; i < layers->len; i++) {
        if (g_str_has_suffix(((Descriptor *)layers->pdata[i])->media_type, "zstd")) {
            emitter_warn(emitter,
                         "the image has zstd layers, which %s reads only from %s; for an older "
                         "one, build with --compression gzip",
                         runtime->name, runtime->reads_zstd_from);
            return;
        }
    }
}

static void append_word(GString *text, const char *before, const char *word)
{
    g_autofree char *quoted = g_shell_quote(word);
    g_string_append_printf(text, "%s%s", before, quoted);
}

bool emit_slurm(Emitter *emitter, GError **error)
{
    const Runtime *runtime = choose_runtime(emitter->request, error);
    if (!runtime)
        return false;
    warn_of_misfits(emitter, runtime);

    /* sbatch reads directives up to the first command, so only checked values come before that. */
    GString *text = emitter->text;
    g_autofree char *target = text_make_printable(json_get_text(emitter->values, "target"));
    g_string_append_printf(text,
                           "#!/bin/sh\n"
                           "#SBATCH --job-name=%s\n"
                           "#SBATCH --gres=gpu:%d\n"
                           "set -eu\n\n"
                           "# sbatch THIS_FILE [COMMAND...]\n"
                           "# The image is for %s.\n"
                           "# Each site names its GPUs: see sinfo -o '%%P %%G', and write "
                           "--gres=gpu:TYPE:%d.\n",
                           emitter->name, emitter->gpu_count, target, emitter->gpu_count);
    g_autofree char *source = dup_source(emitter, runtime);
    append_word(text, "source=", source);
    g_string_append_printf(
        text,
        "\nfolder=${CUKILN_IMAGE_DIR:-$HOME/.cache/cukiln-images}\n"
        "image=$folder/%s-%.16s.%s\n\n"
        "# Jobs that start together each convert a copy, so none sees half an image.\n"
        "if [ ! -e \"$image\" ]; then\n"
        "    mkdir -p \"$folder\"\n"
        "    draft=$(mktemp -d \"$image.XXXXXX\")\n"
        "    trap 'rm -rf \"$draft\"' EXIT\n"
        "    %s\n"
        "    mv -n \"$draft/image\" \"$image\" || [ -e \"$image\" ]\n"
        "    rm -rf \"$draft\"\n"
        "fi\n"
        "# For a login node, where compute nodes have no network.\n"
        "[ \"${1-}\" != --convert-only ] || exit 0\n\n",
        emitter->name, digest_get_hex(&emitter->request->image->pin), runtime->suffix,
        runtime->convert);

    const char *const *arguments = emitter->request->arguments;
    for (size_t i = 0; arguments[i]; i++)
        append_word(text, i ? " " : "[ $# -gt 0 ] || set -- ", arguments[i]);
    g_string_append_printf(text, "%s%s \"$@\"\n", *arguments ? "\n" : "", runtime->run);
    return true;
}
