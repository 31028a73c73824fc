#include "builder/host/tables.h"

#include "builder/cuda/tables.h"
#include "support/file.h"
#include "support/size.h"

bool host_tables_load(const char *folder, GError **error)
{
    if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        /* Editors leave these behind. */
        if (*name == '.' || g_str_has_suffix(name, "~"))
            continue;
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_autofree char *text = file_read_text(AT_FDCWD, path, MIB, error);
        if (!text || !tables_extend(path, text, error))
            return error_recode(error, ERROR_USAGE);
    }
    return names != NULL;
}
