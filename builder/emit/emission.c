#include "builder/emit/emission.h"

#include "builder/publish/annotations.h"
#include "image/config.h"
#include "registry/repository.h"
#include "support/text.h"

enum {
    LONGEST_ANNOTATION = 4096,
    SLOW_PULL_BYTES_PER_MINUTE = 600 * 1000 * 1000,
};

void emission_clear(Emission *emission)
{
    inventory_free(emission->inventory);
    g_free(emission->name);
    g_free(emission->reference);
    json_decref(emission->values);
    g_string_free(emission->text, TRUE);
    json_decref(emission->result);
}

void emission_take(Emission *emission, const char *name, json_t *value)
{
    json_object_set_new(emission->values, name, value ?: json_null());
}

void emission_set(Emission *emission, const char *name, const char *text)
{
    emission_take(emission, name, json_text(text));
}

void emission_warn(Emission *emission, const char *format, ...)
{
    g_autofree char *message = TEXT_FROM_VARARGS(format);
    g_autofree char *printable = text_make_printable(message);
    progress_warn("%s", printable);
    json_array_append_new(json_object_get(emission->result, "warnings"), json_text(message));
}

bool emission_lacks_program(const Emission *emission, const char *name)
{
    const json_t *config = emission->request->image->config;
    if (!emission->inventory ||
        inventory_find_program(emission->inventory, config_get_env(config, "PATH"), name))
        return false;
    /* An entrypoint may activate a conda environment, as RAPIDS's did until 23.06. */
    g_autofree char *pattern = g_strconcat("/*/conda/envs/*/bin/", name, NULL);
    g_autoptr(GPtrArray) found = inventory_glob(emission->inventory, pattern);
    return !found->len || !json_array_size(config_get(config, "Entrypoint"));
}

const char *emission_get_annotation(const Emission *emission, const char *name)
{
    const char *text = annotations_look_up(emission->request->image, name);
    return text && *text && strlen(text) <= LONGEST_ANNOTATION ? text : NULL;
}

int emission_guess_pull_seconds(const Emission *emission)
{
    uint64_t minutes = image_get_size(emission->request->image) / SLOW_PULL_BYTES_PER_MINUTE + 1;
    return (int)MIN(minutes, 24 * 60) * 60;
}

Digest emission_digest_values(const Emission *emission)
{
    g_autoptr(GBytes) values = json_to_bytes(emission->values);
    return digest_of_bytes(values);
}

bool emission_pin_cukiln_image(Emission *emission, GError **error)
{
    if (!emission->options->cukiln_image) {
        error_set(error, ERROR_USAGE,
                  "this Job needs cukiln's own image, and no public copy exists");
        return error_hint(error, "build packaging/image.yaml of cukiln's source, push it, and name "
                                 "it with --cukiln-image");
    }
    g_autoptr(Reference) reference = reference_parse(emission->options->cukiln_image, error);
    if (!reference)
        return error_wrap(error, "--cukiln-image");
    if (!*reference->digest.text) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(Repository) repository =
            repository_open(reference, emission->host->network, &failure);
        g_autoptr(Descriptor) manifest =
            repository ? repository_resolve(repository, reference_get_version(reference), &failure)
                       : NULL;
        if (manifest)
            reference->digest = manifest->digest;
        else
            emission_warn(emission, "--cukiln-image is not pinned: %s", failure->message);
    }
    g_autofree char *text = reference_to_text(reference);
    emission_set(emission, "cukiln_image", text);
    return true;
}
