/*
 * A scan as the store keeps it.
 *
 * As JSON, a large image would take seconds to parse, and paths that are not UTF-8 would change.
 * So the record holds packed fields, compressed. Each code_ function both writes and reads, which
 * keeps the two from drifting apart.
 */
#include <string.h>
#include <zstd.h>

#include "builder/inventory/scan.h"
#include "support/root.h"

#define RECORD_LIMIT GIB
#define LONGEST_PATH (16 * KIB)

typedef struct {
    GByteArray *output; /* NULL when reading */
    const char *input;
    size_t left;
    bool damaged;
} Codec;

static void code_raw(Codec *codec, void *data, size_t length)
{
    if (codec->output) {
        g_byte_array_append(codec->output, data, (guint)length);
    } else if (length > codec->left) {
        codec->damaged = true;
    } else {
        memcpy(data, codec->input, length);
        codec->input += length;
        codec->left -= length;
    }
}

#define CODE(codec, field) code_raw(codec, &(field), sizeof(field))

static void code_flag(Codec *codec, bool *flag)
{
    uint8_t byte = *flag;
    CODE(codec, byte);
    *flag = byte;
}

static bool code_presence(Codec *codec, const void *pointer)
{
    uint8_t present = pointer != NULL;
    CODE(codec, present);
    return present && !codec->damaged;
}

/* Everything that is counted takes a byte or more. */
static guint code_count(Codec *codec, size_t count)
{
    uint32_t coded = (uint32_t)count;
    CODE(codec, coded);
    codec->damaged |= !codec->output && coded > codec->left;
    return codec->damaged ? 0 : coded;
}

static void code_text(Codec *codec, char **text)
{
    if (!code_presence(codec, *text))
        return;
    guint length = code_count(codec, *text ? strlen(*text) : 0);
    if (!*text)
        *text = g_malloc0(length + 1);
    code_raw(codec, *text, length);
}

static void code_required_text(Codec *codec, char **text)
{
    code_text(codec, text);
    codec->damaged |= !codec->output && !*text;
}

static void code_content(Codec *codec, GBytes **content)
{
    if (!code_presence(codec, *content))
        return;
    guint length = code_count(codec, *content ? g_bytes_get_size(*content) : 0);
    if (!*content)
        *content = g_bytes_new_take(g_malloc0(length + 1), length);
    if (length)
        code_raw(codec, (void *)g_bytes_get_data(*content, NULL), length);
}

/* When reading, the slot holds NULL and the function makes the item. */
typedef void (*ItemCoder)(Codec *codec, void **slot);

static void code_array(Codec *codec, GPtrArray *items, ItemCoder code_item)
{
    guint count = code_count(codec, items->len);
    for (guint i = 0; i < count && !codec->damaged; i++) {
        if (i == items->len)
            g_ptr_array_add(items, NULL);
        code_item(codec, &items->pdata[i]);
    }
}

static void code_string(Codec *codec, void **slot)
{
    code_required_text(codec, (char **)slot);
}

static void code_import(Codec *codec, void **slot)
{
    Import *import = *slot = *slot ? *slot : import_new(NULL, NULL);
    code_required_text(codec, &import->library);
    code_required_text(codec, &import->name);
}

static void code_fatbin_group(Codec *codec, void **slot)
{
    FatbinGroup *group = *slot = *slot ? *slot : fatbin_group_new();
    CODE(codec, group->containers);
    CODE(codec, group->size);
    g_array_set_size(group->codes, code_count(codec, group->codes->len));
    for (guint i = 0; i < group->codes->len; i++) {
        FatbinCode *form = &g_array_index(group->codes, FatbinCode, i);
        CODE(codec, form->code.capability);
        CODE(codec, form->code.suffix);
        code_flag(codec, &form->code.ptx);
        CODE(codec, form->ptx_isa.field[0]);
        CODE(codec, form->ptx_isa.field[1]);
        CODE(codec, form->ptx_isa.count);
        code_flag(codec, &form->needs_cuda_13);
        CODE(codec, form->size);
        codec->damaged |= form->ptx_isa.count > VERSION_MOST_FIELDS;
    }
    codec->damaged |= !codec->output && !group->codes->len;
}

static void code_binary(Codec *codec, Binary *binary)
{
    CODE(codec, binary->machine);
    code_flag(codec, &binary->is_64_bit);
    code_flag(codec, &binary->uses_dlopen);
    code_flag(codec, &binary->is_stub);
    code_text(codec, &binary->interpreter);
    code_text(codec, &binary->soname);
    code_text(codec, &binary->rpath);
    code_text(codec, &binary->runpath);
    code_text(codec, &binary->compat_note);
    code_text(codec, &binary->defect);
    code_array(codec, binary->needed, code_string);
    code_array(codec, binary->opened, code_string);
    code_array(codec, binary->needed_versions, code_import);
    code_array(codec, binary->defined_versions, code_string);
    code_array(codec, binary->needed_symbols, code_import);
    code_array(codec, binary->defined_symbols, code_string);
    code_array(codec, binary->fatbins, code_fatbin_group);
    code_array(codec, binary->relocatable_fatbins, code_fatbin_group);
}

