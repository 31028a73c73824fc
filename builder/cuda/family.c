#include "builder/cuda/family.h"

#include <string.h>

#include "builder/cuda/tables.h"
#include "support/text.h"

static bool names_path(const char *families, const char *path)
{
    g_autofree char *rooted = g_strconcat("/", path, NULL);
    g_auto(GStrv) names = g_strsplit(families, ",", 0);
    for (char **name = names; *name; name++) {
        g_autofree char *ending = g_strconcat("*/", *name, NULL);
        if (g_pattern_match_simple(ending, rooted))
            return true;
    }
    return false;
}

bool family_is_known(const char *path)
{
    TABLE_FOREACH (FamilyRow, row, TABLE_FAMILIES)
        if (names_path(row->family, path))
            return true;
    return false;
}

GStrv family_list(void)
{
    GStrv list = g_new0(char *, 1);
    TABLE_FOREACH (FamilyRow, row, TABLE_FAMILIES) {
        g_auto(GStrv) names = g_strsplit(row->family, ",", 0);
        for (char **name = names; *name; name++)
            if (!g_strv_contains((const char *const *)list, *name))
                strv_append(&list, *name);
    }
    return list;
}

static bool is_after(Version release, Version last)
{
    return version_compare(version_cut(release, last.count), last) > 0;
}

/* The newest row that starts no later. An alias such as 4.3 stands for the last of its releases. */
static const ReleaseRow *find_release(const char *path, Version release)
{
    const ReleaseRow *found = NULL;
    TABLE_FOREACH (ReleaseRow, row, TABLE_RELEASES)
        if (version_compare(version_cut(row->first, release.count), release) <= 0 &&
            (!found || version_compare(row->first, found->first) > 0) &&
            names_path(row->family, path))
            found = row;
    return found;
}

static void add_release_facts(const char *path, TagFacts *facts)
{
    const ReleaseRow *row = find_release(path, facts->release);
    if (!row)
        return;
    bool covered = !is_after(facts->release, row->last);
    facts->oldest_gpu = row->oldest_gpu;
    if (covered)
        facts->r_torch = row->r_torch;

    for (guint i = 0; i < row->cuda->len && facts->cuda.count < 2; i++) {
        Version cuda = g_array_index(row->cuda, Version, i);
        if (version_has_prefix(cuda, facts->cuda)) {
            facts->cuda = cuda;
            facts->cuda_is_bound = !covered;
        }
    }
}

/* For a framework with one build of each release, and no CUDA version in its tags. */
static void add_framework_facts(TagFacts *facts)
{
    g_autoptr(GPtrArray) builds = framework_list_builds(facts->framework, (Version){ 0 });
    /* The newest build that starts no later, or for a release before them all, the oldest. */
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        facts->cuda = build->cuda;
        facts->cuda_is_bound = is_after(facts->release, build->last);
        if (version_compare(build->first, facts->release) <= 0)
            break;
    }
}

static bool captured(const GMatchInfo *match, const char *group, const char *value)
{
    g_autofree char *text = g_match_info_fetch_named(match, group);
    return text && *text && (!value || g_str_equal(text, value));
}

static Version captured_version(const GMatchInfo *match, const char *group)
{
    g_autofree char *text = g_match_info_fetch_named(match, group);
    return version_scan(text);
}

static TagFacts facts_of_match(const FamilyRow *row, const GMatchInfo *match, const char *path)
{
    Version release = captured_version(match, "release");
    TagFacts facts = {
        .stable = true,
        .no_cuda = !row->has_cuda,
        .release = release.count ? release : row->release,
        .cuda = captured_version(match, "cuda"),
        .flavour = captured(match, "flavour", "devel")  ? FLAVOUR_DEVEL
                   : captured(match, "flavour", "base") ? FLAVOUR_BASE
                                                        : FLAVOUR_RUNTIME,
        .extras = captured(match, "extra1", NULL) + captured(match, "extra2", NULL),
        .framework = row->framework,
    };
    facts.cuda_in_tag = facts.cuda;
    facts.cuda_is_bound = facts.cuda.count == 1;
    if (facts.release.count && row->has_cuda)
        add_release_facts(path, &facts);
    if (facts.framework && !facts.cuda.count)
        add_framework_facts(&facts);
    return facts;
}

TagFacts family_read_tag(const char *path, const char *tag)
{
    TABLE_FOREACH (FamilyRow, row, TABLE_FAMILIES) {
        g_autoptr(GMatchInfo) match = NULL;
        if (g_regex_match(row->tag.regex, tag, 0, &match) && names_path(row->family, path))
            return facts_of_match(row, match, path);
    }
    return (TagFacts){ 0 };
}

/* Reads "cuda12.4", "cuda-12" and "cu124" at one word of a tag. */
static Version scan_cuda(char **word)
{
    if (g_str_has_prefix(*word, "cuda"))
        return version_scan((*word)[strlen("cuda")] ? *word + strlen("cuda") : word[1]);
    Version short_form = version_scan(g_str_has_prefix(*word, "cu") ? *word + strlen("cu") : NULL);
    if (short_form.count == 1 && short_form.width[0] == 3)
        return VERSION_OF(short_form.field[0] / 10, short_form.field[0] % 10);
    return short_form;
}

static bool marks_unstable(const char *word)
{
    g_autofree char *letters = g_strdup(word + strspn(word, "v0123456789."));
    letters[strcspn(letters, "0123456789.")] = '\0';
    /* "sha256" begins the tags of signatures. */
    return g_strv_contains(STRINGS("rc", "alpha", "beta", "dev", "pre", "preview", "nightly",
                                   "snapshot", "sha", "buildcache"),
                           letters);
}

TagFacts family_guess_tag(const char *tag)
{
    TagFacts facts = { .stable = true };
    g_autofree char *lower = g_ascii_strdown(tag, -1);
    g_auto(GStrv) words = g_strsplit_set(lower, "-_", 0);
    if (*words && !version_parse(*words + (**words == 'v'), &facts.release, NULL))
        facts.release = (Version){ 0 };

    for (char **word = words; *word; word++) {
        facts.stable &= !marks_unstable(*word);
        facts.no_cuda |= g_str_equal(*word, "cpu") || g_str_has_prefix(*word, "rocm");
        if (g_str_equal(*word, "devel"))
            facts.flavour = FLAVOUR_DEVEL;
        if (!facts.cuda.count)
            facts.cuda = scan_cuda(word);
    }
    facts.cuda_in_tag = facts.cuda;
    facts.cuda_is_bound = facts.cuda.count == 1;
    return facts;
}
