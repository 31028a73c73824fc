#include "builder/cuda/resolver.h"

#include <string.h>

#include "support/text.h"

/* Registries count downloads of manifests, so a search learns from its misses. */
enum {
    MISSES_TO_SKIP_ALIKE = 2, /* of one CUDA version and flavour */
    MISSES_TO_BISECT = 4,     /* of tags that do not tell their CUDA version */
    MISSES_TO_CALL_PLAIN = 3, /* of configs with no CUDA, in a repository that shows none */
    MOST_CONFIGS = 30,
    MOST_CONFIGS_OF_OTHER_PLATFORMS = 8,
};

typedef struct {
    const char *tag;
    TagFacts facts; /* by the tag */
    Fit fit;        /* suits until it is ruled out */
    bool read;
    TagFacts found; /* once read: by the config too */
} Candidate;

typedef struct {
    const BaseNeeds *needs;
    ConfigReader read_config;
    void *context;
    bool by_family;
    bool shows_cuda;     /* some tag or config does */
    bool shows_platform; /* some config is for the target's, if it has one */
    unsigned configs_read;
    GPtrArray *candidates; /* of Candidate, the most preferred first */
} Search;

static void search_clear(Search *search)
{
    g_clear_pointer(&search->candidates, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Search, search_clear)

static const char *get_family(const BaseQuery *query)
{
    return query->family ?: query->reference->path;
}

/* The first preference that parts two candidates: negative if `a` wins. */
static int compare_preference(const Candidate *a, const Candidate *b, const char **why_loser_loses)
{
    Compat a_compat = a->fit.suits ? MAX(a->fit.compat, COMPAT_NATIVE) : COMPAT_NATIVE;
    Compat b_compat = b->fit.suits ? MAX(b->fit.compat, COMPAT_NATIVE) : COMPAT_NATIVE;
    const struct {
        int order;
        const char *loser;
    } preferences[] = {
        { b->facts.stable - a->facts.stable, "is not stable" },
        { version_compare(b->facts.release, a->facts.release), "is an older release" },
        { (int)a_compat - (int)b_compat, "needs a looser kind of compatibility" },
        { version_compare(b->facts.cuda, a->facts.cuda), "has an older CUDA" },
        { (int)a->facts.flavour - (int)b->facts.flavour, "is a less preferred flavour" },
        { a->facts.extras - b->facts.extras, "is a less preferred variant" },
        { strverscmp(b->tag, a->tag), "is an alias, or has an older system or Python" },
    };
    size_t i = 0;
    while (i + 1 < G_N_ELEMENTS(preferences) && !preferences[i].order)
        i++;
    *why_loser_loses = preferences[i].loser;
    return preferences[i].order;
}

static int compare_candidates(const void *a, const void *b)
{
    const char *why;
    return compare_preference(*(Candidate *const *)a, *(Candidate *const *)b, &why);
}

static void rank_tags(Search *search, const GPtrArray *tags)
{
    const BaseQuery *query = search->needs->query;
    for (guint i = 0; i < tags->len && !search->by_family; i++)
        search->by_family = family_read_tag(get_family(query), tags->pdata[i]).stable;

    search->candidates = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < tags->len; i++) {
        const char *tag = tags->pdata[i];
        if (query->pattern && !g_pattern_match_simple(query->pattern, tag))
            continue;
        Candidate *candidate = g_new0(Candidate, 1);
        candidate->tag = tag;
        candidate->facts =
            search->by_family ? family_read_tag(get_family(query), tag) : family_guess_tag(tag);
        search->shows_cuda |= candidate->facts.cuda.count || strstr(tag, "gpu");
        g_ptr_array_add(search->candidates, candidate);
    }

    for (guint i = 0; i < search->candidates->len; i++) {
        Candidate *candidate = search->candidates->pdata[i];
        if (!candidate->facts.stable)
            candidate->fit = fit_refusal("it is a pre-release, a moving name or a special build");
        else if (candidate->facts.no_cuda && search->shows_cuda)
            candidate->fit = fit_refusal("it has no CUDA");
        else
            candidate->fit = base_needs_judge_tag(search->needs, &candidate->facts);
    }
    g_ptr_array_sort(search->candidates, compare_candidates);
}

