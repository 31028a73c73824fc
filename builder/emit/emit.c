#include "builder/emit/emitter.h"

#include "builder/emit/kubernetes.h"
#include "builder/publish/annotations.h"
#include "builder/pull/locate.h"
#include "image/config.h"
#include "registry/repository.h"
#include "support/text.h"

enum {
    MOST_GPUS = 1024,
    LONGEST_NAME = 40, /* of Kubernetes's 63, since Jobs add to it */
};

typedef enum {
    RUNS_IMAGE = 1 << 0,
    READS_FILES = 1 << 1,
    ON_KUBERNETES = 1 << 2,
    ON_SLURM = 1 << 3,
    HAS_NAME = 1 << 4,
    TAKES_ARGUMENTS = 1 << 5,
    RUNS_CUKILN = 1 << 6,
    BUILDS = 1 << 7,
    MOUNTS_MODELS = 1 << 8,

    CHART = RUNS_IMAGE | READS_FILES | ON_KUBERNETES,
    WORKLOAD = RUNS_IMAGE | HAS_NAME | TAKES_ARGUMENTS,
    JOB = ON_KUBERNETES | HAS_NAME | TAKES_ARGUMENTS | RUNS_CUKILN,
} Trait;

struct EmitKind {
    const char *name;
    bool (*write)(Emitter *emitter, GError **error);
    unsigned traits;
};

static const EmitKind kinds[] = {
    { "dask", emit_dask, CHART },
    { "rapids", emit_rapids, CHART },
    { "jupyterhub", emit_jupyterhub, CHART | HAS_NAME },
    { "k8s", emit_k8s, WORKLOAD | ON_KUBERNETES | MOUNTS_MODELS },
    { "openshift", emit_openshift, WORKLOAD | ON_KUBERNETES | MOUNTS_MODELS | READS_FILES },
    { "slurm", emit_slurm, WORKLOAD | ON_SLURM },
    { "smoke-job", emit_smoke_job, JOB | RUNS_IMAGE | MOUNTS_MODELS },
    { "build-job", emit_build_job, JOB | BUILDS },
    { NULL },
};

static GStrv list_kinds(unsigned traits)
{
    GStrv names = NULL;
    for (const EmitKind *kind = kinds; kind->name; kind++) {
        if ((kind->traits & traits) == traits)
            strv_append(&names, kind->name);
    }
    return names;
}

const EmitKind *emit_kind_find(const char *name, GError **error)
{
    for (const EmitKind *kind = kinds; kind->name; kind++) {
        if (g_ascii_strcasecmp(name, kind->name) == 0)
            return kind;
    }
    g_auto(GStrv) names = list_kinds(0);
    g_autofree char *all = g_strjoinv(", ", names);
    const char *nearest = text_nearest(name, (const char *const *)names);
    error_set(error, ERROR_USAGE, "'%s' is not a kind of configuration", name);
    if (nearest)
        error_hint(error, "did you mean '%s'?", nearest);
    error_hint(error, "the kind comes before the image, and is one of %s", all);
    return NULL;
}

bool emit_kind_runs_image(const EmitKind *kind)
{
    return kind->traits & RUNS_IMAGE;
}

static bool refuse_idle_flags(const EmitRequest *request, GError **error)
{
    const EmitOptions *options = request->options;
    const struct {
        const char *name;
        const void *value;
        Trait needs;
    } flags[] = {
        { "--name", options->name, HAS_NAME },
        { "--gpu-count", options->gpu_count, RUNS_IMAGE },
        { "--node-selector", options->node_labels, ON_KUBERNETES },
        { "--registry-secret", options->registry_secret, ON_KUBERNETES },
        { "--model", options->models, MOUNTS_MODELS },
        { "--runtime", options->runtime, ON_SLURM },
        { "--cukiln-image", options->cukiln_image, RUNS_CUKILN },
        { "--git", options->git, BUILDS },
        { "--git-secret", options->git_secret, BUILDS },
        { "an argument after the image", request->arguments[0], TAKES_ARGUMENTS },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        if (!flags[i].value || request->kind->traits & flags[i].needs)
            continue;
        g_auto(GStrv) names = list_kinds(flags[i].needs);
        g_autofree char *users = g_strjoinv(", ", names);
        error_set(error, ERROR_USAGE, "%s means nothing to '%s'", flags[i].name,
                  request->kind->name);
        return error_hint(error, "it is for %s", users);
    }
    return true;
}

