#include "builder/smoke/probe_files.h"

#include <errno.h>
#include <sys/stat.h>

#include "support/embed.h"

EMBED_FILE(probe_program, BUILD_DIR "/probe");
EMBED_FILE(probe_python_script, "builder/smoke/data/" PROBE_PYTHON_SCRIPT);
EMBED_FILE(probe_packages_script, "builder/smoke/data/" PROBE_PACKAGES_SCRIPT);
EMBED_FILE(probe_compilers_script, "builder/smoke/data/" PROBE_COMPILERS_SCRIPT);
EMBED_FILE(probe_r_script, "builder/smoke/data/" PROBE_R_SCRIPT);

static const struct {
    const char *name;
    const char *start;
    const char *end;
} files[] = {
    { PROBE_PROGRAM, probe_program, probe_program_end },
    { PROBE_PYTHON_SCRIPT, probe_python_script, probe_python_script_end },
    { PROBE_PACKAGES_SCRIPT, probe_packages_script, probe_packages_script_end },
    { PROBE_COMPILERS_SCRIPT, probe_compilers_script, probe_compilers_script_end },
    { PROBE_R_SCRIPT, probe_r_script, probe_r_script_end },
};

TempDir *probe_files_write(const Store *store, GError **error)
{
    g_autoptr(TempDir) folder = temp_dir_new(store_get_temp_dir(store), error);
    if (!folder)
        return NULL;
    if (chmod(folder, 0755) < 0) {
        error_errno(error, "cannot set the mode of '%s'", folder);
        return NULL;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *path = g_build_filename(folder, files[i].name, NULL);
        if (!file_write(AT_FDCWD, path, files[i].start, files[i].end - files[i].start, 0755, error))
            return NULL;
    }
    return g_steal_pointer(&folder);
}

Digest probe_files_digest(void)
{
    g_autoptr(Hasher) hasher = hasher_new();
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        hasher_add(hasher, files[i].start, files[i].end - files[i].start);
    return hasher_finish(hasher);
}