static bool examine(Search *search, Candidate *candidate, GError **error)
{
    if (candidate->read)
        return true;
    g_autoptr(GError) failure = NULL;
    const json_t *config = search->read_config(candidate->tag, search->context, &failure);
    if (!config && !error_is(failure, ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    search->configs_read++;
    candidate->read = true;
    candidate->found = candidate->facts;
    if (!config) {
        candidate->fit = fit_refusal("%s", failure->message);
        return true;
    }

    candidate->fit = base_needs_judge_config(search->needs, &candidate->found, config);
    const Platform *wanted = target_get_platform(search->needs->target);
    Platform actual = platform_from_json(config);
    search->shows_platform |= wanted && platform_equal(wanted, &actual);
    search->shows_cuda |= candidate->found.cuda.count > 0;
    /* A tag that says "gpu" may get its CUDA from packages, which no config shows. */
    candidate->found.no_cuda |= !search->by_family && candidate->fit.suits &&
                                !candidate->found.cuda.count && !strstr(candidate->tag, "gpu");
    return true;
}

/* Images of one CUDA version and flavour share a base, and with it NVIDIA_REQUIRE_CUDA. */
static void skip_alike(Search *search, const Candidate *missed)
{
    g_autoptr(GPtrArray) unread = g_ptr_array_new();
    unsigned misses = 0;
    for (guint i = 0; i < search->candidates->len; i++) {
        Candidate *other = search->candidates->pdata[i];
        if (other->facts.flavour != missed->facts.flavour ||
            version_compare(version_cut(other->facts.cuda, 2), version_cut(missed->facts.cuda, 2)))
            continue;
        if (other->read)
            misses += other->fit.enough_driver.count > 0;
        else if (other->fit.suits)
            g_ptr_array_add(unread, other);
    }
    for (guint i = 0; misses >= MISSES_TO_SKIP_ALIKE && i < unread->len; i++) {
        Fit *fit = &((Candidate *)unread->pdata[i])->fit;
        *fit = fit_refusal("presumably as with %s: %s", missed->tag, missed->fit.reason);
        fit->enough_driver = missed->fit.enough_driver;
    }
}

static bool is_too_new(const Search *search, const Candidate *candidate)
{
    return candidate->read && candidate->found.cuda.count &&
           base_needs_older_cuda(search->needs, candidate->found.cuda);
}

/* CUDA versions rise with releases, so a long run of tags that are too new can be halved. */
static bool skip_too_new(Search *search, GError **error)
{
    g_autoptr(GPtrArray) open = g_ptr_array_new();
    unsigned misses = 0;
    for (guint i = 0; i < search->candidates->len; i++) {
        Candidate *candidate = search->candidates->pdata[i];
        if (candidate->facts.cuda.count || !candidate->facts.release.count)
            continue;
        misses += is_too_new(search, candidate);
        if (candidate->fit.suits)
            g_ptr_array_add(open, candidate);
    }

    for (guint low = 0, high = open->len; misses >= MISSES_TO_BISECT && low < high;) {
        guint middle = low + (high - low) / 2;
        Candidate *probe = open->pdata[middle];
        if (!examine(search, probe, error))
            return false;
        if (!is_too_new(search, probe)) {
            high = middle;
            continue;
        }
        for (; low <= middle; low++) {
            Candidate *newer = open->pdata[low];
            if (!newer->read)
                newer->fit = fit_refusal("it is newer than %s: %s", probe->tag, probe->fit.reason);
        }
    }
    return true;
}

/* A repository without CUDA, such as debian, means by itself what it means to Docker. */
static bool choose_plain(Search *search, Candidate *newest, Candidate **winner, GError **error)
{
    *winner = newest;
    for (guint i = 0; i < search->candidates->len && !search->needs->query->pattern; i++) {
        Candidate *latest = search->candidates->pdata[i];
        if (!g_str_equal(latest->tag, "latest"))
            continue;
        if (!examine(search, latest, error))
            return false;
        if (latest->fit.suits)
            *winner = latest;
    }
    return true;
}

static bool is_exhausted(const Search *search)
{
    bool in_vain = target_get_platform(search->needs->target) && !search->shows_platform;
    return search->configs_read >= (in_vain ? MOST_CONFIGS_OF_OTHER_PLATFORMS : MOST_CONFIGS);
}

/* Leaves `*winner` NULL if nothing fits. */
static bool find_winner(Search *search, Candidate **winner, GError **error)
{
    Candidate *first_plain = NULL, *first_doubtful = NULL;
    unsigned plain = 0;
    for (guint i = 0; i < search->candidates->len; i++) {
        Candidate *candidate = search->candidates->pdata[i];
        if (!candidate->fit.suits)
            continue;
        /* One config that does not name its CUDA speaks for the publisher's others. */
        if (first_doubtful && !candidate->read &&
            base_needs_doubt_cuda(search->needs, &candidate->facts))
            continue;
        if (!candidate->read && is_exhausted(search))
            break;
        if (!examine(search, candidate, error))
            return false;

        if (candidate->fit.suits && base_needs_doubt_cuda(search->needs, &candidate->found)) {
            first_doubtful = first_doubtful ?: candidate;
            continue;
        }
        if (candidate->fit.suits && (search->by_family || !candidate->found.no_cuda)) {
            *winner = candidate;
            return true;
        }
        if (candidate->fit.suits) {
            first_plain = first_plain ?: candidate;
            if (++plain == MISSES_TO_CALL_PLAIN && !search->shows_cuda)
                break;
        } else if (candidate->facts.cuda.count) {
            skip_alike(search, candidate);
        } else if (is_too_new(search, candidate) && !skip_too_new(search, error)) {
            return false;
        }
    }
    *winner = first_doubtful;
    return !first_plain || search->shows_cuda || choose_plain(search, first_plain, winner, error);
}

static void rejection_free(void *item)
{
    Rejection *rejection = item;
    g_free(rejection->tag);
    g_free(rejection->reason);
    g_free(rejection);
}

static char *dup_reason(const Search *search, const Candidate *loser, const Candidate *winner)
{
    if (!loser->fit.suits)
        return g_strdup(loser->fit.reason);
    if (loser->found.no_cuda && search->shows_cuda)
        return g_strdup("its config shows no CUDA");
    if (!winner)
        return g_strdup_printf("it was not examined, after %u others failed", search->configs_read);
    const char *why;
    if (compare_preference(winner, loser, &why) <= 0)
        return g_strconcat("it ", why, NULL);
    if (base_needs_doubt_cuda(search->needs, loser->read ? &loser->found : &loser->facts))
        return g_strdup("its CUDA may be too new, and neither cukiln's tables nor a config tell");
    return g_strdup("the repository shows no CUDA, so its default tag wins");
}

static void start_choice(TagChoice *choice, const char *tag, const TagFacts *facts, const Fit *fit)
{
    *choice = (TagChoice){
        .tag = g_strdup(tag),
        .cuda = version_cut(facts->cuda, 2),
        .cuda_is_guess = facts->cuda_is_bound,
        .fit = *fit,
        .rejected = g_ptr_array_new_with_free_func(rejection_free),
    };
}

static void record_choice(const Search *search, const Candidate *winner, TagChoice *choice)
{
    const Candidate *outcome = winner ?: &(Candidate){ 0 };
    start_choice(choice, outcome->tag, &outcome->found, &outcome->fit);
    for (guint i = 0; i < search->candidates->len; i++) {
        const Candidate *loser = search->candidates->pdata[i];
        if (loser == winner)
            continue;
        Rejection *rejection = g_new(Rejection, 1);
        *rejection = (Rejection){ g_strdup(loser->tag), dup_reason(search, loser, winner) };
        g_ptr_array_add(choice->rejected, rejection);
    }
}

/* The tag that would win without the query's own pattern and range, or NULL. Borrowed. */
static const char *find_alternative(const Search *failed, const GPtrArray *tags)
{
    const BaseQuery *narrow = failed->needs->query;
    BaseQuery query = { .reference = narrow->reference, .family = narrow->family };
    BaseNeeds needs = *failed->needs;
    needs.query = &query;
    g_auto(Search) search = { &needs, failed->read_config, failed->context };
    rank_tags(&search, tags);
    Candidate *winner = NULL;
    return find_winner(&search, &winner, NULL) && winner ? winner->tag : NULL;
}

static bool advise(const Search *search, const GPtrArray *tags, const char *cured,
                   Version enough_driver, GError **error)
{
    const BaseQuery *query = search->needs->query;
    bool narrowed = query->pattern || *query->cuda.text || base_query_is_exact(query);
    const char *alternative = narrowed && tags ? find_alternative(search, tags) : NULL;

    g_autoptr(GPtrArray) remedies = text_array_new();
    if (enough_driver.count)
        g_ptr_array_add(remedies, g_strdup_printf("driver %s would be enough for %s",
                                                  version_format(enough_driver).text, cured));
    if (alternative)
        g_ptr_array_add(remedies, g_strdup_printf("the tag %s would work", alternative));
    if (!alternative && is_exhausted(search))
        g_ptr_array_add(
            remedies,
            g_strdup(
                "only the best tags were examined; a pattern such as NAME:2.* reaches others"));
    else if (!alternative && tags)
        g_ptr_array_add(remedies, g_strdup("as things are, no tag of this repository would work; "
                                           "start from a base without CUDA, and let a conda or pip "
                                           "step bring one that suits"));
    g_autofree char *advice = text_array_join(remedies, "; ");
    return *advice && error_hint(error, "%s", advice);
}

/* The miss that the oldest driver would cure, else the best tag with CUDA; NULL if there is none.
 */
static Candidate *find_nearest_miss(const Search *search)
{
    Candidate *nearest = NULL;
    for (guint i = 0; i < search->candidates->len; i++) {
        Candidate *candidate = search->candidates->pdata[i];
        if (!nearest || (nearest->facts.no_cuda && candidate->facts.stable) ||
            fit_is_nearer_miss(&candidate->fit, &nearest->fit))
            nearest = candidate;
    }
    return nearest;
}

static bool report_no_fit(Search *search, const GPtrArray *tags, GError **error)
{
    const BaseQuery *query = search->needs->query;
    g_autofree char *repository = reference_dup_repository(query->reference);
    Candidate *nearest = find_nearest_miss(search);
    if (!nearest) {
        error_set(error, ERROR_VERDICT, "no tag of %s matches '%s'", repository,
                  query->pattern ?: "*");
        return advise(search, tags, NULL, (Version){ 0 }, error);
    }

    /* Its config may ask for a newer driver than its tag does. */
    Fit by_tag = nearest->fit;
    if (by_tag.enough_driver.count && examine(search, nearest, NULL) && nearest->fit.suits)
        nearest->fit = by_tag;
    g_autofree char *target = target_describe(search->needs->target);
    g_autofree char *reason = dup_reason(search, nearest, NULL);
    error_set(error, ERROR_VERDICT, "no tag of %s%s%s suits %s; as for %s, %s", repository,
              query->pattern ? ":" : "", query->pattern ?: "", target, nearest->tag, reason);
    return advise(search, tags, nearest->tag, nearest->fit.enough_driver, error);
}

bool resolver_choose(const BaseNeeds *needs, const GPtrArray *tags, ConfigReader read_config,
                     void *context, TagChoice *choice, GError **error)
{
    g_auto(Search) search = { needs, read_config, context };
    rank_tags(&search, tags);
    Candidate *winner = NULL;
    if (!find_winner(&search, &winner, error))
        return false;
    record_choice(&search, winner, choice);
    return winner || report_no_fit(&search, tags, error);
}

void resolver_judge(const BaseNeeds *needs, const char *tag, const json_t *config,
                    TagChoice *choice)
{
    TagFacts facts = family_read_tag(get_family(needs->query), tag ?: "");
    if (!facts.stable)
        facts = family_guess_tag(tag ?: "");
    Fit fit = base_needs_judge_config(needs, &facts, config);
    start_choice(choice, tag, &facts, &fit);
}

bool resolver_refuse(const BaseNeeds *needs, const Fit *fit, const GPtrArray *tags,
                     ConfigReader read_config, void *context, GError **error)
{
    g_autofree char *name = reference_to_text(needs->query->reference);
    error_set(error, ERROR_VERDICT, "%s does not suit: %s", name, fit->reason);
    return advise(&(Search){ needs, read_config, context }, tags, "it", fit->enough_driver, error);
}

void tag_choice_clear(TagChoice *choice)
{
    g_clear_pointer(&choice->tag, g_free);
    g_clear_pointer(&choice->rejected, g_ptr_array_unref);
}
