#include "builder/install/apt_outage.h"

#include "builder/install/index_auth.h"
#include "support/progress.h"

/* Whether apt's errors are about the repository at `url`, and not one in a folder below it. */
static bool blames(const char *trouble, const char *url)
{
    g_autofree char *bare = url_without_credentials(url);
    g_autofree char *literal = g_regex_escape_string(bare, -1);
    g_autofree char *pattern =
        g_strconcat(literal, "(/*dists/|/* |/(?!\\S*dists/)\\S*(Release|Packages))", NULL);
    return g_regex_match_simple(pattern, trouble, G_REGEX_RAW, 0);
}

static bool blames_file(const char *trouble, const Rootfs *rootfs, const char *path)
{
    g_autofree char *text = rootfs_read_text(rootfs, path, NULL);
    g_autoptr(GRegex) comment_or_url = g_regex_new("(?:^|\\s)#.*|([a-z+]+:/\\S*[^\\s/])",
                                                   G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (bool found = g_regex_match(comment_or_url, text ?: "", 0, &match); found;
         found = g_match_info_next(match, NULL)) {
        g_autofree char *url = g_match_info_fetch(match, 1);
        if (url && *url && blames(trouble, url))
            return true;
    }
    return false;
}

static bool is_from_a_step(const InstallContext *context, const char *path)
{
    const Rootfs *rootfs = context->sandbox.rootfs;
    struct stat status;
    guint position;
    return g_ptr_array_find(rootfs->trees, rootfs_find(rootfs, path + 1, &status), &position) &&
           position >= context->base_tree_count;
}

/* The file of a repository that the recipe added for its packages, and that has failed; or NULL. */
static char *find_failed_addition(const InstallContext *context, const char *trouble)
{
    const Rootfs *rootfs = context->sandbox.rootfs;
    g_autoptr(GPtrArray) files = rootfs_glob(rootfs, "/etc/apt/sources.list.d/*.list");
    g_ptr_array_extend_and_steal(files, rootfs_glob(rootfs, "/etc/apt/sources.list.d/*.sources"));
    for (guint i = 0; i < files->len; i++) {
        if (is_from_a_step(context, files->pdata[i]) &&
            blames_file(trouble, rootfs, files->pdata[i]))
            return g_strdup(files->pdata[i]);
    }
    return NULL;
}

/* Every suite that fails is for security updates, and by a fault that will pass. */
static bool only_security_is_down(const char *trouble)
{
    return g_regex_match_simple("/dists/\\w+-security/\\S+ +(5\\d\\d |Could not|Unable to connect|"
                                "Temporary failure|Connection)",
                                trouble, G_REGEX_RAW, 0) &&
           !g_regex_match_simple("/dists/\\w+/", trouble, G_REGEX_RAW, 0);
}

bool apt_outage_accept(const InstallContext *context, const char *trouble, GError **error)
{
    g_autofree char *file = find_failed_addition(context, trouble);
    if (file) {
        error_set(error, ERROR_FAILED, "cannot read the repository that a step added in '%s': %s",
                  file, trouble);
        return error_hint(error, "apt would take packages of the same names from elsewhere; check "
                                 "its address, key and login, or leave that file out");
    }
    if (only_security_is_down(trouble)) {
        error_set(error, ERROR_FAILED, "cannot read the security updates: %s", trouble);
        return error_hint(error, "apt would install versions with known holes; try again, or name "
                                 "a mirror that this host reaches in 'mirrors: {apt: URL}'");
    }
    progress_warn("apt goes on without some sources: %s", trouble);
    return true;
}
