#include "tests/unit/testing.h"

#include "builder/cuda/resolver.h"
#include "image/config.h"
#include "support/text.h"
#include "tests/unit/targets.h"

/* A repository. Each word is TAG, or TAG=CUDA for a config that declares that version. */
typedef struct {
    GPtrArray *tags;
    json_t *configs;
    const char *failing; /* a tag whose config cannot be read */
    ErrorCode failure;
    unsigned reads;
    TagChoice choice;
} Tags;

static void tags_clear(Tags *tags)
{
    g_ptr_array_unref(tags->tags);
    json_decref(tags->configs);
    tag_choice_clear(&tags->choice);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Tags, tags_clear)

static Tags tags_of(const char *text)
{
    Tags tags = { text_array_new(), json_object() };
    Platform host = platform_of_host();
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    for (char **word = words; *word; word++) {
        g_auto(GStrv) parts = g_strsplit(*word, "=", 2);
        json_t *config = config_new(&host);
        if (parts[1])
            config_set_env(config, "CUDA_VERSION", parts[1]);
        g_ptr_array_add(tags.tags, g_strdup(parts[0]));
        json_object_set_new(tags.configs, parts[0], config);
    }
    return tags;
}

static const json_t *read_config(const char *tag, void *context, GError **error)
{
    Tags *tags = context;
    tags->reads++;
    if (g_strcmp0(tag, tags->failing) != 0)
        return json_object_get(tags->configs, tag);
    error_set(error, tags->failure, "no answer for %s", tag);
    return NULL;
}

static bool choose(Tags *tags, const char *base, const char *nodes, GError **error)
{
    g_autoptr(BaseQuery) query = base_query_parse(base, NULL);
    g_autoptr(Target) target = testing_target_new(nodes);
    BaseNeeds needs = { .query = query, .target = target };
    return resolver_choose(&needs, tags->tags, read_config, tags, &tags->choice, error);
}

static const char *get_reason(const Tags *tags, const char *tag)
{
    for (guint i = 0; i < tags->choice.rejected->len; i++) {
        const Rejection *rejection = tags->choice.rejected->pdata[i];
        if (g_str_equal(rejection->tag, tag))
            return rejection->reason;
    }
    return "";
}

#define TORCH(release, cuda, flavour) release "-cuda" cuda "-cudnn9-" flavour
#define OLD TORCH("2.4.1", "11.8", "runtime")
#define ON_11 TORCH("2.5.1", "11.8", "runtime")
#define ON_12 TORCH("2.5.1", "12.4", "runtime")
#define DEVEL TORCH("2.5.1", "12.4", "devel")
#define PANGEO_TAGS "2026.01.30 2026.06.04 2027.01.01 2027.02.01"
#define TORCH_TAGS "latest " OLD " " DEVEL " " ON_12 " " ON_11

