#include "builder/store/tags.h"

#include "image/manifest.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

/* A name can be longer than a file's may, so the file is named by its digest and holds it. */
static char *tag_path(const Store *store, const char *name)
{
    Digest key = digest_of_data(name, strlen(name));
    return g_build_filename(store_get_dir(store), "tags", digest_get_hex(&key), NULL);
}

static json_t *read_tag_file(const char *path, GError **error)
{
    g_autoptr(GBytes) bytes = file_read(AT_FDCWD, path, MIB, error);
    return bytes ? json_parse_bytes(bytes, error) : NULL;
}

static bool require_tag(const char *path, const char *name, GError **error)
{
    if (access(path, F_OK) == 0)
        return true;
    error_set(error, ERROR_NOT_FOUND, "the store has no image '%s'", name);
    return error_hint(error, "'cukiln images' lists what it has");
}

bool tag_write(const Store *store, const char *name, const Tag *tag, GError **error)
{
    g_autofree char *path = tag_path(store, name);
    g_autofree char *folder = g_path_get_dirname(path);
    json_auto_t *fields =
        json_pack("{s:s, s:s, s:b, s:s*, s:b}", "name", name, "manifest", tag->manifest.text,
                  "local", tag->authority == TAG_LOCAL, "index",
                  *tag->index.text ? tag->index.text : NULL, "partial", tag->is_partial);
    g_autoptr(GBytes) bytes = json_to_bytes(fields);
    return directory_make(folder, error) && file_publish(path, bytes, error);
}

bool tag_load(const Store *store, const char *name, Tag *tag, GError **error)
{
    g_autofree char *path = tag_path(store, name);
    if (!require_tag(path, name, error))
        return false;
    json_auto_t *fields = read_tag_file(path, error);
    const json_t *local = json_object_get(fields, "local");
    *tag = (Tag){ .authority = !local                ? TAG_UNKNOWN
                               : json_is_true(local) ? TAG_LOCAL
                                                     : TAG_REGISTRY,
                  .is_partial = json_is_true(json_object_get(fields, "partial")) };
    const char *index = json_get_text(fields, "index");
    return (fields && digest_parse(json_get_text(fields, "manifest"), &tag->manifest, error) &&
            (!index || digest_parse(index, &tag->index, error))) ||
           error_wrap(error, "cannot read the tag '%s' from '%s'", name, path);
}

Image *tag_load_image(const Store *store, const char *name, GError **error)
{
    Tag tag;
    return tag_load(store, name, &tag, error)
               ? store_load_image(store, &tag.manifest, PLATFORM_ANY, error)
               : NULL;
}

bool tag_remove(const Store *store, const char *name, GError **error)
{
    g_autofree char *path = tag_path(store, name);
    return require_tag(path, name, error) && path_remove(AT_FDCWD, path, error);
}

GPtrArray *tag_list(const Store *store, GError **error)
{
    g_autofree char *folder = g_build_filename(store_get_dir(store), "tags", NULL);
    if (!g_file_test(folder, G_FILE_TEST_EXISTS))
        return text_array_new();
    g_autoptr(GPtrArray) files = directory_list(AT_FDCWD, folder, error);
    if (!files)
        return NULL;
    GPtrArray *names = text_array_new();
    for (guint i = 0; i < files->len; i++) {
        g_autofree char *path = g_build_filename(folder, files->pdata[i], NULL);
        /* A dot marks a file that is being written, or whose writer was killed. */
        json_auto_t *tag = strchr(files->pdata[i], '.') ? NULL : read_tag_file(path, NULL);
        if (json_get_text(tag, "name"))
            g_ptr_array_add(names, g_strdup(json_get_text(tag, "name")));
    }
    text_array_sort(names);
    return names;
}
