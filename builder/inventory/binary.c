#include "builder/inventory/binary.h"

#include "support/text.h"

Import *import_new(const char *library, const char *name)
{
    Import *import = g_new(Import, 1);
    *import = (Import){ g_strdup(library), g_strdup(name) };
    return import;
}

static void import_free(void *data)
{
    Import *import = data;
    g_free(import->library);
    g_free(import->name);
    g_free(import);
}

FatbinGroup *fatbin_group_new(void)
{
    FatbinGroup *group = g_new0(FatbinGroup, 1);
    group->codes = g_array_new(FALSE, TRUE, sizeof(FatbinCode));
    return group;
}

static void fatbin_group_free(void *data)
{
    FatbinGroup *group = data;
    g_array_unref(group->codes);
    g_free(group);
}

Binary *binary_new(void)
{
    Binary *binary = g_new0(Binary, 1);
    binary->needed = text_array_new();
    binary->opened = text_array_new();
    binary->needed_versions = g_ptr_array_new_with_free_func(import_free);
    binary->defined_versions = text_array_new();
    binary->needed_symbols = g_ptr_array_new_with_free_func(import_free);
    binary->defined_symbols = text_array_new();
    binary->fatbins = g_ptr_array_new_with_free_func(fatbin_group_free);
    binary->relocatable_fatbins = g_ptr_array_new_with_free_func(fatbin_group_free);
    return binary;
}

void binary_free(Binary *binary)
{
    if (!binary)
        return;
    g_free(binary->interpreter);
    g_free(binary->soname);
    g_free(binary->rpath);
    g_free(binary->runpath);
    g_ptr_array_unref(binary->needed);
    g_ptr_array_unref(binary->opened);
    g_ptr_array_unref(binary->needed_versions);
    g_ptr_array_unref(binary->defined_versions);
    g_ptr_array_unref(binary->needed_symbols);
    g_ptr_array_unref(binary->defined_symbols);
    g_free(binary->compat_note);
    g_ptr_array_unref(binary->fatbins);
    g_ptr_array_unref(binary->relocatable_fatbins);
    g_free(binary->defect);
    g_free(binary);
}

char *fatbin_code_to_text(const FatbinCode *form)
{
    if (!form->code.capability)
        return g_strdup("unknown");
    return g_strdup_printf("%s_%d%.1s", form->code.ptx ? "compute" : "sm", form->code.capability,
                           &form->code.suffix);
}

static int compare_codes(const FatbinCode *a, const FatbinCode *b)
{
    if (a->code.ptx != b->code.ptx)
        return a->code.ptx - b->code.ptx;
    if (a->code.capability != b->code.capability)
        return a->code.capability < b->code.capability ? -1 : 1;
    if (a->code.suffix != b->code.suffix)
        return a->code.suffix - b->code.suffix;
    return version_compare(a->ptx_isa, b->ptx_isa);
}

void fatbin_codes_add(GArray *codes, const FatbinCode *form)
{
    guint place = 0;
    int order = 1;
    while (place < codes->len &&
           (order = compare_codes(form, &g_array_index(codes, FatbinCode, place))) > 0)
        place++;
    if (order != 0) {
        g_array_insert_vals(codes, place, form, 1);
        return;
    }
    g_array_index(codes, FatbinCode, place).size += form->size;
    g_array_index(codes, FatbinCode, place).needs_cuda_13 |= form->needs_cuda_13;
}

bool fatbin_codes_equal(const GArray *a, const GArray *b)
{
    bool equal = a->len == b->len;
    for (guint i = 0; equal && i < a->len; i++)
        equal = !compare_codes(&g_array_index(a, FatbinCode, i), &g_array_index(b, FatbinCode, i));
    return equal;
}

GArray *binary_list_codes(const Binary *binary)
{
    GArray *codes = g_array_new(FALSE, TRUE, sizeof(FatbinCode));
    for (guint i = 0; i < binary->fatbins->len; i++) {
        const FatbinGroup *group = binary->fatbins->pdata[i];
        for (guint j = 0; j < group->codes->len; j++)
            fatbin_codes_add(codes, &g_array_index(group->codes, FatbinCode, j));
    }
    return codes;
}
