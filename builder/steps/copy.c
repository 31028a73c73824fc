/* Finds what a copy step names. builder/steps/copy_write.c puts it in place. */
#include "builder/steps/copy_parts.h"

#include "builder/recipe/variables.h"
#include "builder/store/fingerprint.h"
#include "builder/store/placeholders.h"
#include "support/root.h"

static void item_free(CopyItem *item)
{
    g_free(item->name);
    g_ptr_array_unref(item->entries);
    g_free(item->commit);
    g_free(item);
}

void copy_free(Copy *copy)
{
    if (!copy)
        return;
    g_hash_table_unref(copy->linked);
    g_ptr_array_unref(copy->items);
    g_ptr_array_unref(copy->contexts);
    g_ptr_array_unref(copy->folders);
    g_free(copy->destination);
    g_free(copy->owner);
    g_free(copy);
}

static char *expand(const CopyStep *step, const char *text, GError **error)
{
    return step->env ? variables_expand(text, step->env, error) : g_strdup(text);
}

static Context *keep_context(Copy *copy, Context *context)
{
    g_ptr_array_add(copy->contexts, context);
    return context;
}

static Context *open_origin(const Supply *supply, const FileOrigin *origin, GError **error)
{
    const Store *store = supply->host->store;
    if (origin->folder)
        return context_open(origin->folder, store, error);
    if (!origin->stage)
        return context_open_for(supply->plan->context_dir, supply->plan->file, store, error);
    const Rootfs *rootfs =
        working_image_get_rootfs(g_hash_table_lookup(supply->working_images, origin->stage), error);
    return rootfs && placeholders_fill(store, rootfs, error)
               ? context_of_image(rootfs, origin->stage->name, store, error)
               : NULL;
}

/* Who owns a file here and this host's ACLs mean nothing in the image, nor when it was saved. */
static void detach_from_host(Entry *entry, bool keeps_time)
{
    entry->uid = entry->gid = 0;
    entry->mtime = keeps_time ? entry->mtime : 0;
    for (guint i = entry->xattrs ? entry->xattrs->len : 0; i > 0; i--) {
        if (g_str_has_prefix(((Xattr *)entry->xattrs->pdata[i - 1])->name, "system."))
            g_ptr_array_remove_index(entry->xattrs, i - 1);
    }
}

/* `only`, unless NULL, is a pattern that selects from what lies below `path`. */
static bool add_item(Copy *copy, Context *context, const char *path, const char *only,
                     const CopySource *source, GError **error)
{
    g_autoptr(GString) patterns = g_string_new(NULL);
    if (only)
        g_string_printf(patterns, "*\n!%s\n", only);
    for (char **exclude = copy->request->excludes; exclude && *exclude; exclude++)
        g_string_append_printf(patterns, "%s\n", *exclude);
    g_autoptr(IgnoreList) unwanted = ignore_list_parse(patterns->str, "--exclude", error);
    g_autoptr(GPtrArray) entries = unwanted ? context_select(context, path, unwanted, error) : NULL;
    if (!entries)
        return false;
    g_autofree char *name =
        source->kind == SOURCE_URL ? copy_name_url(source->name) : g_path_get_basename(path);
    Entry *top = entries->pdata[0];
    top->mode = source->kind == SOURCE_URL ? 0600 : top->mode;
    for (guint i = 0; !copy->request->from.stage && i < entries->len; i++)
        detach_from_host(entries->pdata[i], copy->is_for_mount);
    CopyItem *item = g_new0(CopyItem, 1);
    *item = (CopyItem){ context, g_steal_pointer(&name), g_steal_pointer(&entries),
                        .unpack = source->unpack, .kind = source->kind };
    g_ptr_array_add(copy->items, item);
    return true;
}

/* With --parents, paths are kept from the top of the context, or from a "/./" within them. */
static bool gather_with_parents(Copy *copy, Context *context, const char *pattern,
                                const CopySource *source, GError **error)
{
    const char *mark = strstr(pattern, "/./");
    g_autofree char *pivot = g_strndup(pattern, mark ? (gsize)(mark - pattern) : 0);
    g_autofree char *only = g_canonicalize_filename(mark ?: pattern, "/");
    g_autoptr(GPtrArray) named = context_match(context, pattern, error);
    g_autoptr(GPtrArray) tops = named ? context_match(context, pivot, error) : NULL;
    for (guint i = 0; tops && i < tops->len; i++) {
        if (!add_item(copy, context, tops->pdata[i], only[1] ? only : NULL, source, error))
            return false;
    }
    return tops != NULL;
}

