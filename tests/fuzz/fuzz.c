#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/file.h"
#include "support/text.h"

FuzzFunction *fuzz_find(const char *name)
{
    static const struct {
        const char *name;
        FuzzFunction *function;
    } targets[] = {
        { "binary", fuzz_binary },
        { "credential", fuzz_credential },
        { "dockerfile", fuzz_dockerfile },
        { "fields", fuzz_fields },
        { "inventory", fuzz_inventory },
        { "layer", fuzz_layer },
        { "lock", fuzz_lock },
        { "model", fuzz_model },
        { "nvidia_smi", fuzz_nvidia_smi },
        { "project", fuzz_project },
        { "recipe", fuzz_recipe },
        { "reference", fuzz_reference },
        { "rehearsal", fuzz_rehearsal },
        { "requirement", fuzz_requirement },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(targets); i++) {
        if (g_str_equal(name, targets[i].name))
            return targets[i].function;
    }
    return NULL;
}

void fuzz_fail(const char *file, int line, const char *what)
{
    dprintf(STDOUT_FILENO, "%s:%d: failed: %s\n", file, line, what);
    abort();
}

/* GLib only complains of a NULL string, or of an error that is set twice. */
static void fail_at_complaint(const char *domain, G_GNUC_UNUSED GLogLevelFlags level,
                              const char *message, G_GNUC_UNUSED void *context)
{
    fuzz_fail(domain ?: "GLib", 0, message);
}

void fuzz_run(FuzzFunction *target, const void *data, size_t size)
{
    g_log_set_default_handler(fail_at_complaint, NULL);
    g_autofree char *copy = g_malloc0(size + 1);
    if (size)
        memcpy(copy, data, size);
    target(copy, size);
}

static TempDir *folder;

static void remove_folder(void)
{
    temp_dir_free(folder);
}

const char *fuzz_get_folder(void)
{
    if (!folder) {
        folder = temp_dir_new(g_get_tmp_dir(), NULL);
        PROPERTY(folder && atexit(remove_folder) == 0);
    }
    return folder;
}

char *fuzz_write(const char *name, const char *data, size_t size)
{
    char *path = g_build_filename(fuzz_get_folder(), name, NULL);
    /* Were it truncated instead, ext4 would send it to the disk each time. */
    PROPERTY(path_remove(AT_FDCWD, path, NULL));
    PROPERTY(file_write(AT_FDCWD, path, data, size, 0644, NULL));
    return path;
}

int fuzz_open(const void *data, size_t size)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    PROPERTY(fd >= 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
    return fd;
}

char *fuzz_dup_for_windows(const char *text)
{
    if (strchr(text, '\r') || text_skip_byte_order_mark(text) != text)
        return NULL;
    GString *saved = g_string_append(g_string_new("\xef\xbb\xbf"), text);
    g_string_replace(saved, "\n", "\r\n", 0);
    return g_string_free(saved, FALSE);
}
