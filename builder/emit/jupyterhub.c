/* Values for Zero to JupyterHub: a profile, and the time limits that the image's size calls for. */
#include "builder/emit/placement.h"
#include "builder/emit/template.h"
#include "builder/publish/annotations.h"
#include "image/config.h"
#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(jupyterhub_template, "builder/emit/data/jupyterhub.yaml");

enum {
    CHART_START_TIMEOUT_S = 300,
    HELM_TIMEOUT_S = 300,
};

/* Only known words are copied, since KubeSpawner and the kubelet both expand variables' values. */
static json_t *choose_capabilities(const json_t *config)
{
    g_auto(GStrv) asked =
        g_strsplit(config_get_env(config, "NVIDIA_DRIVER_CAPABILITIES") ?: "", ",", -1);
    if (g_strv_contains((const char *const *)asked, "all"))
        return json_string("all");
    g_autoptr(GString) chosen = g_string_new("compute,utility");
    for (const char *const *extra = STRINGS("graphics", "video", "display", "ngx", "compat32");
         *extra; extra++) {
        if (g_strv_contains((const char *const *)asked, *extra))
            g_string_append_printf(chosen, ",%s", *extra);
    }
    return json_string(chosen->str);
}

/* KubeSpawner puts a profile's name and description into its page as HTML. */
static json_t *html_new(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_autofree char *escaped = g_markup_escape_text(valid, -1);
    return json_string(escaped);
}

static void warn_of_misfits(Emitter *emitter)
{
    if (emitter_lacks_program(emitter, "jupyterhub-singleuser"))
        emitter_warn(emitter, "the image has no jupyterhub-singleuser, which the hub runs; add "
                              "the packages jupyterhub, at the hub's version, and jupyterlab");
    const char *user = config_get_text(emitter->request->image->config, "User") ?: "root";
    if (!g_regex_match_simple("\\A(jovyan|1000)(:|\\z)", user, G_REGEX_RAW, 0))
        emitter_warn(emitter,
                     "the image's user is '%s', but the chart runs user 1000 and keeps only "
                     "/home/jovyan; see its singleuser.uid and singleuser.storage.homeMountPath",
                     user);
}

bool emit_jupyterhub(Emitter *emitter, G_GNUC_UNUSED GError **error)
{
    warn_of_misfits(emitter);
    placement_allow_target(emitter);

    const char *title = emitter_get_annotation(emitter, ANNOTATION_TITLE);
    const char *about = emitter_get_annotation(emitter, ANNOTATION_DESCRIPTION);
    g_autofree char *hardware = g_strdup_printf("%d GPU%s; built for %s", emitter->gpu_count,
                                                emitter->gpu_count == 1 ? "" : "s",
                                                json_get_text(emitter->values, "target"));
    emitter_take(emitter, "display_name",
                  html_new(emitter->options->name ?: title ?: emitter->name));
    emitter_take(emitter, "description", html_new(about ?: hardware));
    emitter_take(emitter, "capabilities", choose_capabilities(emitter->request->image->config));

    int pull_s = emitter_guess_pull_seconds(emitter);
    emitter_take(emitter, "start_timeout", json_integer(CHART_START_TIMEOUT_S + pull_s));
    emitter_take(emitter, "pulls_in_hook", json_boolean(pull_s < HELM_TIMEOUT_S));
    template_fill(emitter->text, jupyterhub_template, emitter->values);
    return true;
}
