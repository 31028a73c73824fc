#include "cmd/flags/outputs.h"

#include "cmd/arguments.h"
#include "cmd/flags/caches.h"
#include "cmd/transfer.h"
#include "support/fields.h"
#include "support/text.h"

void output_flags_add(OutputFlags *flags, Cli *cli)
{
    const GOptionEntry entries[] = {
        FLAG_LIST("tag", 't', &flags->tags, "REF", "Name the image, in place of the recipe's tags"),
        FLAG_SWITCH("push", 0, &flags->push, "Push the image under each of its names"),
        FLAG_SWITCH("load", 0, &flags->load, "Load it into Docker, or else Podman"),
        FLAG_LIST("output", 'o', &flags->outputs, "DEST",
                  "Also write it here: oci:DIR, or type=..."),
        FLAG_VALUE("format", 0, &flags->format, "FORM", "Of the manifest: oci (default) or docker"),
        FLAG_LIST("cache-from", 0, &flags->caches_from, "REF", "Reuse the steps of this cache"),
        FLAG_LIST("cache-to", 0, &flags->caches_to, "REF", "Save the steps here, or in oci:DIR"),
        REPLACE_CACHE_FLAG(&flags->replaces_cache),
        { NULL },
    };
    cli_add_flags(cli, entries);
}

void output_flags_clear(OutputFlags *flags)
{
    g_free(flags->compression);
    g_strfreev(flags->annotations);
    g_strfreev(flags->names);
}

static void files_output_clear(void *output)
{
    g_free(((FilesOutput *)output)->path);
}

void build_outputs_clear(BuildOutputs *outputs)
{
    g_clear_pointer(&outputs->names, g_ptr_array_unref);
    g_clear_pointer(&outputs->destinations, g_ptr_array_unref);
    g_clear_pointer(&outputs->files, g_array_unref);
    g_clear_pointer(&outputs->caches_from, g_ptr_array_unref);
    g_clear_pointer(&outputs->caches_to, g_ptr_array_unref);
}

/* As Podman does, under a host that no push could reach by accident. */
static char *default_name(const Plan *plan)
{
    g_autofree char *path = g_canonicalize_filename(plan->context_dir, NULL);
    g_autofree char *folder = g_path_get_basename(path);
    g_autofree char *lower = g_ascii_strdown(folder, -1);
    g_autoptr(GString) name = g_string_new("localhost/");
    g_auto(GStrv) words = g_regex_split_simple("[^a-z0-9]+", lower, G_REGEX_RAW, 0);
    const char *separator = "";
    for (char **word = words; *word && name->len < 100; word++) {
        if (**word) {
            g_string_append_printf(name, "%s%.100s", separator, *word);
            separator = "-";
        }
    }
    return g_strconcat(name->str, *separator ? "" : "image", NULL);
}

Address *name_parse(const char *text, GError **error)
{
    g_autoptr(Address) name = address_parse(text, NULL, error);
    if (!name || (name->reference && !*name->reference->digest.text))
        return g_steal_pointer(&name);
    error_set(error, ERROR_USAGE, "'%s' cannot name a new image", name->text);
    error_hint(error, "-t takes [HOST/]NAME[:TAG]; -o takes layouts and archives");
    return NULL;
}

static bool add_names(GPtrArray *addresses, GStrv texts, bool is_untagged, GError **error)
{
    for (; texts && *texts; texts++) {
        Address *name = name_parse(*texts, error);
        if (!name)
            return false;
        name->is_untagged = is_untagged;
        g_ptr_array_add(addresses, name);
    }
    return true;
}

/* Each archive holds one image under one name, so a second would replace the first. */
static bool check_file_is_free(const Address *output, const GPtrArray *earlier, GError **error)
{
    for (guint i = 0; output->path && i < earlier->len; i++) {
        const Address *other = earlier->pdata[i];
        if (g_strcmp0(other->path, output->path) == 0 && !g_str_equal(other->text, output->text) &&
            (other->kind != ADDRESS_OCI_LAYOUT || output->kind != ADDRESS_OCI_LAYOUT))
            return error_set(error, ERROR_USAGE, "'%s' would replace '%s'", output->text,
                             other->text);
    }
    return true;
}

