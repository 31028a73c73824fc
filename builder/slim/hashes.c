#include "builder/slim/hashes.h"

#include "builder/inventory/package.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/root.h"
#include "support/text.h"

GHashTable *rewritten_files_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

void rewritten_files_add(GHashTable *rewritten, const char *path, const Digest *digest)
{
    g_hash_table_insert(rewritten, g_strdup(path), g_memdup2(digest, sizeof *digest));
}

typedef struct {
    const Rootfs *stack;
    Tree *draft;
    bool draft_only;
    GHashTable *rewritten;
    FileCache *cache;
    TreeWriter *writer;
    GPtrArray *stems;   /* of the rewritten files: see dup_stem() */
    const char *home;   /* where the current record's paths start */
    const Tree *holder; /* of the current record */
} Update;

/* "libcudnn", which the links to libcudnn.so.9.1 share. It spares resolving every listed path. */
static char *dup_stem(const char *path)
{
    const char *name = root_get_leaf(path);
    return g_strndup(name, strcspn(name, "."));
}

static bool mentions_a_stem(const Update *update, const char *text)
{
    for (guint i = 0; i < update->stems->len; i++)
        if (strstr(text, update->stems->pdata[i]))
            return true;
    return false;
}

/* The new digest of the file that a record lists, or that it links to; or NULL. */
static const Digest *find_digest(const Update *update, const char *listed)
{
    if (!listed || !mentions_a_stem(update, root_get_leaf(listed)))
        return NULL;
    g_autofree char *path = g_canonicalize_filename(listed, update->home);
    g_autofree char *resolved = rootfs_resolve(update->stack, path, NULL);
    struct stat status;
    const Tree *holder = resolved ? rootfs_find(update->stack, resolved + 1, &status) : NULL;
    /* If both lie below, the record was settled with one of their trees. */
    if (!holder || (holder != update->draft && update->holder != update->draft))
        return NULL;
    return g_hash_table_lookup(update->rewritten, resolved + 1);
}

static char *dup_wheel_hash(const Digest *digest)
{
    guchar bytes[32];
    const char *hex = digest_get_hex(digest);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = g_ascii_xdigit_value(hex[2 * i]) << 4 | g_ascii_xdigit_value(hex[2 * i + 1]);
    char *text = g_base64_encode(bytes, sizeof bytes);
    text[strcspn(text, "=")] = '\0';
    return g_strdelimit(g_strdelimit(text, "+", '-'), "/", '_');
}

/* PATH,ALGORITHM=HASH,SIZE. The size does not change. */
static bool edit_wheel_line(const Update *update, char **line, G_GNUC_UNUSED GError **error)
{
    g_autofree char *listed = package_dup_wheel_path(*line);
    const Digest *digest = find_digest(update, listed);
    const char *size = strrchr(*line, ',');
    const char *hash = digest && size ? memrchr(*line, ',', (size_t)(size - *line)) : NULL;
    if (!hash || hash + 1 == size)
        return true;
    g_autofree char *encoded = dup_wheel_hash(digest);
    g_autofree char *old = *line;
    *line = g_strdup_printf("%.*s,sha256=%s%s", (int)(hash - old), old, encoded, size);
    return true;
}

typedef struct {
    Sink sink;
    GChecksum *sum;
} ChecksumSink;

static bool add_to_checksum(Sink *sink, const void *data, size_t length,
                            G_GNUC_UNUSED GError **error)
{
    g_checksum_update(((ChecksumSink *)sink)->sum, data, (gssize)length);
    return true;
}

/* MD5, two spaces, PATH. */
static bool edit_dpkg_line(const Update *update, char **line, GError **error)
{
    const size_t hash_length = 32;
    if (strcspn(*line, " ") != hash_length || !g_str_has_prefix(*line + hash_length, "  "))
        return true;
    const char *listed = *line + hash_length + 2;
    if (!find_digest(update, listed))
        return true;
    g_autofree char *path = g_canonicalize_filename(listed, update->home);
    auto_fd int fd = rootfs_open(update->stack, path, error);
    if (fd < 0)
        return false;
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    ChecksumSink sink = { { .write = add_to_checksum }, sum };
    if (!sink_write_fd(&sink.sink, fd, path, error))
        return false;
    memcpy(*line, g_checksum_get_string(sum), hash_length);
    return true;
}

typedef bool (*LineEditor)(const Update *update, char **line, GError **error);

static char *edit_lines(const Update *update, const char *text, LineEditor edit, GError **error)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++)
        if (!edit(update, line, error))
            return NULL;
    return g_strjoinv("\n", lines);
}

static char *edit_wheel(const Update *update, const char *text, GError **error)
{
    return edit_lines(update, text, edit_wheel_line, error);
}

static char *edit_dpkg(const Update *update, const char *text, GError **error)
{
    return edit_lines(update, text, edit_dpkg_line, error);
}

/* For a file that conda itself changed, "sha256" never was the installed one's, and so stays. */
static bool edit_conda_file(json_t *file, const Digest *digest)
{
    const char *hex = digest_get_hex(digest);
    const char *packed = json_get_text(file, "sha256");
    const char *installed = json_get_text(file, "sha256_in_prefix");
    if (g_str_equal(installed ?: packed ?: hex, hex))
        return false;
    if (packed && g_str_equal(packed, installed ?: packed))
        json_object_set_new(file, "sha256", json_string(hex));
    if (installed)
        json_object_set_new(file, "sha256_in_prefix", json_string(hex));
    return true;
}

