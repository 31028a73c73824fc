/* A Job that checks out a repository and runs `cukiln build` there, with the registry cache. */
#include "builder/emit/kubernetes.h"
#include "builder/emit/placement.h"
#include "builder/emit/template.h"
#include "builder/install/index_auth.h"
#include "support/embed.h"
#include "support/root.h"
#include "support/text.h"

EMBED_FILE(build_job_template, "builder/emit/data/build_job.yaml");

#define SOURCE_DIR "/work/source"

/* URL[#REF[:FOLDER]], as Docker writes a Git context. */
static bool choose_source(Emitter *emitter, GError **error)
{
    const char *given = emitter->options->git;
    if (!given || !g_regex_match_simple("\\A[^#\\s-][^#\\s]*(#.*)?\\z", given, G_REGEX_RAW, 0) ||
        !g_utf8_validate(given, -1, NULL)) {
        error_set(error, ERROR_USAGE, "the Job needs a Git repository that holds the recipe");
        return error_hint(error, "name it with --git URL[#REF[:FOLDER]]");
    }
    g_auto(GStrv) parts = g_strsplit(given, "#", 2);
    if (!g_regex_match_simple("\\A(https?|git|file)://", given, G_REGEX_RAW, 0)) {
        error_set(error, ERROR_USAGE, "the Job has neither an SSH key nor this host's folders");
        return error_hint(error, "give --git the repository's https:// address, and name a login "
                                 "for it with --git-secret");
    }
    g_autofree char *public = url_without_credentials(parts[0]);
    if (!g_str_equal(public, parts[0])) {
        error_set(error, ERROR_USAGE, "--git has credentials, which anyone could read in the Job");
        return error_hint(error, "put them in a Secret under the key 'netrc', and name that with "
                                 "--git-secret");
    }
    g_auto(GStrv) place = g_strsplit(parts[1] && *parts[1] ? parts[1] : ":", ":", 2);
    g_autofree char *folder = g_canonicalize_filename(place[1] ?: ".", SOURCE_DIR);
    if (!root_contains(SOURCE_DIR, folder))
        return error_set(error, ERROR_USAGE, "--git's folder '%s' is outside the repository",
                         place[1]);
    emitter_take(emitter, "source",
                 kubernetes_arguments_new(STRINGS(parts[0], *place[0] ? place[0] : "HEAD")));
    emitter_set(emitter, "folder", folder);
    emitter_set(emitter, "git_secret", emitter->options->git_secret);
    return true;
}

/* Each tag has a cache of its own, so that the Jobs of a matrix do not overwrite one another's. */
static void choose_arguments(Emitter *emitter, const Reference *reference)
{
    g_autofree char *repository = reference_dup_repository(reference);
    g_autofree char *destination = reference_to_text(reference);
    g_autofree char *cache =
        g_strdup_printf("%s:cache-%.120s", repository, reference_get_version(reference));
    bool has_own_cache = false;
    for (const char *const *word = emitter->request->arguments; *word; word++)
        has_own_cache |= g_str_equal(*word, "--cache-to") || g_str_has_prefix(*word, "--cache-to=");
    g_autofree char *flags =
        has_own_cache
            ? g_strdup_printf("--tag=%s --cache-from=%s", destination, cache)
            : g_strdup_printf("--tag=%s --cache-from=%s --cache-to=%s", destination, cache, cache);
    g_auto(GStrv) arguments = g_strsplit(flags, " ", -1);
    strv_extend(&arguments, emitter->request->arguments);
    emitter_set(emitter, "destination", destination);
    emitter_take(emitter, "arguments", kubernetes_arguments_new((const char *const *)arguments));
}

bool emit_build_job(Emitter *emitter, GError **error)
{
    const Reference *reference = emitter->request->address->reference;
    if (*reference->digest.text) {
        error_set(error, ERROR_USAGE, "a digest cannot name an image that is yet to be built");
        return error_hint(error, "give the tag that the Job is to push");
    }
    if (!target_is_empty(emitter->request->target) || *emitter->request->target->platforms[0].os) {
        error_set(error, ERROR_USAGE, "the target is for the build, not for its Job");
        return error_hint(error, "put the flags of 'cukiln build' last, after --");
    }
    if (!choose_source(emitter, error) || !emitter_pin_cukiln_image(emitter, error))
        return false;
    choose_arguments(emitter, reference);
    placement_require(emitter, NULL);
    emitter_take(emitter, "labels",
                 json_pack("{s:s+}", "app.kubernetes.io/name", emitter->name, "-build"));
    Digest digest = emitter_digest_values(emitter);
    emitter_take(emitter, "job_name",
                 json_sprintf("%s-build-%.6s", emitter->name, digest_get_hex(&digest)));
    template_fill(emitter->text, build_job_template, emitter->values);
    return true;
}
