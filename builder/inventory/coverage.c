#include "builder/inventory/coverage.h"

#include "builder/cuda/compat.h"
#include "builder/inventory/fatbin.h"
#include "support/text.h"

/* A fair share is one container in this many. */
enum {
    FAIR_SHARE = 4
};

static Coverage coverage_of_group(const FatbinGroup *group, int capability, Version newest_ptx)
{
    Coverage best = { .kind = COVERAGE_NONE };
    for (guint i = 0; i < group->codes->len; i++) {
        const FatbinCode *form = &g_array_index(group->codes, FatbinCode, i);
        if (fatbin_code_is_unknown(form) || !gpu_code_runs_on(form->code, capability))
            continue;
        bool too_new = newest_ptx.count && version_compare(form->ptx_isa, newest_ptx) > 0;
        CoverageKind kind = !form->code.ptx ? COVERAGE_NATIVE
                            : too_new       ? COVERAGE_PTX_TOO_NEW
                                            : COVERAGE_JIT;
        if (kind < best.kind)
            best = (Coverage){ kind, .ptx_isa = form->ptx_isa };
    }
    return best;
}

static bool has_unknown_code(const GArray *codes)
{
    return codes->len && fatbin_code_is_unknown(&g_array_index(codes, FatbinCode, 0));
}

typedef struct {
    uint64_t containers[COVERAGE_NONE + 1];
    Version ptx_isa[COVERAGE_NONE + 1]; /* of the commonest group */
} Tally;

/* With `hopeful`, an entry of an unknown kind counts as native code. */
static Tally tally_containers(const Binary *binary, int capability, Version newest_ptx,
                              bool hopeful)
{
    Tally tally = { 0 };
    for (guint i = 0; i < binary->fatbins->len; i++) {
        const FatbinGroup *group = binary->fatbins->pdata[i];
        Coverage coverage = hopeful && has_unknown_code(group->codes)
                                ? (Coverage){ COVERAGE_NATIVE }
                                : coverage_of_group(group, capability, newest_ptx);
        if (!tally.containers[coverage.kind])
            tally.ptx_isa[coverage.kind] = coverage.ptx_isa;
        tally.containers[coverage.kind] += group->containers;
    }
    return tally;
}

/* What the GPU that the file serves best can load. */
static uint64_t count_best_served(const Binary *binary)
{
    g_autoptr(GArray) forms = binary_list_codes(binary);
    uint64_t most = 0;
    for (guint i = 0; i < forms->len; i++) {
        int capability = g_array_index(forms, FatbinCode, i).code.capability;
        Tally tally = tally_containers(binary, capability, (Version){ 0 }, true);
        most = MAX(most, tally.containers[COVERAGE_NATIVE] + tally.containers[COVERAGE_JIT]);
    }
    return most;
}

static Coverage coverage_of_tally(Tally tally, uint64_t most)
{
    uint64_t native = tally.containers[COVERAGE_NATIVE], jit = tally.containers[COVERAGE_JIT];
    uint64_t too_new = tally.containers[COVERAGE_PTX_TOO_NEW];

    CoverageKind kind = COVERAGE_NONE;
    if ((native + jit) * FAIR_SHARE >= most)
        kind = jit > native ? COVERAGE_JIT : COVERAGE_NATIVE;
    else if ((native + jit + too_new) * FAIR_SHARE >= most)
        kind = COVERAGE_PTX_TOO_NEW;
    return (Coverage){ kind, .ptx_isa = tally.ptx_isa[kind] };
}

Coverage coverage_of_binary(const Binary *binary, int capability, Version newest_ptx)
{
    uint64_t most = count_best_served(binary);
    Coverage sure =
        coverage_of_tally(tally_containers(binary, capability, newest_ptx, false), most);
    Coverage best = coverage_of_tally(tally_containers(binary, capability, newest_ptx, true), most);
    best.is_uncertain = best.kind != sure.kind;
    return best;
}

bool coverage_has_any(const Binary *binary, int capability)
{
    Tally tally = tally_containers(binary, capability, (Version){ 0 }, true);
    return !binary->fatbins->len || tally.containers[COVERAGE_NATIVE] ||
           tally.containers[COVERAGE_JIT];
}

static uint64_t count_holders(const Binary *binary, GpuCode code)
{
    uint64_t holders = 0;
    for (guint i = 0; i < binary->fatbins->len; i++) {
        const FatbinGroup *group = binary->fatbins->pdata[i];
        for (guint j = 0; j < group->codes->len; j++) {
            GpuCode held = g_array_index(group->codes, FatbinCode, j).code;
            if (held.capability == code.capability && held.suffix == code.suffix &&
                held.ptx == code.ptx)
                holders += group->containers;
        }
    }
    return holders;
}

char *coverage_describe(const Binary *binary)
{
    g_autoptr(GArray) forms = binary_list_codes(binary);
    uint64_t most = 0;
    for (guint i = 0; i < forms->len; i++)
        most = MAX(most, count_holders(binary, g_array_index(forms, FatbinCode, i).code));

    g_autoptr(GPtrArray) names = text_array_new();
    for (guint i = 0; i < forms->len; i++) {
        const FatbinCode *form = &g_array_index(forms, FatbinCode, i);
        g_autofree char *name = fatbin_code_to_text(form);
        if (!fatbin_code_is_unknown(form) && count_holders(binary, form->code) * FAIR_SHARE >= most)
            text_array_add_once(names, name);
    }
    return text_array_join(names, ", ");
}

uint64_t coverage_sum_sizes(const Binary *binary)
{
    uint64_t size = 0;
    for (guint i = 0; i < binary->fatbins->len; i++)
        size += ((const FatbinGroup *)binary->fatbins->pdata[i])->size;
    return size;
}

bool coverage_has_kernels(const Binary *binary)
{
    /* With nvcc 13.0, SASS for no kernel takes 1.5 kB and for the smallest one 2.9 kB. */
    enum {
        SMALLEST_SASS_KERNEL = 2000
    };
    g_autoptr(GArray) forms = binary_list_codes(binary);
    /* Concatenated SASS is compressed, so its size says nothing. It has two forms or more. */
    bool has_much_sass = forms->len > 1 && !g_array_index(forms, FatbinCode, 1).code.ptx;
    return forms->len &&
           (g_array_index(forms, FatbinCode, 0).code.ptx || has_much_sass ||
            has_unknown_code(forms) || coverage_sum_sizes(binary) >= SMALLEST_SASS_KERNEL);
}

Version coverage_newest_ptx(const Binary *binary)
{
    g_autoptr(GArray) forms = binary_list_codes(binary);
    Version newest = { 0 };
    for (guint i = 0; i < forms->len; i++)
        if (version_compare(g_array_index(forms, FatbinCode, i).ptx_isa, newest) > 0)
            newest = g_array_index(forms, FatbinCode, i).ptx_isa;
    return newest;
}

Version coverage_get_toolkit(const Binary *binary)
{
    Version ptx = coverage_newest_ptx(binary), toolkit = cuda_oldest_for_ptx(ptx);
    /* PTX 9 is CUDA 13's, also where it is newer than the tables. */
    bool is_13 = ptx.field[0] == 9;
    g_autoptr(GArray) forms = binary_list_codes(binary);
    for (guint i = 0; i < forms->len; i++)
        is_13 |= g_array_index(forms, FatbinCode, i).needs_cuda_13;
    return is_13 && toolkit.field[0] < 13 ? version_cut(VERSION_OF(13, 0), 1) : toolkit;
}