static char *edit_conda(const Update *update, const char *text, G_GNUC_UNUSED GError **error)
{
    json_auto_t *record = json_parse(text, strlen(text), NULL);
    json_t *files = json_object_get(json_object_get(record, "paths_data") ?: record, "paths");
    bool changed = false;
    size_t i;
    json_t *file;
    json_array_foreach (files, i, file) {
        const Digest *digest = find_digest(update, json_get_text(file, "_path"));
        changed |= digest && edit_conda_file(file, digest);
    }
    return changed ? json_dumps(record, JSON_INDENT(2)) : g_strdup(text);
}

typedef struct {
    const char *pattern; /* from a folder above a rewritten file */
    const char *home;    /* from the record's folder */
    char *(*edit)(const Update *update, const char *text, GError **error);
} PackageRecordKind;

/* RECORD comes first, because conda and dpkg may hold its hash in turn. */
static const PackageRecordKind record_kinds[] = {
    { "*.dist-info/RECORD", "..", edit_wheel },
    { "lib/python*/*-packages/*.dist-info/RECORD", "..", edit_wheel }, /* for programs in bin/ */
    { "conda-meta/*.json", "..", edit_conda },
    { "info/paths.json", "..", edit_conda },
    { "var/lib/dpkg/info/*.md5sums", "../../../..", edit_dpkg },
};

static bool write_record(const Update *update, const char *path, const char *text, GError **error)
{
    const Tree *holder = update->holder;
    g_autoptr(GBytes) content = g_bytes_new_static(text, strlen(text));
    Digest digest = digest_of_bytes(content);
    rewritten_files_add(update->rewritten, path, &digest);
    g_autofree char *stem = dup_stem(path);
    if (g_str_equal(stem, "RECORD"))
        text_array_add_once(update->stems, stem);

    Digest key = holder == update->draft ? file_cache_make_key(update->cache, path, digest.text)
                                         : (Digest){ "" };
    json_auto_t *facts = file_cache_fetch(update->cache, &key, path);
    if (facts)
        return true;
    g_autoptr(Entry) entry = tree_read_entry(holder, path, error);
    g_autoptr(Source) source = source_bytes_new(content);
    if (!entry || !tree_writer_add(update->writer, entry, source, error))
        return false;
    file_cache_keep(update->cache, &key, path, facts = json_object());
    return true;
}

static bool update_record(Update *update, const PackageRecordKind *kind, const char *path,
                          GError **error)
{
    struct stat status;
    const Tree *holder = rootfs_find(update->stack, path + 1, &status);
    if (!holder || !S_ISREG(status.st_mode) || (uint64_t)status.st_size > PACKAGE_RECORD_LIMIT ||
        (update->draft_only && holder != update->draft))
        return true;
    g_autofree char *text = rootfs_read_text(update->stack, path, error);
    if (!text || !mentions_a_stem(update, text))
        return text != NULL;

    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *home = g_canonicalize_filename(kind->home, folder);
    update->home = home;
    update->holder = holder;
    g_autofree char *edited = kind->edit(update, text, error);
    update->home = NULL;
    return edited && (g_str_equal(edited, text) || write_record(update, path + 1, edited, error));
}

/* As patterns that match them. */
static GPtrArray *list_folders_above(GHashTable *rewritten)
{
    GPtrArray *folders = text_array_new();
    g_autoptr(GList) paths = g_hash_table_get_keys(rewritten);
    for (const GList *path = paths; path; path = path->next) {
        g_autofree char *folder = g_strconcat("/", path->data, NULL);
        g_strdelimit(folder, "*[\\", '?');
        for (char *slash; (slash = strrchr(folder, '/'));) {
            *slash = '\0';
            text_array_add_once(folders, folder);
        }
    }
    return folders;
}

/* Absolute, and free of links. */
static GPtrArray *find_records(const Rootfs *stack, const GPtrArray *folders, const char *pattern)
{
    GPtrArray *records = text_array_new();
    for (guint i = 0; i < folders->len; i++) {
        g_autofree char *whole = g_strconcat(folders->pdata[i], "/", pattern, NULL);
        g_autoptr(GPtrArray) matches = rootfs_glob(stack, whole);
        for (guint j = 0; j < matches->len; j++) {
            g_autofree char *resolved = rootfs_resolve(stack, matches->pdata[j], NULL);
            if (resolved)
                text_array_add_once(records, resolved);
        }
    }
    return records;
}

bool hashes_update(const Rootfs *stack, bool draft_only, GHashTable *rewritten, FileCache *cache,
                   GError **error)
{
    g_autoptr(GPtrArray) folders = list_folders_above(rewritten);
    g_autoptr(GPtrArray) stems = text_array_new();
    g_autoptr(GList) paths = g_hash_table_get_keys(rewritten);
    for (const GList *path = paths; path; path = path->next) {
        g_autofree char *stem = dup_stem(path->data);
        text_array_add_once(stems, stem);
    }
    Tree *draft = stack->trees->pdata[stack->trees->len - 1];
    g_autoptr(TreeWriter) writer = tree_writer_new(draft);
    Update update = { .stack = stack,
                      .draft = draft,
                      .draft_only = draft_only,
                      .rewritten = rewritten,
                      .cache = cache,
                      .writer = writer,
                      .stems = stems };
    for (size_t i = 0; i < G_N_ELEMENTS(record_kinds); i++) {
        g_autoptr(GPtrArray) records = find_records(stack, folders, record_kinds[i].pattern);
        for (guint j = 0; j < records->len; j++)
            if (!update_record(&update, &record_kinds[i], records->pdata[j], error))
                return error_wrap(error, "cannot update the hashes in '%s'",
                                  (char *)records->pdata[j]);
    }
    /* Only now, or a second record would leave today's date on a folder made for the first. */
    g_autoptr(Rootfs) below = rootfs_extend(stack, NULL);
    g_ptr_array_remove_index(below->trees, below->trees->len - 1);
    return tree_writer_finish(writer, below, error);
}
