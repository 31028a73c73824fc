#include "builder/store/account.h"

#include <stdlib.h>

#include "support/text.h"

/* The columns of /etc/passwd and /etc/group. */
enum {
    NAME = 0,
    ID = 2,
    PRIMARY_GROUP = 3,
    MEMBERS = 3,
    HOME = 5
};

static GPtrArray *read_table(const Rootfs *rootfs, const char *path, guint columns)
{
    GPtrArray *rows = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    g_autofree char *text = rootfs_read_text(rootfs, path, NULL);
    g_auto(GStrv) lines = text_split_lines(text ?: "");
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) row = g_strsplit(*line, ":", -1);
        if (g_strv_length(row) >= columns)
            g_ptr_array_add(rows, g_steal_pointer(&row));
    }
    return rows;
}

static unsigned id_in(const char *field)
{
    return (unsigned)strtoul(field, NULL, 10);
}

/* A number needs no row, so `*row` may come back NULL. */
static bool look_up(const GPtrArray *table, const char *kind, const char *text, unsigned *id,
                    char ***row, GError **error)
{
    guint64 number = 0;
    bool numeric = g_ascii_string_to_unsigned(text, 10, 0, INT32_MAX, &number, NULL);
    for (guint i = 0; i < table->len; i++) {
        *row = table->pdata[i];
        *id = id_in((*row)[ID]);
        if (numeric ? *id == number : g_str_equal((*row)[NAME], text))
            return true;
    }
    *row = NULL;
    *id = (unsigned)number;
    if (numeric || g_str_equal(text, "root"))
        return true;
    error_set(error, ERROR_FAILED, "the image has no %s '%s'", kind, text);
    return error_hint(error, "add it in an earlier step (%sadd), or give a number", kind);
}

static void add_memberships(Account *account, const GPtrArray *groups)
{
    for (guint i = 0; account->name && i < groups->len; i++) {
        char **row = groups->pdata[i];
        g_auto(GStrv) members = g_strsplit(row[MEMBERS], ",", -1);
        gid_t gid = id_in(row[ID]);
        if (gid != account->gid && g_strv_contains((const char *const *)members, account->name))
            g_array_append_val(account->groups, gid);
    }
}

Account *account_lookup(const Rootfs *rootfs, const char *user, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(user && *user ? user : "0", ":", 2);
    g_autoptr(GPtrArray) users = read_table(rootfs, "/etc/passwd", HOME + 1);
    g_autoptr(GPtrArray) groups = read_table(rootfs, "/etc/group", MEMBERS + 1);
    g_autoptr(Account) account = g_new0(Account, 1);
    account->groups = g_array_new(FALSE, FALSE, sizeof(gid_t));

    char **row;
    if (!look_up(users, "user", *parts[0] ? parts[0] : "0", &account->uid, &row, error))
        return NULL;
    account->gid = row ? id_in(row[PRIMARY_GROUP]) : 0;
    account->name = row ? g_strdup(row[NAME]) : NULL;
    account->home = g_strdup(row ? row[HOME] : account->uid ? "/" : "/root");

    if (!parts[1] || !*parts[1])
        add_memberships(account, groups);
    else if (!look_up(groups, "group", parts[1], &account->gid, &row, error))
        return NULL;
    /* As runtimes do, so that a setgid program cannot shed the group (CVE-2023-25173). */
    g_array_prepend_val(account->groups, account->gid);
    return g_steal_pointer(&account);
}

void account_free(Account *account)
{
    if (!account)
        return;
    g_array_unref(account->groups);
    g_free(account->name);
    g_free(account->home);
    g_free(account);
}