static void code_package(Codec *codec, void **slot)
{
    Package *package = *slot = *slot ? *slot : package_new();
    CODE(codec, package->origin);
    codec->damaged |= package->origin > ORIGIN_R;
    code_required_text(codec, &package->name);
    code_required_text(codec, &package->version);
    code_required_text(codec, &package->build);
    code_text(codec, &package->source);
    code_required_text(codec, &package->home);
    code_required_text(codec, &package->metadata);
    code_array(codec, package->files, code_string);
    code_array(codec, package->requirements, code_string);
}

static void code_xattrs(Codec *codec, Entry *entry)
{
    guint count = code_count(codec, entry->xattrs ? entry->xattrs->len : 0);
    for (guint i = 0; i < count && !codec->damaged; i++) {
        const Xattr *xattr = codec->output && entry->xattrs ? entry->xattrs->pdata[i] : NULL;
        g_autofree char *name = xattr ? g_strdup(xattr->name) : NULL;
        g_autoptr(GBytes) value = xattr ? g_bytes_ref(xattr->value) : NULL;
        code_required_text(codec, &name);
        code_content(codec, &value);
        if (!xattr && name && value)
            entry_add_xattr(entry, name, g_bytes_get_data(value, NULL), g_bytes_get_size(value));
    }
}

static bool is_clean_path(const char *path)
{
    for (const char *end; path; path = *end ? end + 1 : NULL) {
        end = strchrnul(path, '/');
        if (end - path <= 2 && strspn(path, ".") == (size_t)(end - path))
            return false;
    }
    return true;
}

/* What layer_read() promises of an entry. An outline is written from these. */
static bool entry_is_sound(const Entry *entry)
{
    bool is_link = entry->kind == ENTRY_SYMLINK || entry->kind == ENTRY_HARDLINK;
    return entry->kind <= ENTRY_OPAQUE && entry->path && strlen(entry->path) < LONGEST_PATH &&
           (is_clean_path(entry->path) || (entry->kind == ENTRY_OPAQUE && !*entry->path)) &&
           (!is_link || entry->link) &&
           (entry->kind != ENTRY_HARDLINK || is_clean_path(entry->link));
}

/* What the scanner promises of a file. The inventory looks these paths up, and trusts the size. */
static bool file_is_sound(const ScannedFile *file)
{
    for (guint i = 0; file->packages && i < file->packages->len; i++) {
        const Package *package = file->packages->pdata[i];
        if (!g_str_equal(package->metadata, file->entry->path) ||
            !root_contains(package->home, package->metadata))
            return false;
    }
    return !file->content || g_bytes_get_size(file->content) == file->entry->size;
}

static void code_file(Codec *codec, void **slot)
{
    ScannedFile *file = *slot = *slot ? *slot : scanned_file_new();
    Entry *entry = file->entry = file->entry ? file->entry : entry_new(ENTRY_FILE, NULL);
    CODE(codec, entry->kind);
    CODE(codec, entry->mode);
    CODE(codec, entry->uid);
    CODE(codec, entry->gid);
    CODE(codec, entry->size);
    code_text(codec, &entry->path);
    code_text(codec, &entry->link);
    codec->damaged |= !codec->output && !entry_is_sound(entry);
    if (entry->kind == ENTRY_DIRECTORY)
        code_xattrs(codec, entry);
    code_content(codec, &file->content);
    if (code_presence(codec, file->binary)) {
        file->binary = file->binary ? file->binary : binary_new();
        code_binary(codec, file->binary);
    }
    if (code_presence(codec, file->packages)) {
        file->packages = file->packages ? file->packages : package_array_new();
        code_array(codec, file->packages, code_package);
    }
    codec->damaged = codec->damaged || (!codec->output && !file_is_sound(file));
}

json_t *scan_to_record(GPtrArray *scan)
{
    g_autoptr(GByteArray) packed = g_byte_array_new();
    code_array(&(Codec){ .output = packed }, scan, code_file);

    size_t room = ZSTD_compressBound(packed->len);
    g_autofree guchar *compressed = g_malloc(room);
    size_t length = ZSTD_compress(compressed, room, packed->data, packed->len, 1);
    if (ZSTD_isError(length))
        length = 0;
    g_autofree char *text = g_base64_encode(compressed, length);
    return json_pack("{s:i, s:s, s:s}", "format", SCAN_FORMAT, "scan", text, "digest",
                     digest_of_data(text, strlen(text)).text);
}

GPtrArray *scan_from_record(const json_t *record)
{
    const char *text = json_get_text(record, "scan");
    if (json_get_integer(record, "format") != SCAN_FORMAT || !text ||
        g_strcmp0(json_get_text(record, "digest"), digest_of_data(text, strlen(text)).text) != 0)
        return NULL;
    gsize length;
    g_autofree guchar *compressed = g_base64_decode(text, &length);
    unsigned long long size = ZSTD_getFrameContentSize(compressed, length);
    if (size > RECORD_LIMIT)
        return NULL;
    g_autofree char *packed = g_malloc(size);
    if (ZSTD_decompress(packed, size, compressed, length) != size)
        return NULL;

    g_autoptr(GPtrArray) scan = scan_new();
    Codec codec = { .input = packed, .left = size };
    code_array(&codec, scan, code_file);
    return codec.damaged ? NULL : g_steal_pointer(&scan);
}
