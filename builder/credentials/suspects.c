#include "builder/credentials/suspects.h"

#include <string.h>

#include "builder/credentials/credential_file.h"
#include "builder/credentials/git_index.h"
#include "builder/credentials/members.h"
#include "builder/sandbox/sandbox.h"
#include "support/file.h"
#include "support/redact.h"
#include "support/root.h"
#include "support/size.h"
#include "support/text.h"

#define LARGEST_SEARCHED MIB
#define LARGEST_GIT_INDEX (256 * MIB)
#define USE_A_SECRET "pass it with --secret, and have the step use it without saving it"

enum {
    SHORTEST_SECRET = 6, /* anything shorter may be a whole file by chance */
    MOST_END_SPACE = 16,
};

struct Suspects {
    const Store *store;
    GPtrArray *all; /* the secrets come last, so that a file that holds one is named instead */
    guint secret_count;
    GHashTable *seen; /* variables and commands */
};

static void suspect_free(void *item)
{
    Suspect *suspect = item;
    g_free(suspect->name);
    g_free(suspect->what);
    g_free(suspect->remedy);
    g_bytes_unref(suspect->content);
    g_ptr_array_unref(suspect->marks);
    g_free(suspect);
}

static GBytes *trim(GBytes *content)
{
    gsize size;
    const char *data = g_bytes_get_data(content, &size);
    while (size && g_ascii_isspace(data[size - 1]))
        size--;
    return g_bytes_new_from_bytes(content, 0, size);
}

/* Takes the three strings. `content` may be NULL. */
static void add_suspect(Suspects *suspects, char *name, char *what, char *remedy, GBytes *content,
                        const GPtrArray *values)
{
    Suspect *suspect = g_new0(Suspect, 1);
    *suspect = (Suspect){ name, what, remedy, content ? trim(content) : NULL, text_array_new() };
    for (guint i = 0; i < values->len; i++) {
        if (credential_is_distinctive(values->pdata[i])) {
            text_array_add_once(suspect->marks, values->pdata[i]);
            redact_remember(values->pdata[i]);
        }
    }
    g_ptr_array_insert(suspects->all, (int)(suspects->all->len - suspects->secret_count), suspect);
}

static void add_secret(Suspects *suspects, const Secret *secret)
{
    g_autoptr(GBytes) value = trim(secret->value);
    g_autofree char *text = g_strndup(g_bytes_get_data(value, NULL) ?: "", g_bytes_get_size(value));
    g_autoptr(GPtrArray) values = text_array_new();
    bool has_parts = credential_text_read(text, CREDENTIALS_IN_SETTINGS, values) != NULL;
    /* A site's certificate is often passed this way, in order to be installed. */
    if (g_bytes_get_size(value) < SHORTEST_SECRET ||
        (!has_parts && strstr(text, "-----BEGIN CERTIFICATE-----")))
        return;
    g_ptr_array_add(values, g_strdup(text));
    g_ptr_array_add(values, g_uri_escape_string(text, ":", FALSE));
    add_suspect(suspects, g_strdup(secret->id), g_strdup_printf("the secret '%s'", secret->id),
                g_strdup("have the step use it without saving it, or delete the file in that step"),
                value, values);
    suspects->secret_count++;
}

Suspects *suspects_new(const Store *store, const GPtrArray *secrets)
{
    Suspects *suspects = g_rc_box_new0(Suspects);
    *suspects = (Suspects){ store, g_ptr_array_new_with_free_func(suspect_free),
                            .seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) };
    for (guint i = 0; secrets && i < secrets->len; i++)
        add_secret(suspects, secrets->pdata[i]);
    return suspects;
}

Suspects *suspects_ref(Suspects *suspects)
{
    return g_rc_box_acquire(suspects);
}

static void suspects_clear(void *item)
{
    Suspects *suspects = item;
    g_ptr_array_unref(suspects->all);
    g_hash_table_unref(suspects->seen);
}

void suspects_unref(Suspects *suspects)
{
    if (suspects)
        g_rc_box_release_full(suspects, suspects_clear);
}

const GPtrArray *suspects_get_all(const Suspects *suspects)
{
    return suspects->all;
}

/* Text */

/* `variable` is NULL for a command. */
static void add_text(Suspects *suspects, const char *variable, const char *text)
{
    g_autoptr(GPtrArray) values = text_array_new();
    const char *kind = g_hash_table_add(suspects->seen, g_strdup(text))
                           ? credential_text_read(text, CREDENTIALS_IN_COMMAND, values)
                           : NULL;
    if (kind)
        add_suspect(suspects, g_strdup(variable ?: "command"),
                    g_strdup_printf("%s from %s", kind, variable ?: "a step's command"),
                    g_strdup(USE_A_SECRET), NULL, values);
}

