#include "builder/install/pip/index.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "support/progress.h"
#include "support/text.h"

#define TORCH_HOSTS "https://download[\\w-]*\\.pytorch\\.org/whl" /* a pattern */
#define PUBLIC_FILES "https://files.pythonhosted.org/"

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

void pip_index_write_options(const PipJob *job, const char *torch_index, bool with_site,
                             GString *file)
{
    if (job->asked->no_index)
        g_string_append(file, "--no-index\n");
    else if (with_site ? pip_index_get_main(job) : job->asked->indexes.main)
        write_option(job, "--index-url", pip_index_get_main(job), file);
    if (torch_index)
        write_option(job, "--extra-index-url", torch_index, file);
    write_additions(job, &job->asked->indexes, file);
    write_additions(job, &job->asked->inherited, file);
}

static char *dup_expanded(const PipJob *job, const char *index)
{
    return index_auth_expand(&job->sandbox, index, NULL) ?: g_strdup(index);
}

/* Without a login or a last slash, as lock files have it. */
static char *dup_plain(const PipJob *job, const char *index)
{
    g_autofree char *expanded = dup_expanded(job, index);
    g_autofree char *bare = url_without_credentials(expanded);
    return text_replace(bare, "/+$", "");
}

void pip_index_write_setting(const PipJob *job, const char *index, bool is_default, GString *file)
{
    g_autofree char *expanded = dup_expanded(job, index), *quoted = json_quote(expanded);
    g_string_append_printf(file, "[[index]]\nurl = %s\ndefault = %s\n", quoted,
                           is_default ? "true" : "false");
}

bool pip_index_is_named_in(const PipJob *job, const char *index, const char *text)
{
    g_autofree char *plain = dup_plain(job, index), *bare = url_without_credentials(text);
    return strstr(bare, plain) != NULL;
}

char *pip_index_redirect(const PipJob *job, const char *manifest)
{
    const char *mirror = *get_mirrors(job, "torch");
    GString *text = g_string_new(manifest);
    g_autofree char *expanded = mirror ? dup_expanded(job, mirror) : NULL;
    g_autofree char *root = mirror ? text_replace(expanded, "/+$", "") : NULL;
    if (root)
        g_string_replace(text, TORCH_INDEXES, root, 0);
    return g_string_free(text, FALSE);
}

bool pip_index_main_has(const PipJob *job, const char *file)
{
    g_autofree char *index = dup_plain(job, pip_index_get_main(job) ?: "");
    g_autofree char *top = text_replace(index, "/\\+?simple$", "");
    g_autofree char *pattern = g_strdup_printf("^(\\Q%s\\E|\\Q%s\\E/(packages|\\+f))/", index, top);
    return g_str_has_prefix(file, PUBLIC_FILES) || text_matches(file, pattern);
}

char *pip_index_dup_torch_name(const PipJob *job, const char *index)
{
    g_autofree char *plain = dup_plain(job, index);
    g_autofree char *root = dup_plain(job, *get_mirrors(job, "torch") ?: TORCH_INDEXES);
    g_autofree char *rest = text_capture(plain, "^" TORCH_HOSTS "(.*)");
    if (rest)
        return g_strconcat(TORCH_INDEXES, rest, NULL);
    return g_str_has_prefix(plain, root) ? g_strconcat(TORCH_INDEXES, plain + strlen(root), NULL)
                                         : NULL;
}

char *pip_index_dup_mirrored(const PipJob *job, const char *file, const char *index)
{
    g_autofree char *folder = text_capture(file, "^" TORCH_HOSTS "(.*)/");
    if (folder && *get_mirrors(job, "torch"))
        return index ? g_strdup(index) : g_strconcat(TORCH_INDEXES, folder, NULL);
    bool is_public = g_str_has_prefix(file, PUBLIC_FILES);
    return is_public && (pip_index_get_main(job) || job->asked->no_index) ? g_strdup("") : NULL;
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
         *root && !job->asked->no_index && !pyproject_names_indexes(job->project); root++) {
        g_autofree char *index = g_build_path("/", *root, variant, NULL);
        strv_append(&indexes, index);
    }
    return indexes;
}

bool pip_index_names_torch(const PipJob *job)
{
    g_autoptr(GString) options = g_string_new(NULL);
    pip_index_write_options(job, NULL, true, options);
    if (job->project && text_matches(job->project->manifest, "/(cu\\d+|cpu)/?[\"']"))
        return true;
    return g_regex_match_simple("(/(cu\\d+|cpu|xpu|rocm[\\d.]+)(/simple)?/?|/torch_\\w+\\.html)$",
                                options->str, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}
