#include "cmd/arguments.h"

#include <string.h>

#include "support/text.h"

/* These say how to work and not what to make, so a later one may override an alias's. */
static const char *const overridable_flags[] = {
    "store",     "work-dir",    "jobs",       "progress",      "chunk-size",
    "isolation", "snapshotter", "micromamba", "smoke-timeout", NULL,
};

typedef struct {
    const GArray *flags;
    char **next;        /* the first argument that has not been read */
    GHashTable *values; /* a flag's name -> the value that it got, borrowed */
} Reading;

bool switch_parse(const char *name, const char *text, gboolean *value, GError **error)
{
    g_autofree char *word = g_ascii_strdown(text, -1);
    if (!g_strv_contains(STRINGS("true", "1", "false", "0"), word))
        return error_set(error, ERROR_USAGE, "%s is true or false, not '%s'", name, text);
    *value = g_strv_contains(STRINGS("true", "1"), word);
    return true;
}

static const GOptionEntry *find_flag(const GArray *flags, const char *name, char letter)
{
    for (guint i = 0; i < flags->len; i++) {
        const GOptionEntry *flag = &g_array_index(flags, GOptionEntry, i);
        if (name ? g_str_equal(flag->long_name, name) : flag->short_name == letter)
            return flag;
    }
    return NULL;
}

/* With no `value`, the flag takes the next argument. */
static bool take_value(Reading *reading, const GOptionEntry *flag, const char *value,
                       GError **error)
{
    if (!value && *reading->next)
        value = *reading->next++;
    if (!value || flag->arg == G_OPTION_ARG_FILENAME_ARRAY ||
        g_strv_contains(overridable_flags, flag->long_name))
        return true;
    const char *earlier = g_hash_table_lookup(reading->values, flag->long_name);
    g_hash_table_insert(reading->values, (char *)flag->long_name, (char *)value);
    if (!earlier || g_str_equal(earlier, value))
        return true;
    /* The values are not shown, since one may be a password. */
    error_set(error, ERROR_USAGE, "--%s takes one value, and was given several", flag->long_name);
    return error_hint(error, "keep the one that you mean, or run the command once for each");
}

/* Sets `*is_spent` for a switch, which GOption must not see again. */
static bool read_long_flag(Reading *reading, const char *word, bool *is_spent, GError **error)
{
    g_autofree char *name = g_strndup(word, strcspn(word, "="));
    const char *value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
    const GOptionEntry *flag = find_flag(reading->flags, name + strlen("--"), 0);
    if (!flag)
        return true;
    if (flag->arg != G_OPTION_ARG_NONE)
        return take_value(reading, flag, value, error);
    *is_spent = true;
    return switch_parse(name, value ?: "true", flag->arg_data, error);
}

/* Takes the switches out of a word such as -qt. */
static bool read_short_flags(Reading *reading, char *word, bool *is_spent, GError **error)
{
    for (const char *letter = word + 1; *letter; letter++) {
        if (!find_flag(reading->flags, NULL, *letter))
            return true;
    }
    char *kept = word + 1;
    for (const char *letter = word + 1; *letter; letter++) {
        const GOptionEntry *flag = find_flag(reading->flags, NULL, *letter);
        if (flag->arg == G_OPTION_ARG_NONE)
            *(gboolean *)flag->arg_data = true;
        else if (take_value(reading, flag, NULL, error))
            *kept++ = *letter;
        else
            return false;
    }
    *is_spent = word[1] && kept == word + 1;
    *kept = '\0';
    return true;
}

bool arguments_settle(GStrv arguments, const GArray *flags, GError **error)
{
    g_autoptr(GHashTable) values = g_hash_table_new(g_str_hash, g_str_equal);
    Reading reading = { flags, arguments + 1, values };
    while (*reading.next && !g_str_equal(*reading.next, "--")) {
        char *word = *reading.next++;
        bool is_spent = false;
        if (g_str_has_prefix(word, "--")
                ? !read_long_flag(&reading, word, &is_spent, error)
                : *word == '-' && !read_short_flags(&reading, word, &is_spent, error))
            return false;
        if (is_spent) {
            memmove(reading.next - 1, reading.next,
                    (g_strv_length(reading.next) + 1) * sizeof *reading.next);
            reading.next--;
            g_free(word);
        }
    }
    return true;
}

bool arguments_have_switch(char *const *arguments, const char *name)
{
    g_autofree char *with_value = g_strconcat(name, "=", NULL);
    gboolean is_on = false;
    for (; *arguments && !g_str_equal(*arguments, "--"); arguments++) {
        if (g_str_equal(*arguments, name))
            is_on = true;
        else if (g_str_has_prefix(*arguments, with_value))
            switch_parse(name, *arguments + strlen(with_value), &is_on, NULL);
    }
    return is_on;
}
