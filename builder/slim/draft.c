#include "builder/slim/draft.h"

#include "builder/inventory/scan.h"
#include "builder/inventory/surplus.h"
#include "builder/slim/library.h"
#include "builder/slim/summary.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/root.h"
#include "support/text.h"

/* A file that may hold GPU code. */
typedef struct {
    const Entry *entry;
    GPtrArray *links;   /* of Entry: its later names */
    const char *spared; /* why, if it has surplus and stays whole */
    json_t *facts;      /* if it was rewritten: "digest", "removed" and "forms" */
} Candidate;

typedef struct {
    const Slimming *slimming;
    Tree *draft;
    Rootfs *stack;
    GPtrArray *entries;
    GPtrArray *candidates;
    GPtrArray *kept; /* what the patterns reach through symbolic links, as a tree's paths */
    Digest change;   /* names the options */
    FileCache *cache;
    Meter *meter;
} Work;

static void candidate_free(void *item)
{
    Candidate *candidate = item;
    g_ptr_array_unref(candidate->links);
    json_decref(candidate->facts);
    g_free(candidate);
}

static void work_clear(Work *work)
{
    meter_free(work->meter);
    file_cache_free(work->cache);
    g_ptr_array_unref(work->kept);
    g_ptr_array_unref(work->candidates);
    g_clear_pointer(&work->entries, g_ptr_array_unref);
    rootfs_free(work->stack);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Work, work_clear)

static bool matches_a_pattern(const Work *work, const char *path)
{
    g_autofree char *absolute = g_strconcat("/", path, NULL);
    for (char **pattern = work->slimming->options->keep; *pattern; pattern++)
        if (root_matches(*pattern, absolute))
            return true;
    return false;
}

static void keep_through_links(const Work *work, const char *path)
{
    g_autofree char *resolved = rootfs_resolve(work->stack, path, NULL);
    if (resolved)
        g_ptr_array_add(work->kept, g_strdup(resolved + 1));
}

/* People know a library as libcudnn.so.9, or as lying in /usr/local/cuda. Both are links. */
static void follow_patterns(const Work *work)
{
    for (guint i = 0; i < work->entries->len; i++) {
        const Entry *entry = work->entries->pdata[i];
        if (entry->kind == ENTRY_SYMLINK && matches_a_pattern(work, entry->path))
            keep_through_links(work, entry->path);
    }
    for (char **pattern = work->slimming->options->keep; *pattern; pattern++) {
        g_autoptr(GPtrArray) paths = **pattern == '/' ? rootfs_glob(work->stack, *pattern) : NULL;
        for (guint i = 0; paths && i < paths->len; i++)
            keep_through_links(work, paths->pdata[i]);
    }
}

/* A library that checks its own bytes, as FIPS 140 demands, has the expected sum beside it. */
static bool has_checksum_beside(const Work *work, const char *path)
{
    g_autofree char *folder = root_dup_parent(path);
    g_autofree char *checksum = g_strdup_printf("%s/.%s.hmac", folder, root_get_leaf(path));
    return rootfs_exists(work->stack, checksum);
}

static const char *find_reason_to_spare(const Work *work, const char *path)
{
    bool is_kept = matches_a_pattern(work, path);
    for (guint i = 0; i < work->kept->len; i++)
        is_kept |= root_contains(work->kept->pdata[i], path);
    if (is_kept)
        return SPARED_BY_PATTERN;
    return has_checksum_beside(work, path) ? "it has a checksum beside it"
                                           : surplus_find_exemption(root_get_leaf(path));
}

static int larger_first(const void *a, const void *b)
{
    const Candidate *first = *(Candidate *const *)a, *second = *(Candidate *const *)b;
    return (first->entry->size < second->entry->size) - (first->entry->size > second->entry->size);
}

static void list_candidates(const Work *work)
{
    g_autoptr(GHashTable) by_path = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < work->entries->len; i++) {
        Entry *entry = work->entries->pdata[i];
        /* What an earlier tree had here is hidden now. */
        g_hash_table_remove(work->slimming->rewritten, entry->path);
        Candidate *candidate =
            entry->kind == ENTRY_HARDLINK ? g_hash_table_lookup(by_path, entry->link) : NULL;
        if (candidate)
            g_ptr_array_add(candidate->links, entry);
        if (entry->kind != ENTRY_FILE || !scan_may_be_binary(entry))
            continue;
        candidate = g_new0(Candidate, 1);
        *candidate = (Candidate){ entry, g_ptr_array_new() };
        g_ptr_array_add(work->candidates, candidate);
        g_hash_table_insert(by_path, entry->path, candidate);
    }
    g_ptr_array_sort(work->candidates, larger_first);
}

