#include "builder/install/pip/index.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "support/progress.h"
#include "support/text.h"

#define TORCH_INDEXES "https://download.pytorch.org/whl"

static const char *const *get_mirrors(const PipJob *job, const char *name)
{
    return network_get_mirrors(job->sandbox.network, name);
}

const char *pip_index_get_main(const PipJob *job)
{
    return job->asked->indexes.main
               ?: get_mirrors(job, "pip")[job->mirror] ?: job->asked->inherited.main;
}

GStrv pip_index_list_extras(const PipJob *job)
{
    GStrv extras = g_new0(char *, 1);
    if (!job->asked->no_index) {
        strv_extend(&extras, (const char *const *)job->asked->indexes.extra);
        strv_extend(&extras, (const char *const *)job->asked->inherited.extra);
    }
    return extras;
}

static void write_option(const PipJob *job, const char *option, const char *place, GString *file)
{
    const char *torch_mirror = *get_mirrors(job, "torch");
    g_autofree char *url = NULL;
    if (torch_mirror && g_str_has_prefix(place, TORCH_INDEXES))
        url = g_build_path("/", torch_mirror, place + strlen(TORCH_INDEXES), NULL);
    else if (!requirement_place_is_url(place) && !g_str_has_prefix(place, "file:"))
        url = requirement_path_to_url(place, PIP_CONTEXT_DIR);
    g_string_append_printf(file, "%s %s\n", option, url ?: place);
}

static void write_additions(const PipJob *job, const PipIndexes *indexes, GString *file)
{
    for (char **index = indexes->extra; index && *index && !job->asked->no_index; index++)
        write_option(job, "--extra-index-url", *index, file);
    for (char **links = indexes->find_links; links && *links; links++)
        write_option(job, "--find-links", *links, file);
}

void pip_index_write_only(const PipJob *job, const char *index, GString *file)
{
    write_option(job, "--index-url", index, file);
}

void pip_index_write_options(const PipJob *job, const char *torch_index, GString *file)
{
    if (job->asked->no_index)
        g_string_append(file, "--no-index\n");
    else if (pip_index_get_main(job))
        write_option(job, "--index-url", pip_index_get_main(job), file);
    if (torch_index)
        write_option(job, "--extra-index-url", torch_index, file);
    write_additions(job, &job->asked->indexes, file);
    write_additions(job, &job->asked->inherited, file);
}

static bool warn_if_failed(const char *index, const char *output)
{
    g_autofree char *shown = url_without_credentials(index);
    /* A secret in the path is masked in the output, so only what comes before it can match. */
    g_autofree char *start = g_strndup(shown, strcspn(shown, "$?"));
    g_autofree char *failure = g_strconcat("Failed to fetch: ", start, NULL);
    g_autofree char *plain_output = url_without_credentials(output);
    if (!strstr(plain_output, failure))
        return false;
    progress_warn("cannot use the index %s; going on without it", start);
    return true;
}

static bool drop_failed_from(const PipJob *job, GStrv list, const char *output)
{
    const char *const *needed = job->all_hashed ? NULL : (void *)job->asked->indispensable;
    for (; list && *list; list++) {
        if (!(needed && g_strv_contains(needed, *list)) && warn_if_failed(*list, output)) {
            g_free(*list);
            memmove(list, list + 1, (g_strv_length(list + 1) + 1) * sizeof *list);
            return true;
        }
    }
    return false;
}

bool pip_index_drop_failed(PipJob *job, const char *output)
{
    const char *const *mirror = get_mirrors(job, "pip") + job->mirror;
    if (!job->asked->indexes.main && mirror[0] && mirror[1] && warn_if_failed(*mirror, output)) {
        job->mirror++;
        return true;
    }
    return drop_failed_from(job, job->asked->inherited.extra, output) ||
           drop_failed_from(job, job->asked->inherited.find_links, output);
}

GStrv pip_index_list_torch(const PipJob *job, const char *variant)
{
    GStrv indexes = g_new0(char *, 1);
    const char *const *mirrors = get_mirrors(job, "torch");
    /* Whoever names their own source of packages may not want the public asked. */
    bool public_allowed = !*get_mirrors(job, "pip") && !job->asked->indexes.main;
    for (const char *const *root = *mirrors || !public_allowed ? mirrors : STRINGS(TORCH_INDEXES);
         *root && !job->asked->no_index; root++) {
        g_autofree char *index = g_build_path("/", *root, variant, NULL);
        strv_append(&indexes, index);
    }
    return indexes;
}

bool pip_index_names_torch(const PipJob *job)
{
    g_autoptr(GString) options = g_string_new(NULL);
    pip_index_write_options(job, NULL, options);
    return g_regex_match_simple("(/(cu\\d+|cpu|xpu|rocm[\\d.]+)(/simple)?/?|/torch_\\w+\\.html)$",
                                options->str, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}