/* Not a layout, since Apptainer's versions disagree on how to name one of its images. */
static bool check_address(const EmitRequest *request, GError **error)
{
    const Address *address = request->address;
    bool takes_archive = request->kind->traits & ON_SLURM;
    bool is_archive =
        address->kind == ADDRESS_OCI_ARCHIVE || address->kind == ADDRESS_DOCKER_ARCHIVE;
    if (address->reference || (takes_archive && is_archive))
        return true;
    error_set(error, ERROR_USAGE, "a cluster cannot pull '%s'", address->text);
    return error_hint(error, "name an image in a registry%s; 'cukiln push' puts one there",
                      takes_archive ? " or in an oci-archive:FILE" : "");
}

static int parse_gpu_count(const char *text)
{
    guint64 count = 0;
    g_ascii_string_to_unsigned(text ?: "1", 10, 1, MOST_GPUS, &count, NULL);
    return (int)count;
}

bool emit_check_request(const EmitRequest *request, GError **error)
{
    const EmitOptions *options = request->options;
    if (!refuse_idle_flags(request, error) || !check_address(request, error))
        return false;
    if (!parse_gpu_count(options->gpu_count))
        return error_set(error, ERROR_USAGE, "--gpu-count is from 1 to %d, not '%s'", MOST_GPUS,
                         options->gpu_count);
    for (char **label = options->node_labels; label && *label; label++) {
        if (!kubernetes_check_label(*label, error))
            return error_wrap(error, "--node-selector");
    }
    for (const char *const *argument = request->arguments; *argument; argument++) {
        if (!g_utf8_validate(*argument, -1, NULL))
            return error_set(error, ERROR_USAGE, "an argument is not UTF-8");
    }
    return kubernetes_check_name("--name", options->name, LONGEST_NAME, error) &&
           kubernetes_check_secret("--registry-secret", options->registry_secret, error) &&
           kubernetes_check_secret("--git-secret", options->git_secret, error);
}

static char *choose_name(const EmitRequest *request)
{
    const Address *address = request->address;
    g_autofree char *leaf = g_path_get_basename(address->path ?: address->reference->path);
    return kubernetes_make_name(request->options->name ?: leaf, LONGEST_NAME);
}

/* The store may hold an image that was never pushed. */
static void confirm_registry_has_image(Emitter *emitter, const Reference *reference,
                                       const Image *image)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Repository) repository = NULL;
    g_autoptr(Descriptor) manifest = NULL;
    if (locate_get_repository(image) && !*reference->digest.text)
        return;
    if (g_str_equal(reference->host, "localhost"))
        error_set(&failure, ERROR_NOT_FOUND, "its name has no registry");
    else if (emitter->host->offline)
        error_set(&failure, ERROR_FAILED, "offline, the registry was not asked");
    else if ((repository = repository_open(reference, emitter->host->network, &failure)))
        manifest = repository_resolve(repository, image->pin.text, &failure);
    if (failure)
        emitter_warn(emitter,
                     "nodes may be unable to pull %s until 'cukiln push' has "
                     "sent it: %s",
                     image == emitter->request->image ? "this image" : reference->path,
                     failure->message);
}

char *emitter_pin_image(Emitter *emitter, const Reference *reference, const Image *image)
{
    confirm_registry_has_image(emitter, reference, image);
    g_autofree char *repository = reference_dup_repository(reference);
    return g_strconcat(repository, "@", image->pin.text, NULL);
}

static bool describe_image(Emitter *emitter, GError **error)
{
    const EmitRequest *request = emitter->request;
    const Image *image = request->image;
    if (request->address->reference)
        emitter->reference = emitter_pin_image(emitter, request->address->reference, image);
    g_autofree char *target = target_describe(request->target);
    emitter_set(emitter, "image", emitter->reference);
    emitter_set(emitter, "target", target);
    emitter_set(emitter, "size", size_format(image_get_size(image)).text);
    emitter_take(emitter, "gpu_count", json_sprintf("%d", emitter->gpu_count));
    const Platform *wanted = target_get_platform(request->target);
    Platform actual = platform_from_json(image->config);
    if (wanted && !g_str_equal(wanted->architecture, actual.architecture))
        emitter_warn(emitter, "the image is for %s, so it cannot run on the target's %s nodes",
                     actual.architecture, wanted->architecture);
    if (!(request->kind->traits & READS_FILES || request->options->models) ||
        request->options->quick)
        return true;
    emitter->inventory =
        inventory_of_image(emitter->host->store, emitter->host->jobs, image, error);
    return emitter->inventory || error_hint(error, "--quick does without the image's files");
}