/* Gives the facts of a Candidate. */
static json_t *rewrite(const Work *work, const Entry *entry, SlimLibrary *library,
                       TreeWriter *writer, GError **error)
{
    Digest key = file_cache_make_key(work->cache, entry->path, work->change.text), digest;
    json_t *facts = file_cache_fetch(work->cache, &key, entry->path);
    if (facts)
        return facts;
    meter_grow(work->meter, entry->size);
    g_autoptr(Sink) hash = sink_sha256_new(NULL, &digest, NULL);
    g_autoptr(Sink) counter = sink_meter_new(hash, work->meter);
    g_autoptr(Source) content = source_tee_new(&library->source, counter);
    if (!tree_writer_add(writer, entry, content, error))
        return NULL;
    facts = json_pack("{s:s, s:I, s:O}", "digest", digest.text, "removed",
                      (json_int_t)library->removed, "forms", library->forms);
    file_cache_keep(work->cache, &key, entry->path, facts);
    return facts;
}

static bool slim_candidate(size_t index, void *context, GError **error)
{
    const Work *work = context;
    Candidate *candidate = work->candidates->pdata[index];
    const Entry *entry = candidate->entry;
    auto_fd int fd = file_open(work->draft->fd, entry->path, O_RDONLY | O_NOFOLLOW, error);
    if (fd < 0)
        return false;
    SlimLibrary *library = slim_library_open(fd, entry->size, work->slimming->options->gpus);
    if (!library)
        return true;
    G_GNUC_UNUSED g_autoptr(Source) owner = &library->source;

    GPtrArray *links = candidate->links;
    candidate->spared = find_reason_to_spare(work, entry->path);
    for (guint i = 0; !candidate->spared && i < links->len; i++)
        candidate->spared = find_reason_to_spare(work, ((Entry *)links->pdata[i])->path);
    if (candidate->spared)
        return true;

    g_autoptr(TreeWriter) writer = tree_writer_new(work->draft);
    bool written = (candidate->facts = rewrite(work, entry, library, writer, error)) != NULL;
    for (guint i = 0; written && i < links->len; i++)
        written = tree_writer_add(writer, links->pdata[i], NULL, error);
    return written || error_wrap(error, "cannot slim '/%s'", entry->path);
}

static bool take_note(const Slimming *slimming, const Candidate *candidate, GError **error)
{
    const char *path = candidate->entry->path;
    if (candidate->spared)
        slim_summary_add_spared(slimming->summary, path, candidate->spared);
    if (!candidate->facts)
        return true;
    Digest digest;
    if (!digest_parse(json_get_text(candidate->facts, "digest"), &digest, error))
        return error_wrap(error, "the store's record of '/%s' is damaged", path) ||
               error_hint(error, "build again with --no-cache");
    slim_summary_add_rewritten(slimming->summary, path,
                               json_get_integer(candidate->facts, "removed"),
                               json_object_get(candidate->facts, "forms"));
    rewritten_files_add(slimming->rewritten, path, &digest);
    for (guint i = 0; i < candidate->links->len; i++)
        rewritten_files_add(slimming->rewritten, ((Entry *)candidate->links->pdata[i])->path,
                            &digest);
    return true;
}

static bool restore_folder_times(const Work *work, GError **error)
{
    for (guint i = 0; i < work->entries->len; i++) {
        const Entry *entry = work->entries->pdata[i];
        struct timespec times[2] = { { .tv_sec = entry->mtime }, { .tv_sec = entry->mtime } };
        if (entry->kind == ENTRY_DIRECTORY &&
            utimensat(work->draft->fd, entry->path, times, AT_SYMLINK_NOFOLLOW) < 0)
            return error_errno(error, "cannot set the time of '%s'", entry->path);
    }
    return true;
}

bool slim_draft(const Slimming *slimming, Tree *draft, const Rootfs *below, GError **error)
{
    json_auto_t *options = slim_options_to_key(slimming->options);
    g_auto(Work) work = {
        .slimming = slimming,
        .draft = draft,
        .stack = rootfs_extend(below, draft),
        .candidates = g_ptr_array_new_with_free_func(candidate_free),
        .kept = text_array_new(),
        .change = digest_of_json(options),
        .meter = meter_new("slimmed", 0),
    };
    if (!(work.entries = tree_scan(draft, error)) ||
        !(work.cache = file_cache_new(slimming->store, draft, slimming->no_cache, error)))
        return false;
    follow_patterns(&work);
    list_candidates(&work);
    if (!parallel_for(work.candidates->len, slimming->jobs, slim_candidate, &work, error))
        return false;
    for (guint i = 0; i < work.candidates->len; i++)
        if (!take_note(slimming, work.candidates->pdata[i], error))
            return false;
    return !g_hash_table_size(slimming->rewritten) ||
           (hashes_update(work.stack, slimming->below_may_be_outline, slimming->rewritten,
                          work.cache, error) &&
            restore_folder_times(&work, error) && file_cache_finish(work.cache, error));
}