void suspects_add_variables(Suspects *suspects, GStrv variables, GStrv base)
{
    for (; variables && *variables; variables++) {
        g_autofree char *name = g_strndup(*variables, strcspn(*variables, "="));
        if (!base || !g_strv_contains((const char *const *)base, *variables))
            add_text(suspects, name, *variables);
    }
}

void suspects_add_command(Suspects *suspects, GStrv argv)
{
    g_autofree char *command = g_strjoinv(" ", argv);
    add_text(suspects, NULL, command);
}

/* Files */

static char *dup_ignore_advice(const Context *context, const char *path)
{
    if (!context_get_ignore_file(context))
        return g_strdup_printf("leave '%s' out of the copy", path);
    g_autofree char *line = ignore_line_for(path);
    return g_strdup_printf("add the line '%s' to %s", line, context_get_ignore_file(context));
}

typedef struct {
    Suspects *suspects;
    const char *archive;
} Reading;

static bool wants_member(const char *member, uint64_t size, void *context)
{
    g_autofree char *path = g_build_path("/", ((const Reading *)context)->archive, member, NULL);
    return credential_file_is_candidate(path, size);
}

static void read_member(const char *member, GBytes *content, void *context)
{
    const Reading *reading = context;
    g_autoptr(GPtrArray) values = text_array_new();
    const char *kind = credential_file_read(member, content, values);
    if (kind)
        add_suspect(reading->suspects, g_build_path("/", reading->archive, member, NULL),
                    g_strdup_printf("%s from '%s'", kind, reading->archive),
                    g_strdup_printf("make '%s' without '%s'", reading->archive, member), content,
                    values);
}

static bool read_file(Suspects *suspects, const SuspectFiles *files, const char *path,
                      GError **error)
{
    auto_fd int fd = context_open_file(files->context, path, error);
    g_autoptr(GBytes) content = fd < 0 ? NULL : fd_read_all(fd, LARGEST_SEARCHED, path, error);
    if (!content)
        return false;
    g_autoptr(GPtrArray) values = text_array_new();
    const char *kind = credential_file_read(path, content, values);
    if (!kind && files->alias)
        kind = credential_file_read(files->alias, content, values);
    if (kind && files->is_heredoc)
        add_suspect(suspects, g_strdup(files->alias ?: path),
                    g_strdup_printf("%s from a heredoc", kind), g_strdup(USE_A_SECRET), content,
                    values);
    else if (kind)
        add_suspect(suspects, g_strdup(path), g_strdup_printf("%s from '%s'", kind, path),
                    dup_ignore_advice(files->context, path), content, values);
    return true;
}

/* NULL unless it is a candidate. The ignore file does not apply, and no link leads out. */
static GBytes *read_tracked_file(const Context *context, const char *folder, const char *path)
{
    int root = context_find_tree(context, folder)->fd;
    g_autofree char *resolved =
        credential_file_is_candidate(path, 1) ? root_resolve(root, path, NULL) : NULL;
    struct stat status;
    if (!resolved || fstatat(root, resolved, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISREG(status.st_mode) || !credential_file_is_candidate(path, (uint64_t)status.st_size))
        return NULL;
    return file_read(root, resolved, LARGEST_SEARCHED, NULL);
}

/* Ignoring a file does not take it out of .git. The index stands for the whole repository. */
static bool read_repository(Suspects *suspects, const Context *context, const char *index_path,
                            GError **error)
{
    auto_fd int fd = context_open_file(context, index_path, error);
    g_autoptr(GBytes) index = fd < 0 ? NULL : fd_read_all(fd, LARGEST_GIT_INDEX, index_path, error);
    if (!index)
        return false;
    g_autofree char *folder = root_dup_parent(index_path), *top = root_dup_parent(folder);
    g_autoptr(GHashTable) tracked = git_index_parse(index);
    g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(tracked), (GCompareFunc)strcmp);
    for (const GList *name = names; name; name = name->next) {
        g_autofree char *path = root_join(top, name->data);
        g_autoptr(GBytes) content = read_tracked_file(context, folder, path);
        g_autoptr(GPtrArray) values = text_array_new();
        const char *kind = content ? credential_file_read(path, content, values) : NULL;
        g_autofree char *id = kind ? git_dup_blob_id(content) : NULL;
        if (!id || !g_str_equal(id, g_hash_table_lookup(tracked, name->data)))
            continue;
        g_ptr_array_set_size(values, 0);
        add_suspect(suspects, g_strdup(path),
                    g_strdup_printf("%s from '%s', which Git tracks", kind, path),
                    dup_ignore_advice(context, folder), index, values);
    }
    return true;
}

