#include "image/destination.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "image/bundle.h"
#include "image/layout.h"
#include "image/manifest.h"
#include "support/file_draft.h"

static char *dup_path_in(const Destination *layout, const char *name)
{
    return g_build_filename(layout->address->path, name, NULL);
}

static char *dup_blob_path_in(const Destination *layout, const Digest *digest)
{
    return g_build_filename(layout->address->path, BUNDLE_BLOBS, digest_get_hex(digest), NULL);
}

static bool find_blob_in_layout(Destination *layout, const Descriptor *blob,
                                G_GNUC_UNUSED const char *const *repositories, bool *found,
                                G_GNUC_UNUSED GError **error)
{
    g_autofree char *path = dup_blob_path_in(layout, &blob->digest);
    struct stat status;
    *found = stat(path, &status) == 0 && (uint64_t)status.st_size == blob->size;
    return true;
}

static bool make_blob_folder(const Destination *layout, GError **error)
{
    g_autofree char *folder = dup_path_in(layout, BUNDLE_BLOBS);
    return directory_make(folder, error);
}

static bool copy_blob_to_layout(Destination *layout, const Descriptor *blob, int fd, Meter *meter,
                                GError **error)
{
    g_autofree char *path = dup_blob_path_in(layout, &blob->digest);
    g_autoptr(FileDraft) draft =
        make_blob_folder(layout, error) ? file_draft_new(path, error) : NULL;
    if (!draft || !fd_copy(fd, draft->fd, path, error))
        return false;
    meter_add(meter, (int64_t)blob->size);
    return file_draft_commit(draft, error);
}

static json_t *read_index_or_start_one(const Destination *layout, GError **error)
{
    g_autofree char *path = dup_path_in(layout, LAYOUT_INDEX);
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return layout_index_new();
    g_autoptr(BlobSource) bundle = bundle_open_folder(layout->address->path, error);
    return bundle ? layout_index_read(bundle, error) : NULL;
}

static bool publish_in(const Destination *layout, const char *name, GBytes *content, GError **error)
{
    g_autofree char *path = dup_path_in(layout, name);
    return file_publish(path, content, error);
}

/* Builds that share a layout must not lose each other's tags. Not every filesystem locks. */
static int lock_layout(const Destination *layout, GError **error)
{
    int folder = file_open(AT_FDCWD, layout->address->path, O_RDONLY | O_DIRECTORY, error);
    if (folder >= 0)
        (void)flock(folder, LOCK_EX);
    return folder;
}

static bool publish_document(const Destination *layout, GBytes *bytes, GError **error)
{
    Digest digest = digest_of_bytes(bytes);
    g_autofree char *path = dup_blob_path_in(layout, &digest);
    return file_publish(path, bytes, error);
}

/* With no `entry`, it only makes the folder a layout. */
static bool publish_tag(const Destination *layout, const char *tag, const Descriptor *entry,
                        GError **error)
{
    json_auto_t *index = read_index_or_start_one(layout, error);
    if (!index)
        return false;
    if (entry)
        layout_index_add(index, entry, tag);
    g_autoptr(GBytes) marker = g_bytes_new_static(LAYOUT_MARKER_TEXT, strlen(LAYOUT_MARKER_TEXT));
    g_autoptr(GBytes) index_bytes = json_to_bytes(index);
    return publish_in(layout, LAYOUT_MARKER, marker, error) &&
           publish_in(layout, LAYOUT_INDEX, index_bytes, error);
}

static bool publish_manifests(const Destination *layout, const Graph *graph, GError **error)
{
    for (guint i = 0; i < graph->manifests->len; i++) {
        if (!publish_document(layout, ((GraphManifest *)graph->manifests->pdata[i])->bytes, error))
            return false;
    }
    return true;
}

static bool tag_in_layout(Destination *layout, const Graph *graph, G_GNUC_UNUSED const Image *image,
                          G_GNUC_UNUSED BlobSource *blobs, G_GNUC_UNUSED const Reference *name,
                          GError **error)
{
    auto_fd int lock = lock_layout(layout, error);
    return lock >= 0 && publish_manifests(layout, graph, error) &&
           publish_tag(layout, layout->address->tag, graph_get_root(graph)->descriptor, error);
}

static bool stage_in_layout(Destination *layout, const Graph *graph, GError **error)
{
    auto_fd int lock = lock_layout(layout, error);
    return lock >= 0 && publish_manifests(layout, graph, error) &&
           publish_tag(layout, NULL, NULL, error);
}

static bool attach_in_layout(Destination *layout, const Digest *subject, const Graph *graph,
                             GError **error)
{
    auto_fd int lock = lock_layout(layout, error);
    g_autoptr(BlobSource) bundle =
        lock < 0 ? NULL : bundle_open_folder(layout->address->path, error);
    json_auto_t *referrers = bundle ? layout_read_referrers(bundle, subject, error) : NULL;
    if (!referrers)
        return false;
    referrers_add(referrers, graph_get_root(graph)->bytes);
    g_autoptr(GBytes) bytes = json_to_bytes(referrers);
    g_autoptr(Descriptor) entry = descriptor_of_bytes(MEDIA_OCI_INDEX, bytes);
    g_autofree char *tag = referrers_dup_tag(subject);
    return publish_manifests(layout, graph, error) && publish_document(layout, bytes, error) &&
           publish_tag(layout, tag, entry, error);
}

static json_t *read_tag_in_layout(Destination *layout, GError **error)
{
    json_auto_t *index = read_index_or_start_one(layout, error);
    const json_t *entry = layout_index_find(index, layout->address->tag);
    if (index && !entry)
        error_set(error, ERROR_NOT_FOUND, "it has no such tag");
    g_autoptr(BlobSource) bundle = entry ? bundle_open_folder(layout->address->path, error) : NULL;
    return bundle ? manifest_read_entry(entry, bundle, error) : NULL;
}

/* Tries the nearest folder that exists, so that a build that fails leaves no empty layout. */
static bool check_may_create(const char *path, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_EXISTS)) {
        g_autofree char *parent = g_path_get_dirname(path);
        return check_may_create(parent, error);
    }
    g_autoptr(TempDir) probe = temp_dir_new(path, error);
    return probe != NULL;
}

Destination *layout_destination_new(const Address *address, GError **error)
{
    Destination layout = { .find_blob = find_blob_in_layout,
                           .put_blob = copy_blob_to_layout,
                           .commit = tag_in_layout,
                           .address = address,
                           .stage = stage_in_layout,
                           .attach = attach_in_layout,
                           .read_tag = read_tag_in_layout };
    json_auto_t *index =
        check_may_create(address->path, error) ? read_index_or_start_one(&layout, error) : NULL;
    return index ? g_memdup2(&layout, sizeof layout) : NULL;
}
