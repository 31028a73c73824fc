#include "builder/install/conda/files.h"

#include <string.h>

#include "builder/store/tree_access.h"
#include "builder/store/tree_write.h"
#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(remove_script, "builder/install/conda/data/remove.py");

bool conda_files_write(const CondaSession *session, const char *path, const char *text, mode_t mode,
                       GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *folder = rootfs_resolve(session->rootfs, parent, error);
    struct stat status;
    if (!folder || !rootfs_stat(session->rootfs, folder, &status, error))
        return false;
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *resolved = g_build_filename(folder, name, NULL);
    Entry entry = { ENTRY_FILE, resolved + 1, .mode = mode, .uid = status.st_uid,
                    .gid = status.st_gid };
    entry_inherit_access(&entry, status.st_mode, status.st_gid);

    g_autoptr(GBytes) bytes = g_bytes_new_static(text, strlen(text));
    g_autoptr(Source) content = source_bytes_new(bytes);
    g_autoptr(TreeWriter) writer = tree_writer_new(session->sandbox.draft);
    return tree_writer_add(writer, &entry, content, error) &&
           tree_writer_finish(writer, session->sandbox.rootfs, error);
}

bool conda_files_remove(const CondaSession *session, const json_t *paths, GError **error)
{
    if (!json_array_size(paths))
        return true;
    g_autofree char *python = g_build_filename(session->prefix->path, "bin/python", NULL);
    return conda_session_write_json(session, "remove.json", paths, error) &&
           conda_session_run(
               session, STRINGS(python, "-BSE", "-c", remove_script, CONDA_LENT_DIR "/remove.json"),
               NULL, error);
}