static bool read_entry(Suspects *suspects, const SuspectFiles *files, const Entry *entry,
                       GError **error)
{
    if (g_str_equal(entry->path, ".git/index") || g_str_has_suffix(entry->path, "/.git/index"))
        return read_repository(suspects, files->context, entry->path, error);
    if ((credential_file_is_candidate(entry->path, entry->size) ||
         (files->alias && credential_file_is_candidate(files->alias, entry->size))) &&
        !read_file(suspects, files, entry->path, error))
        return false;
    if (!(files->unpacks && files->entries->len == 1) &&
        !(members_are_worth_reading(entry->path, entry->size) &&
          credential_file_may_lie_in(entry->path)))
        return true;
    auto_fd int fd = context_open_file(files->context, entry->path, error);
    if (fd >= 0)
        members_visit(
            fd, &(MemberVisitor){ wants_member, read_member, &(Reading){ suspects, entry->path } });
    return fd >= 0;
}

/* The record lists the places in `entries` that are worth reading again, and nothing they hold. */
bool suspects_add_files(Suspects *suspects, const SuspectFiles *files, GError **error)
{
    json_auto_t *identity =
        json_pack("[i, s, o, b]", CREDENTIAL_FILE_FORMAT, files->fingerprint->text,
                  json_text(files->alias), files->unpacks);
    Digest key = digest_of_json(identity);
    json_auto_t *record = store_read_record(suspects->store, RECORDS_SUSPECTS, &key);
    const json_t *known = json_object_get(record, "entries");
    json_auto_t *found = json_array();
    size_t count = known ? json_array_size(known) : files->entries->len;
    for (size_t i = 0; i < count; i++) {
        size_t place = known ? (size_t)json_integer_value(json_array_get(known, i)) : i;
        const Entry *entry = place < files->entries->len ? files->entries->pdata[place] : NULL;
        guint before = suspects->all->len;
        if (entry && entry->kind == ENTRY_FILE && !read_entry(suspects, files, entry, error))
            return false;
        if (suspects->all->len > before)
            json_array_append_new(found, json_integer((json_int_t)place));
    }
    json_auto_t *fresh = json_pack("{s:O}", "entries", found);
    return known || store_write_record(suspects->store, RECORDS_SUSPECTS, &key, fresh, error);
}

static bool has_size_of(const Suspect *suspect, uint64_t size)
{
    uint64_t own = suspect->content ? g_bytes_get_size(suspect->content) : 0;
    return own && size >= own && size <= own + MOST_END_SPACE;
}

static bool is_copy_of(const Suspect *suspect, GBytes *content)
{
    g_autoptr(GBytes) trimmed = trim(content);
    return suspect->content && g_bytes_equal(trimmed, suspect->content);
}

static bool add_if_secret(Suspects *suspects, const Suspect *secret, const Context *context,
                          const Entry *entry)
{
    if (entry->kind != ENTRY_FILE || !has_size_of(secret, entry->size))
        return false;
    auto_fd int fd = context_open_file(context, entry->path, NULL);
    g_autoptr(GBytes) content = fd < 0 ? NULL : fd_read_all(fd, entry->size, entry->path, NULL);
    if (!content || !is_copy_of(secret, content))
        return false;
    if (context_get_ignore_file(context))
        add_suspect(suspects, g_strdup(entry->path),
                    g_strdup_printf("%s from '%s'", secret->what, entry->path),
                    dup_ignore_advice(context, entry->path), content, secret->marks);
    return true;
}

guint suspects_add_secret_files(Suspects *suspects, const Context *context,
                                const GPtrArray *entries)
{
    guint count = 0;
    for (guint i = suspects->secret_count; i > 0; i--) {
        const Suspect *secret = suspects->all->pdata[suspects->all->len - i];
        for (guint j = 0; j < entries->len; j++)
            count += add_if_secret(suspects, secret, context, entries->pdata[j]);
    }
    return count;
}

bool suspect_may_be_in(const Suspect *suspect, uint64_t size)
{
    return has_size_of(suspect, size) || (suspect->marks->len && size && size <= LARGEST_SEARCHED);
}

bool suspect_is_in(const Suspect *suspect, GBytes *content)
{
    gsize size;
    const char *data = g_bytes_get_data(content, &size);
    for (guint i = 0; size && i < suspect->marks->len; i++) {
        if (memmem(data, size, suspect->marks->pdata[i], strlen(suspect->marks->pdata[i])))
            return true;
    }
    return is_copy_of(suspect, content);
}
