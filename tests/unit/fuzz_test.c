/* Replays the fuzzers' seeds, among which is every input that once broke a parser. */
#include "tests/unit/testing.h"

#include "support/file.h"
#include "support/size.h"
#include "tests/fuzz/fuzz.h"

#define SEEDS "tests/fuzz/seeds"

static void replay(const char *name)
{
    g_autoptr(GError) error = NULL;
    FuzzFunction *target = fuzz_find(name);
    g_autofree char *path = g_build_filename(SEEDS, name, NULL);
    auto_fd int folder = file_open(AT_FDCWD, path, O_RDONLY, &error);
    g_autoptr(GPtrArray) seeds = directory_list(folder, ".", NULL);
    assert_ok(target && seeds && seeds->len);
    for (guint i = 0; i < seeds->len; i++) {
        g_autoptr(GBytes) seed = file_read(folder, seeds->pdata[i], MIB, &error);
        assert_ok(seed);
        fuzz_run(target, g_bytes_get_data(seed, NULL), g_bytes_get_size(seed));
    }
}

TEST(every_property_holds_for_every_seed)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, SEEDS, &error);
    assert_ok(names && names->len);
    for (guint i = 0; i < names->len; i++)
        replay(names->pdata[i]);
}