/* Consumes `output`, which may be NULL. */
static bool add_destination(BuildOutputs *outputs, Address *output, GError **error)
{
    g_autoptr(Address) owned = output;
    if (!output || !destination_check(output, false, error) ||
        !check_file_is_free(output, outputs->destinations, error))
        return false;
    g_ptr_array_add(outputs->destinations, g_steal_pointer(&owned));
    return true;
}

static bool take_switch(json_t *fields, const char *key, gboolean *value, GError **error)
{
    g_autofree char *text = fields_take(fields, key);
    return !text || switch_parse(key, text, value, error);
}

static bool add_path(const char *type, const char *path, bool is_tar, BuildOutputs *outputs,
                     GError **error)
{
    if (!path || !*path || g_str_equal(path, "-")) {
        error_set(error, ERROR_USAGE,
                  "type=%s needs dest=PATH, and cannot write to standard output", type);
        return error_hint(error, "name a file, or use --load");
    }
    if (g_strv_contains(STRINGS("local", "tar"), type)) {
        g_array_append_vals(outputs->files,
                            &(FilesOutput){ g_strdup(path), g_str_equal(type, "tar") }, 1);
        return true;
    }
    AddressKind kind = !is_tar                    ? ADDRESS_OCI_LAYOUT
                       : g_str_equal(type, "oci") ? ADDRESS_OCI_ARCHIVE
                                                  : ADDRESS_DOCKER_ARCHIVE;
    return add_destination(outputs, address_of_path(kind, path, NULL), error);
}

/* Those that any type may have. */
static bool read_image_fields(json_t *fields, OutputFlags *flags, BuildOutputs *outputs,
                              GError **error)
{
    g_autofree char *compression = fields_take(fields, "compression"),
                    *level = fields_take(fields, "compression-level");
    /* gzip's levels are not zlib's here. */
    if (compression) {
        g_free(flags->compression);
        flags->compression =
            g_strjoin(":", compression, g_str_equal(compression, "zstd") ? level : NULL, NULL);
    }
    gboolean is_oci = !outputs->as_docker;
    if (!take_switch(fields, "oci-mediatypes", &is_oci, error))
        return false;
    outputs->as_docker = !is_oci;
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value) {
        g_autofree char *setting = g_strconcat(key, "=", json_string_value(value), NULL);
        g_autofree char *annotation = text_replace(setting, "^annotation-?([a-z-]*)\\.", "\\1:");
        if (!g_str_equal(annotation, setting))
            strv_append(&flags->annotations, annotation + (*annotation == ':'));
        else if (!g_strv_contains(STRINGS("name-canonical", "force-compression",
                                          "rewrite-timestamp", "unpack", "store", "oci-artifact"),
                                  key)) {
            error_set(error, ERROR_USAGE, "cukiln has no field '%s' there", key);
            return error_hint(error, g_str_equal(key, "registry.insecure")
                                         ? "use --insecure-registry HOST"
                                         : "leave it out; docs/docker.md lists the fields");
        }
    }
    return true;
}

static bool read_typed_output(const char *text, GStrv tags, OutputFlags *flags,
                              BuildOutputs *outputs, GError **error)
{
    json_auto_t *fields = fields_parse(text, error);
    g_autofree char *type = fields_take(fields, "type"), *path = fields_take(fields, "dest"),
                    *name = fields_take(fields, "name");
    gboolean pushes = g_strcmp0(type, "registry") == 0, is_untagged = false, is_tar = true;
    if (!fields || !take_switch(fields, "push", &pushes, error) ||
        !take_switch(fields, "push-by-digest", &is_untagged, error) ||
        !take_switch(fields, "tar", &is_tar, error) ||
        !read_image_fields(fields, flags, outputs, error))
        return false;
    g_auto(GStrv) names = name && !flags->tags ? g_strsplit(name, ",", -1) : g_strdupv(tags);
    if (name && !flags->tags && !is_untagged)
        strv_extend(&flags->names, (const char *const *)names);
    if (!type)
        return error_set(error, ERROR_USAGE, "it lacks type=");
    if (g_strv_contains(STRINGS("image", "registry"), type)) {
        pushes |= flags->push;
        flags->push &= !is_untagged;
        if (pushes && !*names)
            return error_set(error, ERROR_USAGE, "it needs name=REF, or -t");
        return !pushes || flags->push ||
               add_names(outputs->destinations, names, is_untagged, error);
    }
    if (g_strcmp0(type, "docker") == 0 && !path)
        return (flags->load = true);
    if (g_strv_contains(STRINGS("docker", "oci", "local", "tar"), type))
        return add_path(type, path, is_tar, outputs, error);
    return g_strcmp0(type, "cacheonly") == 0 ||
           error_set(error, ERROR_USAGE,
                     "type is image, registry, docker, oci, local, tar or cacheonly, not '%s'",
                     type);
}

