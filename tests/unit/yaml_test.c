#include "tests/unit/testing.h"

#include "support/text.h"
#include "support/yaml_node.h"

static YamlNode *parse(const char *text, GError **error)
{
    return yaml_node_parse("f.yaml", text, strlen(text), error);
}

TEST(scalars_stay_text_and_know_their_place)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(YamlNode) root = parse("a: 3.10\nb: ~\nc:\n  - x\n  - 'null'\n", &error);
    assert_ok(root);
    assert_string_equal(yaml_node_get_text(root, "a"), "3.10");
    assert_null(yaml_node_get(root, "b"));
    const YamlNode *item = yaml_node_get_item(yaml_node_get(root, "c"), 1);
    assert_int_equal(item->kind, YAML_TEXT);
    assert_int_equal(item->line, 5);
    assert_int_equal(item->column, 5);
}

TEST(own_keys_win_over_merged_ones_and_earlier_over_later)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(YamlNode) root =
        parse("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}\n", &error);
    assert_ok(root);
    const YamlNode *merged = yaml_node_get(root, "c");
    assert_int_equal(merged->items->len, 3);
    assert_string_equal(yaml_node_get_text(merged, "x"), "3");
    assert_string_equal(yaml_node_get_text(merged, "y"), "1");
    assert_string_equal(yaml_node_get_text(merged, "z"), "2");
}

TEST(files_read_the_same_however_they_were_saved)
{
    static const char utf16[] = { '\xff', '\xfe', 'a', 0, ':', 0, ' ', 0, 'b', 0 };
    g_autoptr(GError) error = NULL;
    for (const char *const *text = STRINGS("\xef\xbb\xbf"
                                           "a: b\r\n",
                                           "---\na: b\n---\n");
         *text; text++) {
        g_autoptr(YamlNode) root = parse(*text, &error);
        assert_ok(root);
        assert_string_equal(yaml_node_get_text(root, "a"), "b");
    }
    g_autoptr(YamlNode) root = yaml_node_parse("f.yaml", utf16, sizeof utf16, &error);
    assert_ok(root);
    assert_string_equal(yaml_node_get_text(root, "a"), "b");
}

TEST(mistakes_are_placed_and_hinted)
{
    static const char *const cases[][3] = {
        { "a: 1\nb: 2\na: 3\n", "f.yaml:3:1: 'a' is given twice, first on line 1", "keep one" },
        { "a:\n\tb: 1\n", "f.yaml:2:1: this line is indented with a tab", "spaces" },
        { "a: b: c\n", "f.yaml:1:5: not valid YAML", "put quotes" },
        { "a: [b\nc: d\n", "that starts on line 1", "indentation" },
        { "a: *b\n", "f.yaml:1:4: no anchor '&b'", "put quotes" },
        { "a: &b [*b]\n", "no anchor '&b'", NULL },
        { "a: ! false\n", "f.yaml:1:4: YAML takes '!' for a tag", "put quotes" },
        { "a: \"\\0\"\n", "NUL", NULL },
        { "a: 1\n# caf\xe9\nb: 2\n", "f.yaml:2:", "UTF-8" },
        { "a:\n\xc2\xa0 b: 1\n", "f.yaml:2:1: this is a no-break space", "web page" },
        { "a:\xc2\xa0x\nb: 1\n", "f.yaml:1:3: this is a no-break space", "web page" },
        { "```yaml\na: 1\n```\n", "f.yaml:1:1: this is Markdown's code fence", "remove" },
        { "a: 1\n---\nb: 2\n", "f.yaml:3:1: a second YAML document", "---" },
        { "{[a]: b}", "f.yaml:1:2: expected text, but found a list", NULL },
        { "<<: 1", "'<<' takes a map", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(parse(cases[i][0], &error));
        assert_true(error_get_line(error) > 0);
        assert_error(error, ERROR_USAGE, cases[i][1], cases[i][2]);
    }
}

TEST(depth_and_alias_expansion_are_limited)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *deep = g_strnfill(1000, '[');
    assert_null(parse(deep, &error));
    assert_error(error, ERROR_USAGE, "nested more than 64 deep", NULL);

    g_autoptr(GString) doubling = g_string_new("- &a0 x\n");
    for (int i = 0; i < 40; i++)
        g_string_append_printf(doubling, "- &a%d [*a%d, *a%d]\n", i + 1, i, i);
    assert_null(parse(doubling->str, &error));
    assert_error(error, ERROR_USAGE, "larger than 100000 values", "alias");
}

TEST(quoted_text_reads_back_unchanged)
{
    for (const char *const *text = STRINGS("numpy", "", "null", "3.10", "a: b # c", "\"\\\n\t",
                                           "*x", " x ", "a,b]", "\xc2\x85\xe2\x80\xa8\xc3\xa9\x7f");
         *text; text++) {
        g_autoptr(GError) error = NULL;
        g_autofree char *quoted = yaml_quote(*text);
        g_autofree char *document = g_strdup_printf("{a: %s}", quoted);
        g_autoptr(YamlNode) root = parse(document, &error);
        assert_ok(root);
        assert_string_equal(yaml_node_get_text(root, "a"), *text);
        assert_int_equal(g_str_equal(quoted, *text), g_str_equal(*text, "numpy"));
    }
}