static bool gather_paths(Copy *copy, const CopyStep *step, const CopySource *source, GError **error)
{
    g_autofree char *pattern = expand(step, source->name, error);
    Context *context =
        pattern ? keep_context(copy, open_origin(step->supply, &copy->request->from, error)) : NULL;
    if (!context)
        return false;
    if (copy->request->parents)
        return gather_with_parents(copy, context, pattern, source, error);
    g_autoptr(GPtrArray) matches = context_match(context, pattern, error);
    if (!matches)
        return false;
    if (!matches->len)
        progress_warn("'%s' matches nothing", pattern);
    for (guint i = 0; i < matches->len; i++) {
        if (!add_item(copy, context, matches->pdata[i], NULL, source, error))
            return false;
    }
    return true;
}

static bool add_made_item(Copy *copy, const char *folder, const char *path,
                          const CopySource *source, GError **error)
{
    Context *context = keep_context(copy, context_of_folder(folder, error));
    return context && add_item(copy, context, path, NULL, source, error);
}

static bool gather_repository(Copy *copy, const CopySource *source, const char *folder,
                              GError **error)
{
    /* REMOTE[#REF[:FOLDER]], where the remote may be scp's form and so no URL. */
    g_auto(GStrv) address = g_strsplit(source->name, "#", 2);
    g_auto(GStrv) fragment = g_strsplit(address[1] ?: "", ":", 2);
    const char *part = *fragment ? fragment[1] : NULL;
    g_autofree char *commit = copy_fetch_git(copy, *address, *fragment, folder, error);
    if (!commit || !add_made_item(copy, folder, part ?: "/", source, error))
        return false;
    /* The files in .git differ between any two clones. */
    if (copy->request->keep_git_dir && !part)
        ((CopyItem *)copy->items->pdata[copy->items->len - 1])->commit = g_steal_pointer(&commit);
    return true;
}

static bool gather_source(Copy *copy, const CopyStep *step, const CopySource *source,
                          GError **error)
{
    if (source->kind == SOURCE_PATH)
        return gather_paths(copy, step, source, error);
    TempDir *folder = temp_dir_new(store_get_temp_dir(copy->host->store), error);
    if (!folder)
        return false;
    g_ptr_array_add(copy->folders, folder);
    if (source->kind == SOURCE_GIT)
        return gather_repository(copy, source, folder, error);

    g_autofree char *path = source->kind == SOURCE_URL
                                ? copy_fetch_url(copy, source->name, folder, error)
                                : g_build_filename(folder, source->name, NULL);
    if (!path || (source->kind == SOURCE_TEXT &&
                  !file_write(AT_FDCWD, path, source->text, strlen(source->text), 0644, error)))
        return false;
    g_autofree char *parent = g_path_get_dirname(path);
    return add_made_item(copy, parent, root_get_leaf(path), source, error);
}

static bool choose_place_and_owner(Copy *copy, const CopyStep *step, GError **error)
{
    g_autofree char *written = expand(step, step->request->destination, error);
    if (!written)
        return false;
    copy->destination = g_canonicalize_filename(
        written + (*written == '/' ? strspn(written, "/") - 1 : 0), step->workdir);
    copy->into_directory = copy->items->len > 1 || g_str_has_suffix(written, "/") ||
                           g_str_equal(root_get_leaf(written), ".");

    g_autofree char *owner =
        step->request->chown ? expand(step, step->request->chown, error) : g_strdup(step->user);
    if (!owner)
        return !step->request->chown;
    /* A number alone is the group too. */
    bool number = g_ascii_string_to_unsigned(owner, 10, 0, G_MAXUINT, NULL, NULL);
    copy->owner = number ? g_strconcat(owner, ":", owner, NULL) : g_strdup(owner);
    return true;
}

/* A file that was listed is copied or fails to be, so only a loss before that would be silent. */
static bool confirm_stage(const CopyStep *step, GError **error)
{
    const Stage *stage = step->request->from.stage;
    if (!stage)
        return true;
    const Rootfs *rootfs =
        working_image_get_rootfs(g_hash_table_lookup(step->supply->working_images, stage), error);
    return rootfs && rootfs_confirm(rootfs, error);
}

