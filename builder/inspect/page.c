/* A description or a difference, as people read it. */
#include "builder/check/report.h"
#include "builder/inspect/inspect.h"
#include "support/text.h"

enum {
    BAR_WIDTH = 16,
    LONGEST_CONTENT = 60,
    LONGEST_VALUE = 72, /* a digest fits */
};

static SizeText size_of(const json_t *object, const char *key)
{
    return size_format((uint64_t)llabs(json_get_integer(object, key)));
}

static G_GNUC_PRINTF(3, 4) void add_cell(Page *page, Tone tone, const char *format, ...)
{
    g_autofree char *text = TEXT_FROM_VARARGS(format);
    page_cell(page, tone, text);
}

static G_GNUC_PRINTF(2, 3) void add_line(Page *page, const char *format, ...)
{
    g_autofree char *text = TEXT_FROM_VARARGS(format);
    page_subtitle(page, text);
}

static void add_cut_cell(Page *page, Tone tone, const char *text, glong longest)
{
    bool is_cut = g_utf8_strlen(text, -1) > longest;
    g_autofree char *start = is_cut ? g_utf8_substring(text, 0, longest - 3) : g_strdup(text);
    add_cell(page, tone, "%s%s", start, is_cut ? "..." : "");
}

/* Text as it is, and any other value as JSON. */
static char *dup_value_text(const json_t *value)
{
    if (json_is_string(value) || json_is_null(value))
        return g_strdup(json_string_value(value) ?: "-");
    g_autoptr(GBytes) bytes = json_to_bytes(value);
    return g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

static void add_fact(Page *page, const char *label, const json_t *value)
{
    if (!value || json_is_null(value) || g_strcmp0(json_string_value(value), "") == 0)
        return;
    g_autofree char *text = dup_value_text(value);
    add_line(page, "%-11s %s", label, text);
}

static void add_facts(Page *page, const json_t *image)
{
    const json_t *base = json_object_get(image, "base"), *config = json_object_get(image, "config");
    size_t layers = json_array_size(json_object_get(image, "layers"));
    bool is_quick = json_is_true(json_object_get(image, "quick"));
    add_fact(page, "digest", json_object_get(image, "digest"));
    add_line(page, "%-11s %s in %zu layer%s%s%s%s", "size", size_of(image, "size").text, layers,
             layers == 1 ? "" : "s", is_quick ? "" : ", ",
             is_quick ? "" : size_of(image, "unpacked").text, is_quick ? "" : " unpacked");
    add_fact(page, "CUDA", json_object_get(image, "cuda"));
    add_fact(page, "needs", json_object_get(json_object_get(image, "serves"), "drivers"));
    add_fact(page, "target", json_object_get(image, "target_text"));
    add_fact(page, "base", json_object_get(base, "name"));
    add_fact(page, "base digest", json_object_get(base, "digest"));
    add_fact(page, "source", json_object_get(image, "source"));
    add_fact(page, "revision", json_object_get(image, "revision"));
    add_fact(page, "user", json_object_get(config, "User"));
    add_fact(page, "workdir", json_object_get(config, "WorkingDir"));
    add_fact(page, "entrypoint", json_object_get(config, "Entrypoint"));
    add_fact(page, "cmd", json_object_get(config, "Cmd"));
}

/* In eighths of a character, and never empty. */
static void add_bar(Page *page, Tone tone, json_int_t size, json_int_t largest)
{
    static const char *const eighths[] = { "", "▏", "▎", "▍", "▌", "▋", "▊", "▉" };
    json_int_t length = MAX(size * BAR_WIDTH * 8 / MAX(largest, 1), 1);
    g_autoptr(GString) bar = g_string_new(NULL);
    for (; length >= 8; length -= 8)
        g_string_append(bar, "█");
    page_cell(page, tone, g_string_append(bar, eighths[length])->str);
}

/* As many of its packages as fit, or else the step that made it. */
static void add_content(Page *page, const json_t *layer)
{
    const json_t *packages = json_object_get(layer, "packages");
    g_autofree char *names = NULL;
    for (size_t most = 1; most <= json_array_size(packages); most++) {
        g_autofree char *longer = report_join_some(packages, most, ", ");
        if (names && strlen(longer) > LONGEST_CONTENT)
            break;
        text_assign(&names, longer);
    }
    add_cut_cell(page, names ? TONE_NORMAL : TONE_FAINT,
                 names ?: json_get_text(layer, "created_by") ?: "-", LONGEST_CONTENT);
}

static void add_layers(Page *page, const char *heading, const json_t *layers, size_t base_count)
{
    json_int_t largest = 0;
    size_t i;
    const json_t *layer;
    json_array_foreach (layers, i, layer)
        largest = MAX(largest, json_get_integer(layer, "size"));
    if (!json_array_size(layers))
        return;
    page_heading(page, heading);
    page_table(page, STRINGS("Layer", "   Size", "", "Holds"));
    json_array_foreach (layers, i, layer) {
        Tone tone = i < base_count ? TONE_FAINT : TONE_NORMAL;
        add_cell(page, tone, "%.12s%s", json_get_text(layer, "digest") + strlen("sha256:"),
                 i < base_count ? " base" : "");
        add_cell(page, tone, "%7s", size_of(layer, "size").text);
        add_bar(page, tone, json_get_integer(layer, "size"), largest);
        add_content(page, layer);
    }
}

static void add_package_counts(Page *page, const json_t *packages)
{
    if (!json_array_size(packages))
        return;
    page_heading(page, "Packages");
    page_table(page, STRINGS("Installer", "Count", "Unpacked"));
    for (PackageOrigin origin = ORIGIN_APT; origin <= ORIGIN_R; origin++) {
        size_t count = 0, i;
        uint64_t size = 0;
        const json_t *package;
        json_array_foreach (packages, i, package) {
            if (g_str_equal(json_get_text(package, "installer"), origin_get_name(origin))) {
                count++;
                size += (uint64_t)json_get_integer(package, "size");
            }
        }
        if (!count)
            continue;
        page_cell(page, TONE_NORMAL, origin_get_name(origin));
        add_cell(page, TONE_NORMAL, "%5zu", count);
        add_cell(page, TONE_NORMAL, "%8s", size_format(size).text);
    }
}

static void add_models(Page *page, const json_t *models)
{
    if (!json_array_size(models))
        return;
    page_heading(page, "Models");
    page_table(page, STRINGS("Name", "Revision", "Licence", "   Size", "Path"));
    size_t i;
    const json_t *model;
    json_array_foreach (models, i, model) {
        page_cell(page, TONE_NORMAL, json_get_text(model, "name"));
        add_cell(page, TONE_NORMAL, "%.12s", json_get_text(model, "revision") ?: "-");
        page_cell(page, TONE_NORMAL, json_get_text(model, "license") ?: "-");
        add_cell(page, TONE_NORMAL, "%7s", size_of(model, "size").text);
        page_cell(page, TONE_NORMAL, json_get_text(model, "path"));
    }
}

char *inspect_lay_out_image(const json_t *description, PageStyle style)
{
    Page *page = page_new(style);
    page_title(page, TONE_NORMAL, json_get_text(description, "image"),
               json_get_text(description, "platform"));
    add_facts(page, description);
    add_layers(page, "Layers", json_object_get(description, "layers"),
               (size_t)json_get_integer(json_object_get(description, "base"), "layers"));
    report_lay_out_software(page, json_object_get(description, "software"));
    add_models(page, json_object_get(description, "models"));
    add_package_counts(page, json_object_get(description, "packages"));
    return page_finish(page);
}

static const char *sign_of_growth(const json_t *object)
{
    json_int_t growth = json_get_integer(object, "growth");
    return growth < 0 ? "-" : growth ? "+" : "";
}

static void add_cost(Page *page, const json_t *difference)
{
    const json_t *old = json_object_get(difference, "old"),
                 *new = json_object_get(difference, "new");
    add_line(page, "%s to %s (%s%s)", size_of(old, "size").text, size_of(new, "size").text,
             sign_of_growth(difference), size_of(difference, "growth").text);
    add_line(page, "a node with the old image pulls %s, in %zu of %lld layers",
             size_of(difference, "pull_bytes").text,
             json_array_size(json_object_get(difference, "new_layers")),
             json_get_integer(new, "layer_count"));
    if (json_get_integer(difference, "pull_bytes_without_blobs") >
        json_get_integer(difference, "pull_bytes"))
        add_line(page, "it unpacks the last %lld, of %s, and pulls those if it keeps no blobs",
                 json_get_integer(difference, "layers_to_unpack"),
                 size_of(difference, "pull_bytes_without_blobs").text);
}

/* Long values, such as PATH, often differ only past the cut. Then both lose their start instead. */
static void add_old_and_new(Page *page, const json_t *change)
{
    g_autofree char *from = dup_value_text(json_object_get(change, "from"));
    g_autofree char *to = dup_value_text(json_object_get(change, "to"));
    size_t shared = 0;
    while (from[shared] && from[shared] == to[shared])
        shared++;
    bool is_long = MAX(g_utf8_strlen(from, -1), g_utf8_strlen(to, -1)) > LONGEST_VALUE;
    glong skipped = is_long ? g_utf8_strlen(from, (gssize)shared) - LONGEST_VALUE / 3 : 0;
    for (const char *const *text = STRINGS(from, to); *text; text++) {
        g_autofree char *end = g_strconcat(skipped > 0 ? "..." : "",
                                           g_utf8_offset_to_pointer(*text, MAX(skipped, 0)), NULL);
        add_cut_cell(page, TONE_NORMAL, end, LONGEST_VALUE);
    }
}

static void add_changes(Page *page, const char *heading, const json_t *changes)
{
    if (!json_array_size(changes))
        return;
    page_heading(page, heading);
    page_table(page, STRINGS("Name", "Old", "New"));
    size_t i;
    const json_t *change;
    json_array_foreach (changes, i, change) {
        add_cut_cell(page, TONE_NORMAL, json_get_text(change, "name"), LONGEST_VALUE);
        add_old_and_new(page, change);
    }
}

/* A build string is noise, unless a package that stays has changed it. */
static void add_version(Page *page, const json_t *change, const char *key, const char *build_key)
{
    const char *from = json_get_text(change, "from_build"), *to = json_get_text(change, "to_build");
    bool shows_build = from && to && !g_str_equal(from, to);
    add_cell(page, TONE_NORMAL, "%s%s%s", json_get_text(change, key) ?: "-", shows_build ? " " : "",
             shows_build ? json_get_text(change, build_key) : "");
}

static void add_package_changes(Page *page, const json_t *changes)
{
    size_t added = 0, removed = 0, i;
    const json_t *change;
    json_array_foreach (changes, i, change) {
        added += !json_get_text(change, "from");
        removed += !json_get_text(change, "to");
    }
    g_autofree char *heading =
        g_strdup_printf("Packages: %zu added, %zu removed, %zu changed", added, removed,
                        json_array_size(changes) - added - removed);
    page_heading(page, heading);
    if (json_array_size(changes))
        page_table(page, STRINGS("Package", "Installer", "Old", "New", "Unpacked"));
    json_array_foreach (changes, i, change) {
        Tone tone = !json_get_text(change, "from") ? TONE_GOOD
                    : json_get_text(change, "to")  ? TONE_NORMAL
                                                   : TONE_FAINT;
        page_cell(page, tone, json_get_text(change, "name"));
        page_cell(page, TONE_NORMAL, json_get_text(change, "installer"));
        add_version(page, change, "from", "from_build");
        add_version(page, change, "to", "to_build");
        add_cell(page, TONE_NORMAL, "%s%s", sign_of_growth(change), size_of(change, "growth").text);
    }
}

char *inspect_lay_out_difference(const json_t *difference, PageStyle style)
{
    const json_t *old = json_object_get(difference, "old"),
                 *new = json_object_get(difference, "new");
    bool is_same = g_str_equal(json_get_text(old, "digest"), json_get_text(new, "digest"));
    g_autofree char *sentence = g_strconcat(json_get_text(old, "image"), is_same ? " and " : " to ",
                                            json_get_text(new, "image"), NULL);
    Page *page = page_new(style);
    page_title(page, TONE_NORMAL, is_same ? "SAME" : "DIFF", sentence);
    if (is_same) {
        page_subtitle(page, json_get_text(new, "digest"));
        return page_finish(page);
    }
    add_cost(page, difference);
    add_changes(page, "CUDA software", json_object_get(difference, "cuda"));
    if (json_is_array(json_object_get(difference, "packages")))
        add_package_changes(page, json_object_get(difference, "packages"));
    add_changes(page, "Settings", json_object_get(difference, "settings"));
    add_layers(page, "Layers to pull", json_object_get(difference, "new_layers"), 0);
    return page_finish(page);
}