TEST(the_best_tag_that_suits_wins_and_each_loser_has_its_reason)
{
    static const struct {
        const char *base, *nodes, *tags, *winner, *loser, *reason;
    } cases[] = {
        { "pytorch/pytorch", "T4@550", TORCH_TAGS, ON_12, OLD, "older release" },
        { "pytorch/pytorch", "T4@550", TORCH_TAGS, ON_12, ON_11, "older CUDA" },
        { "pytorch/pytorch", "T4@550", TORCH_TAGS, ON_12, DEVEL, "less preferred flavour" },
        { "pytorch/pytorch", "T4@550", TORCH_TAGS, ON_12, "latest", "moving name" },
        { "pytorch/pytorch", "T4@535", TORCH_TAGS, ON_11, ON_12, "looser kind of compatibility" },
        { "pytorch/pytorch", "T4@550 T4@470", TORCH_TAGS, ON_11, ON_12, "470" },
        { "pytorch/pytorch:*devel", "T4@550", TORCH_TAGS, DEVEL },
        { "tensorflow/tensorflow", "T4@550", "2.17.0 2.16.1-gpu", "2.16.1-gpu", "2.17.0",
          "no CUDA" },
        { "lab/own", "T4@470", "1.0=11.4.3 2.0=12.4.1", "1.0", "2.0", "470" },
        { "lab/own", "T4@550", "1.0=11.8.0 2.0", "1.0", "2.0", "shows no CUDA" },
        { "pangeo/pytorch-notebook", "T4@535", PANGEO_TAGS, "2026.01.30", "2026.06.04", "580" },
        { "pangeo/pytorch-notebook", "T4@580", PANGEO_TAGS, "2027.02.01" },
        { "pangeo/ml-notebook", "T4@535", PANGEO_TAGS, "2026.01.30", "2027.01.01", "may be too" },
        { "pangeo/ml-notebook", "V100@580", PANGEO_TAGS, "2026.01.30", "2027.02.01", "may be too" },
        { "pangeo/ml-notebook:2027*", "T4@535", PANGEO_TAGS, "2027.02.01" },
        { "nvidia/pytorch", "T4@575", "25.06-py3=12.9 25.07-py3=12.9", "25.07-py3" },
        { "debian", "T4@550", "11 12 latest", "latest", "12", "default tag wins" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_auto(Tags) tags = tags_of(cases[i].tags);
        assert_ok(choose(&tags, cases[i].base, cases[i].nodes, &error));
        assert_string_equal(tags.choice.tag, cases[i].winner);
        if (cases[i].loser)
            assert_contains(get_reason(&tags, cases[i].loser), cases[i].reason);
    }
}

TEST(tags_that_tell_their_cuda_cost_one_config)
{
    g_autoptr(GError) error = NULL;
    g_auto(Tags) tags = tags_of(TORCH_TAGS);
    assert_ok(choose(&tags, "pytorch/pytorch", "T4@470", &error));
    assert_int_equal(tags.reads, 1);
}

TEST(one_silent_config_speaks_for_the_other_releases_that_the_tables_lack)
{
    g_autoptr(GError) error = NULL;
    g_auto(Tags) tags = tags_of(PANGEO_TAGS);
    assert_ok(choose(&tags, "pangeo/ml-notebook", "T4@535", &error));
    assert_int_equal(tags.reads, 2);
}

TEST(a_long_run_of_tags_that_are_too_new_is_halved)
{
    g_autoptr(GString) text = g_string_new("1.0=11.4.3");
    for (int release = 2; release <= 200; release++)
        g_string_append_printf(text, " %d.0=%s", release, release <= 37 ? "11.4.3" : "12.4.1");
    g_autoptr(GError) error = NULL;
    g_auto(Tags) tags = tags_of(text->str);
    assert_ok(choose(&tags, "lab/own", "T4@470", &error));
    assert_string_equal(tags.choice.tag, "37.0");
    assert_in_range(tags.reads, 5, 12);
}

TEST(a_tag_that_is_gone_loses_but_another_failure_ends_the_search)
{
    g_autoptr(GError) error = NULL;
    g_auto(Tags) gone = tags_of(TORCH_TAGS), denied = tags_of(TORCH_TAGS);
    gone.failing = denied.failing = ON_12;
    gone.failure = ERROR_NOT_FOUND;
    denied.failure = ERROR_DENIED;
    assert_ok(choose(&gone, "pytorch/pytorch", "T4@550", &error));
    assert_string_equal(gone.choice.tag, DEVEL);
    assert_false(choose(&denied, "pytorch/pytorch", "T4@550", &error));
    assert_error(error, ERROR_DENIED, "no answer for " ON_12, NULL);
}

TEST(when_nothing_suits_the_hint_names_a_driver_or_a_tag)
{
    static const char *const cases[][3] = {
        { "pytorch/pytorch:*cuda12*", "suits", "driver 525" },
        { "pytorch/pytorch:*cuda12*", "suits", "the tag " ON_11 " would work" },
        { "pytorch/pytorch:3.*", "matches '3.*'", "the tag " ON_11 " would work" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_auto(Tags) tags = tags_of(TORCH_TAGS);
        assert_false(choose(&tags, cases[i][0], "T4@470", &error));
        assert_error(error, ERROR_VERDICT, cases[i][1], cases[i][2]);
        assert_null(tags.choice.tag);
    }
}