Copy *copy_gather(const CopyStep *step, GError **error)
{
    g_autoptr(Copy) copy = g_new0(Copy, 1);
    *copy = (Copy){
        .request = step->request,
        .host = step->supply->host,
        .suspects = step->supply->own->suspects,
        .contexts = g_ptr_array_new_with_free_func((GDestroyNotify)context_free),
        .folders = g_ptr_array_new_with_free_func((GDestroyNotify)temp_dir_free),
        .items = g_ptr_array_new_with_free_func((GDestroyNotify)item_free),
        .is_for_mount = step->is_for_mount,
        .linked = g_hash_table_new(NULL, NULL),
    };
    for (guint i = 0; i < step->request->sources->len; i++) {
        if (!gather_source(copy, step, step->request->sources->pdata[i], error))
            return NULL;
    }
    /* A Dockerfile's pattern may name a file that is optional, as in BuildKit. */
    if (!copy->items->len && !step->supply->plan->dockerfile) {
        error_set(error, ERROR_USAGE, "there is nothing to copy");
        error_hint(error, "check the pattern and .dockerignore; list an optional file beside one "
                          "that is always there");
        return NULL;
    }
    return confirm_stage(step, error) && choose_place_and_owner(copy, step, error)
               ? g_steal_pointer(&copy)
               : NULL;
}

/* What a stage holds was examined on its way in, and a download is not the user's own. */
static bool examine_item(const Copy *copy, const CopyItem *item, const Digest *fingerprint,
                         GError **error)
{
    g_autofree char *alias =
        g_build_path("/", copy->destination, copy->into_directory ? item->name : NULL, NULL);
    SuspectFiles files = {
        .context = item->context,
        .entries = item->entries,
        .fingerprint = fingerprint,
        .alias = item->entries->len == 1 ? alias : NULL,
        .unpacks = item->unpack,
        .is_heredoc = item->kind == SOURCE_TEXT,
    };
    return copy->request->from.stage || item->kind == SOURCE_URL || item->kind == SOURCE_GIT ||
           suspects_add_files(copy->suspects, &files, error);
}

static json_t *describe_item(const Copy *copy, const CopyItem *item, GError **error)
{
    const Store *store = copy->host->store;
    g_autoptr(Hasher) hasher = hasher_new();
    for (guint i = 0; !item->commit && i < item->entries->len; i++) {
        Entry timeless = *(Entry *)item->entries->pdata[i];
        timeless.mtime = 0;
        if (!fingerprint_add(hasher, store, context_find_tree(item->context, timeless.path),
                             timeless.path, &timeless, error))
            return NULL;
    }
    Digest files = hasher_finish(hasher);
    if (!examine_item(copy, item, &files, error))
        return NULL;
    guint secrets = suspects_add_secret_files(copy->suspects, item->context, item->entries);
    return json_pack("[o, s, b, i]", json_text(item->name), item->commit ?: files.text,
                     item->unpack, secrets);
}

json_t *copy_describe(const Copy *copy, GError **error)
{
    json_auto_t *items = json_array();
    for (guint i = 0; i < copy->items->len; i++) {
        json_t *item = describe_item(copy, copy->items->pdata[i], error);
        if (!item)
            return NULL;
        json_array_append_new(items, item);
    }
    const CopyRequest *request = copy->request;
    return json_pack("[s, O, o, b, o, o, b, b, o]", "copy", items, json_text(copy->destination),
                     copy->into_directory, json_text(copy->owner), json_text(request->chmod),
                     request->chmods_new_folders, request->link,
                     json_from_strv((const char *const *)request->excludes));
}

bool copy_confirm(const Copy *copy, WorkingImage *working)
{
    for (guint i = 0; i < copy->contexts->len; i++) {
        g_autoptr(GError) change = NULL;
        if (!context_confirm(copy->contexts->pdata[i], &change)) {
            working_image_forgo_cache(working, change);
            return false;
        }
    }
    return true;
}

typedef struct {
    const Copy *copy;
    WorkingImage *working;
} CopyAction;

static bool run_copy(const Rootfs *below, Tree *draft, void *context, GError **error)
{
    const CopyAction *action = context;
    if (!copy_write(action->copy, below, draft, error))
        return false;
    copy_confirm(action->copy, action->working);
    return true;
}

bool copy_apply(WorkingImage *working, const CopyStep *step, const char *title, GError **error)
{
    g_autoptr(Copy) copy = copy_gather(step, error);
    json_auto_t *inputs = copy ? copy_describe(copy, error) : NULL;
    return inputs && copy_link_large_files(copy, step->supply, title, inputs, error) &&
           working_image_apply_to_outline(working, title, inputs, run_copy,
                                          &(CopyAction){ copy, working }, error);
}
