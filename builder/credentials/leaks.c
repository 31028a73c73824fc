#include "builder/credentials/leaks.h"

#include <string.h>

#include "builder/credentials/credential_file.h"
#include "builder/credentials/members.h"
#include "builder/store/tree_scan.h"
#include "image/config.h"
#include "support/file.h"
#include "support/progress.h"
#include "support/text.h"

enum {
    MOST_SHOWN = 20
};

static void add_leak(json_t *leaks, const char *place, const char *name, const char *what,
                     const char *remedy)
{
    json_array_append_new(leaks, json_pack("{s:o, s:o, s:o, s:o}", "place", json_text(place),
                                           "name", json_text(name), "what", json_text(what),
                                           "remedy", json_text(remedy)));
}

/* Trees */

typedef struct {
    const GPtrArray *suspects;
    json_t *leaks;
    const char *archive; /* that is being read; else NULL */
} Search;

static bool wants_file(G_GNUC_UNUSED const char *path, uint64_t size, void *context)
{
    const Search *search = context;
    for (guint i = 0; i < search->suspects->len; i++) {
        if (suspect_may_be_in(search->suspects->pdata[i], size))
            return true;
    }
    return false;
}

/* Two files may share a token, and each is then explained by its namesake alone. */
static void search_file(const char *path, GBytes *content, void *context)
{
    const Search *search = context;
    g_autofree char *place = g_build_path("/", "/", search->archive ?: "", path, NULL);
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    const Suspect *namesake = NULL;
    for (guint i = 0; i < search->suspects->len; i++) {
        Suspect *suspect = search->suspects->pdata[i];
        if (!suspect_is_in(suspect, content))
            continue;
        g_ptr_array_add(found, suspect);
        if (g_str_has_suffix(place, suspect->name) &&
            (!namesake || strlen(suspect->name) > strlen(namesake->name)))
            namesake = suspect;
    }
    for (guint i = 0; i < found->len; i++) {
        const Suspect *suspect = found->pdata[i];
        if (!namesake || suspect == namesake)
            add_leak(search->leaks, place, suspect->name, suspect->what, suspect->remedy);
    }
}

static bool search_entry(Search search, const Tree *tree, const Entry *entry, GError **error)
{
    bool is_archive = members_are_worth_reading(entry->path, entry->size);
    if (entry->kind != ENTRY_FILE || !(is_archive || wants_file(entry->path, entry->size, &search)))
        return true;
    auto_fd int fd = file_open(tree->fd, entry->path, O_RDONLY | O_NOFOLLOW, error);
    if (fd < 0)
        return false;
    size_t before = json_array_size(search.leaks);
    if (is_archive) {
        Search inside = { search.suspects, search.leaks, entry->path };
        members_visit(fd, &(MemberVisitor){ wants_file, search_file, &inside });
    }
    if (json_array_size(search.leaks) > before || !wants_file(entry->path, entry->size, &search))
        return true;
    lseek(fd, 0, SEEK_SET);
    g_autoptr(GBytes) content = fd_read_all(fd, entry->size, entry->path, error);
    if (content)
        search_file(entry->path, content, &search);
    return content != NULL;
}

json_t *leaks_in_entries(const Suspects *suspects, const Tree *tree, const GPtrArray *entries,
                         GError **error)
{
    json_auto_t *leaks = json_array();
    Search search = { suspects_get_all(suspects), leaks };
    for (guint i = 0; search.suspects->len && i < entries->len; i++) {
        if (!search_entry(search, tree, entries->pdata[i], error))
            return NULL;
    }
    return json_incref(leaks);
}

json_t *leaks_in_tree(const Suspects *suspects, const Tree *tree, GError **error)
{
    if (!suspects_get_all(suspects)->len)
        return json_array();
    g_autoptr(GPtrArray) entries = tree_scan(tree, error);
    return entries ? leaks_in_entries(suspects, tree, entries, error) : NULL;
}

/* Configs */

static const char *find_in_text(const Suspects *suspects, const char *text)
{
    g_autoptr(GPtrArray) values = text_array_new();
    const char *what = credential_text_read(text, CREDENTIALS_IN_COMMAND, values);
    g_autoptr(GBytes) bytes = g_bytes_new_static(text, strlen(text));
    const GPtrArray *all = suspects_get_all(suspects);
    for (guint i = 0; !what && i < all->len; i++) {
        if (suspect_is_in(all->pdata[i], bytes))
            what = ((Suspect *)all->pdata[i])->what;
    }
    return what;
}