static bool read_output(const char *text, GStrv tags, OutputFlags *flags, BuildOutputs *outputs,
                        GError **error)
{
    if (text_matches(text, "^\"?[\\w.-]+="))
        return read_typed_output(text, tags, flags, outputs, error);
    bool names_archive = text_matches(text, "(?i)\\.(tar(\\.\\w+)?|tgz)$");
    if (!strchr(text, ':') && (flags->is_dockers || g_str_equal(text, "-") ||
                               (text_matches(text, "^(\\.\\.?$|\\.{0,2}/)") && !names_archive)))
        return add_path("local", text, false, outputs, error);
    return add_destination(outputs, address_parse(text, NULL, error), error);
}

static bool check_formats(const BuildOutputs *outputs, guint platforms, GError **error)
{
    for (guint i = 0; i < outputs->destinations->len; i++) {
        const Address *to = outputs->destinations->pdata[i];
        if (platforms > 1 && to->kind == ADDRESS_DOCKER_ARCHIVE) {
            error_set(error, ERROR_USAGE, "'%s' holds one image, and the build has %u platforms",
                      to->text, platforms);
            return error_hint(error, "write oci-archive:%s, or choose one --platform", to->path);
        }
        if (outputs->as_docker &&
            (to->kind == ADDRESS_OCI_LAYOUT || to->kind == ADDRESS_OCI_ARCHIVE)) {
            error_set(error, ERROR_USAGE, "other tools refuse Docker's manifest in '%s'", to->text);
            return error_hint(
                error, "leave out --format docker, or write to a registry or a docker-archive:");
        }
    }
    return true;
}

bool output_flags_read(OutputFlags *flags, const Plan *plan, guint platforms, BuildOutputs *outputs,
                       GError **error)
{
    GDestroyNotify free_address = (GDestroyNotify)address_free;
    *outputs =
        (BuildOutputs){ g_ptr_array_new_with_free_func(free_address),
                        g_ptr_array_new_with_free_func(free_address),
                        g_array_new(FALSE, FALSE, sizeof(FilesOutput)),
                        g_ptr_array_new_with_free_func(free_address),
                        g_ptr_array_new_with_free_func(free_address),
                        .replaces_cache = flags->replaces_cache,
                        .as_docker = g_ascii_strcasecmp(flags->format ?: "", "docker") == 0 };
    g_array_set_clear_func(outputs->files, files_output_clear);
    if (flags->format && !outputs->as_docker && g_ascii_strcasecmp(flags->format, "oci") != 0)
        return error_set(error, ERROR_USAGE, "--format is oci or docker, not '%s'", flags->format);
    GStrv tags = flags->tags ?: plan->tags;
    for (char **text = flags->outputs; text && *text; text++) {
        if (!read_output(*text, tags, flags, outputs, error))
            return error_wrap(error, "-o");
    }
    tags = flags->names ?: tags;
    if (flags->push && !*tags) {
        error_set(error, ERROR_USAGE, "--push needs a name for the image");
        return error_hint(error, "give one with -t, or under 'tags' in the recipe");
    }
    /* What is pushed under its own name comes first, as the one that is printed. */
    g_autoptr(GPtrArray) others = g_steal_pointer(&outputs->destinations);
    outputs->destinations = g_ptr_array_new_with_free_func(free_address);
    g_autofree char *fallback = default_name(plan);
    if (!add_names(outputs->names, *tags ? tags : (char *[]){ fallback, NULL }, false, error) ||
        (flags->push && !add_names(outputs->destinations, tags, false, error)))
        return false;
    g_ptr_array_extend_and_steal(outputs->destinations, g_steal_pointer(&others));
    return check_formats(outputs, platforms, error) &&
           cache_flags_read(flags->caches_from, flags->caches_to, outputs, error);
}