json_t *emit(const Host *host, const EmitRequest *request, GError **error)
{
    const EmitOptions *options = request->options;
    g_auto(Emitter) emitter = {
        .host = host,
        .request = request,
        .options = options,
        .name = choose_name(request),
        .gpu_count = parse_gpu_count(options->gpu_count),
        .values = json_object(),
        .text = g_string_new(NULL),
        .result = json_pack("{s:s, s:[]}", "kind", request->kind->name, "warnings"),
    };
    emitter_set(&emitter, "name", emitter.name);
    emitter_set(&emitter, "registry_secret", options->registry_secret);
    if ((request->image && !describe_image(&emitter, error)) ||
        (options->models && !emitter_mount_models(&emitter, error)) ||
        !request->kind->write(&emitter, error))
        return NULL;
    json_object_update_new(emitter.result,
                           json_pack("{s:s, s:s?, s:s?, s:o}", "name", emitter.name, "reference",
                                     emitter.reference, "digest",
                                     request->image ? request->image->pin.text : NULL, "text",
                                     json_text(emitter.text->str)));
    return json_incref(emitter.result);
}

enum {
    LONGEST_ANNOTATION = 4096,
    SLOW_PULL_BYTES_PER_MINUTE = 600 * 1000 * 1000,
};

void emitter_clear(Emitter *emitter)
{
    inventory_free(emitter->inventory);
    g_free(emitter->name);
    g_free(emitter->reference);
    json_decref(emitter->values);
    g_string_free(emitter->text, TRUE);
    json_decref(emitter->result);
}

void emitter_take(Emitter *emitter, const char *name, json_t *value)
{
    json_object_set_new(emitter->values, name, value ?: json_null());
}

void emitter_set(Emitter *emitter, const char *name, const char *text)
{
    emitter_take(emitter, name, json_text(text));
}

void emitter_warn(Emitter *emitter, const char *format, ...)
{
    g_autofree char *message = TEXT_FROM_VARARGS(format);
    g_autofree char *printable = text_make_printable(message);
    progress_warn("%s", printable);
    json_array_append_new(json_object_get(emitter->result, "warnings"), json_text(message));
}

bool emitter_lacks_program(const Emitter *emitter, const char *name)
{
    const json_t *config = emitter->request->image->config;
    if (!emitter->inventory ||
        inventory_find_program(emitter->inventory, config_get_env(config, "PATH"), name))
        return false;
    /* An entrypoint may activate a conda environment, as RAPIDS's did until 23.06. */
    g_autofree char *pattern = g_strconcat("/*/conda/envs/*/bin/", name, NULL);
    g_autoptr(GPtrArray) found = inventory_glob(emitter->inventory, pattern);
    return !found->len || !json_array_size(config_get(config, "Entrypoint"));
}

const char *emitter_get_annotation(const Emitter *emitter, const char *name)
{
    const char *text = annotations_look_up(emitter->request->image, name);
    return text && *text && strlen(text) <= LONGEST_ANNOTATION ? text : NULL;
}

int emitter_guess_pull_seconds(const Emitter *emitter)
{
    uint64_t size = image_get_size(emitter->request->image) + emitter->model_size;
    uint64_t minutes = size / SLOW_PULL_BYTES_PER_MINUTE + 1;
    return (int)MIN(minutes, 24 * 60) * 60;
}

Digest emitter_digest_values(const Emitter *emitter)
{
    g_autoptr(GBytes) values = json_to_bytes(emitter->values);
    return digest_of_bytes(values);
}

bool emitter_pin_cukiln_image(Emitter *emitter, GError **error)
{
    if (!emitter->options->cukiln_image) {
        error_set(error, ERROR_USAGE,
                  "this Job needs cukiln's own image, and no public copy exists");
        return error_hint(error, "build packaging/image.yaml of cukiln's source, push it, and name "
                                 "it with --cukiln-image");
    }
    g_autoptr(Reference) reference = reference_parse(emitter->options->cukiln_image, error);
    if (!reference)
        return error_wrap(error, "--cukiln-image");
    if (!*reference->digest.text) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(Repository) repository =
            repository_open(reference, emitter->host->network, &failure);
        g_autoptr(Descriptor) manifest =
            repository ? repository_resolve(repository, reference_get_version(reference), &failure)
                       : NULL;
        if (manifest)
            reference->digest = manifest->digest;
        else
            emitter_warn(emitter, "--cukiln-image is not pinned: %s", failure->message);
    }
    g_autofree char *text = reference_to_text(reference);
    emitter_set(emitter, "cukiln_image", text);
    return true;
}