static void search_setting(const Suspects *suspects, const char *sort, const char *name,
                           const char *value, json_t *leaks)
{
    g_autofree char *setting = g_strconcat(name, "=", value, NULL);
    g_autofree char *place = g_strconcat(sort, " ", name, NULL);
    const char *what = find_in_text(suspects, setting);
    if (what)
        add_leak(leaks, place, name, what,
                 "give a credential to a step with --secret, and to a container when it starts");
}

static void search_table(const Suspects *suspects, const char *sort, const json_t *table,
                         const json_t *base, json_t *leaks)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)table, name, value) {
        if (json_is_string(value) && !json_equal(value, json_object_get(base, name)))
            search_setting(suspects, sort, name, json_string_value(value), leaks);
    }
}

static json_t *tabulate_env(const json_t *config)
{
    json_t *table = json_object();
    g_auto(GStrv) env = config_dup_env(config);
    for (char **variable = env; *variable; variable++) {
        g_auto(GStrv) parts = g_strsplit(*variable, "=", 2);
        if (parts[0])
            json_object_set_new(table, parts[0], json_text(parts[1]));
    }
    return table;
}

static json_t *tabulate_commands(const json_t *config)
{
    json_t *table = json_object();
    for (const char *const *name = STRINGS("Entrypoint", "Cmd", "Healthcheck", "OnBuild", "Shell");
         *name; name++) {
        const json_t *value = config_get(config, *name);
        g_auto(GStrv) words = json_to_strv(json_object_get(value, "Test") ?: value);
        g_autofree char *command = g_strjoinv(" ", words);
        json_object_set_new(table, *name, json_text(command));
    }
    return table;
}

json_t *leaks_in_config(const Suspects *suspects, const json_t *config, const json_t *base_config,
                        const json_t *annotations)
{
    json_t *leaks = json_array();
    json_auto_t *env = tabulate_env(config), *base_env = tabulate_env(base_config);
    json_auto_t *commands = tabulate_commands(config);
    json_auto_t *base_commands = tabulate_commands(base_config);
    search_table(suspects, "the variable", env, base_env, leaks);
    search_table(suspects, "the image's", commands, base_commands, leaks);
    search_table(suspects, "the label", config_get(config, "Labels"),
                 config_get(base_config, "Labels"), leaks);
    search_table(suspects, "the annotation", annotations, NULL, leaks);
    return leaks;
}

/* Verdicts */

/* A cache may have brought the leak, with any field missing. */
static char *dup_field(const json_t *leak, const char *name)
{
    return text_make_printable(json_get_text(leak, name) ?: "");
}

static bool is_waived(const json_t *leak, const CheckPolicy *policy)
{
    return check_policy_find_waiver(policy, RULE_CREDENTIAL, json_get_text(leak, "name"), 0) ||
           check_policy_find_waiver(policy, RULE_CREDENTIAL, json_get_text(leak, "place"), 0);
}

bool leaks_refuse(const json_t *leaks, const CheckPolicy *policy, GError **error)
{
    g_autoptr(GString) list = g_string_new(NULL);
    g_autoptr(GPtrArray) remedies = text_array_new();
    g_autoptr(GPtrArray) waivers = text_array_new();
    size_t i, count = 0;
    json_t *leak;
    json_array_foreach (leaks, i, leak) {
        g_autofree char *place = dup_field(leak, "place"), *what = dup_field(leak, "what");
        g_autofree char *remedy = dup_field(leak, "remedy");
        if (is_waived(leak, policy)) {
            progress_note("waived: %s holds %s", place, what);
        } else if (count++ < MOST_SHOWN) {
            g_string_append_printf(list, "\n    %s holds %s", place, what);
            text_array_add_once(remedies, remedy);
            g_autofree char *name = dup_field(leak, "name");
            g_autofree char *waiver = g_strconcat(rule_get_name(RULE_CREDENTIAL), ":", name, NULL);
            g_autofree char *quoted = g_shell_quote(waiver);
            text_array_add_once(waivers, quoted);
        }
    }
    if (!count)
        return true;
    if (count > MOST_SHOWN)
        g_string_append_printf(list, "\n    and %zu more", count - MOST_SHOWN);
    error_set(error, ERROR_VERDICT, "the image would give away %s:%s",
              count == 1 ? "a credential" : "credentials", list->str);
    g_autofree char *advice = text_array_join(remedies, "; ");
    g_autofree char *flags = text_array_join(waivers, " --ignore ");
    return error_hint(error, "%s; or, to publish it all the same, pass --ignore %s", advice, flags);
}
