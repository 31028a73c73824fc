/* ELF files and their fatbins. */
#include "tests/fuzz/fuzz.h"

#include "builder/cuda/compat.h"
#include "builder/inventory/fatbin.h"
#include "support/file.h"

static void try_groups(const GPtrArray *groups, size_t size)
{
    uint64_t total = 0;
    for (guint i = 0; i < groups->len; i++) {
        const FatbinGroup *group = groups->pdata[i];
        PROPERTY(group->containers > 0 && group->codes->len > 0);
        PROPERTY(!i || group->containers <= ((FatbinGroup *)groups->pdata[i - 1])->containers);
        for (guint j = 0; j < i; j++)
            PROPERTY(!fatbin_codes_equal(group->codes, ((FatbinGroup *)groups->pdata[j])->codes));
        total += group->size;
    }
    PROPERTY(total <= size);
}

/* The stream is cut where its own length says. */
static void try_sieve(const char *data, size_t size)
{
    size_t chunk = 1 + size % 257;
    for (FatbinSieve sieve = { 0 }; sieve.next < size;) {
        size_t at = sieve.next, length = MIN(chunk - at % chunk, size - at);
        g_autofree char *piece = g_memdup2(data + at, length);
        size_t kept = fatbin_sieve_step(&sieve, piece, length);
        PROPERTY(kept > 0 && kept <= length && sieve.next >= at + kept);
    }
}

void fuzz_binary(const char *data, size_t size)
{
    auto_fd int fd = fuzz_open(data, size);
    g_autoptr(Binary) binary = binary_read(fd, size);
    if (binary) {
        PROPERTY(size >= 64 || binary->defect);
        try_groups(binary->fatbins, size);
        compat_library_accepts(binary->compat_note, version_scan("535"));
    }

    /* The same bytes as a bare section, so that no mutation is spent on the ELF around it. */
    g_autoptr(Binary) bare = binary_new();
    Window window = { .fd = fd, .size = size };
    fatbin_read(&window, (Extent){ 0, size }, bare->fatbins);
    bare->defect = window.defect;
    try_groups(bare->fatbins, size);
    try_sieve(data, size);
}
