#include "tests/unit/scans.h"

#include "builder/inventory/weights.h"

#include <elf.h>
#include <string.h>

static void add_import(GPtrArray *imports, const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, "@", 2);
    g_ptr_array_add(imports, import_new(parts[0], parts[1]));
}

static void add_code(Binary *binary, const char *text, bool ptx)
{
    if (!binary->fatbins->len)
        g_ptr_array_add(binary->fatbins, fatbin_group_new());
    FatbinGroup *group = binary->fatbins->pdata[0];
    FatbinCode form = { .code = { .capability = (int)version_scan(text).field[0], .ptx = ptx },
                        .ptx_isa = version_scan(ptx ? strchr(text, '@') + 1 : NULL),
                        .needs_cuda_13 = g_str_has_suffix(text, "@13") };
    group->containers = 1;
    group->size += 3000;
    fatbin_codes_add(group->codes, &form);
}

static void set_fact(Binary *binary, const char *key, const char *value)
{
    if (g_str_equal(key, "soname"))
        binary->soname = g_strdup(value);
    else if (g_str_equal(key, "rpath"))
        binary->rpath = g_strdup(value);
    else if (g_str_equal(key, "runpath"))
        binary->runpath = g_strdup(value);
    else if (g_str_equal(key, "needs"))
        g_ptr_array_add(binary->needed, g_strdup(value));
    else if (g_str_equal(key, "opens"))
        g_ptr_array_add(binary->opened, g_strdup(value));
    else if (g_str_equal(key, "defines"))
        g_ptr_array_add(binary->defined_versions, g_strdup(value));
    else if (g_str_equal(key, "exports"))
        g_ptr_array_add(binary->defined_symbols, g_strdup(value));
    else if (g_str_equal(key, "wants"))
        add_import(binary->needed_versions, value);
    else if (g_str_equal(key, "imports"))
        add_import(binary->needed_symbols, value);
    else if (g_str_equal(key, "machine"))
        binary->machine = version_scan(value).field[0];
    else if (g_str_equal(key, "sm") || g_str_equal(key, "ptx"))
        add_code(binary, value, *key == 'p');
    else if (g_str_equal(key, "defect"))
        binary->defect = g_strdup(value);
    else if (g_str_equal(key, "program"))
        binary->interpreter = g_strdup("/lib64/ld-linux-x86-64.so.2");
    else if (g_str_equal(key, "stub"))
        binary->is_stub = true;
    else if (g_str_equal(key, "dlopen"))
        binary->uses_dlopen = true;
    else
        g_error("unknown key '%s'", key);
}

static Binary *make_binary(char **facts)
{
    Binary *binary = binary_new();
    binary->machine = EM_X86_64;
    binary->is_64_bit = true;
    for (; *facts; facts++) {
        g_auto(GStrv) pair = g_strsplit(*facts, "=", 2);
        set_fact(binary, pair[0], pair[1]);
    }
    return binary;
}

static void set_content(ScannedFile *file, const char *text)
{
    g_autoptr(GBytes) content = g_bytes_new_take(g_strdup(text), strlen(text));
    file->entry->size = strlen(text);
    if (package_recognise(file->entry->path))
        file->packages = package_parse(file->entry->path, content);
    else if (scan_keeps_content(file->entry->path) || lfs_is_pointer(text))
        file->content = g_steal_pointer(&content);
}

static ScannedFile *make_file(const char *line)
{
    g_auto(GStrv) words = g_strsplit(line, " ", -1);
    char *last = words[0] + strlen(words[0]) - 1;
    char end = *last;
    if (end == '/' || end == ':')
        *last = '\0';
    bool removes = *line == '-' || *line == '!';
    ScannedFile *file = scanned_file_new();
    Entry *entry = file->entry = entry_new(ENTRY_FILE, words[0] + removes);
    entry->mode = 0755;
    if (removes) {
        entry->kind = *line == '-' ? ENTRY_WHITEOUT : ENTRY_OPAQUE;
    } else if (end == '/') {
        entry->kind = ENTRY_DIRECTORY;
        entry->mode = words[1] ? (mode_t)g_ascii_strtoull(words[1], NULL, 8) : entry->mode;
    } else if (end == ':') {
        set_content(file, strchr(line, ' ') + 1);
    } else if (g_str_equal(words[1], "elf")) {
        entry->size = 1000;
        file->binary = make_binary(words + 2);
    } else {
        entry->kind = g_str_equal(words[1], "->") ? ENTRY_SYMLINK : ENTRY_HARDLINK;
        entry->link = g_strdup(words[2]);
    }
    return file;
}

/* Each scan passes through its record, so that every test also tests those. */
static GPtrArray *store_and_recall(GPtrArray *scan)
{
    json_auto_t *record = scan_to_record(scan);
    return scan_from_record(record);
}

Inventory *inventory_of_lines(const char *const *lines)
{
    GPtrArray *scans = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    do {
        g_autoptr(GPtrArray) scan = scan_new();
        for (; *lines && !g_str_equal(*lines, "---"); lines++)
            g_ptr_array_add(scan, make_file(*lines));
        g_ptr_array_add(scans, store_and_recall(scan));
    } while (*lines++);
    return inventory_of_scans(scans, 1);
}
