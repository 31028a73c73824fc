/* The limits that take too long to reach at their real values. test_limits.py has the rest. */
#include "tests/unit/testing.h"

#include <sys/mman.h>

#include "image/layer_read.h"
#include "image/layer_write.h"
#include "support/file.h"
#include "support/size.h"

static bool ignore(G_GNUC_UNUSED const Entry *entry, G_GNUC_UNUSED Source *content,
                   G_GNUC_UNUSED void *context, G_GNUC_UNUSED GError **error)
{
    return true;
}

/* Ten empty files with names of `name_length`, in a tar that zeros then pad to a megabyte. */
static bool read_within(LayerLimits limits, size_t name_length, GError **error)
{
    g_autofree char *name = g_strnfill(name_length, 'n');
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);
    for (int i = 0; i < 10; i++)
        g_ptr_array_add(entries, entry_new(ENTRY_FILE, name));
    entry_add_xattr(entries->pdata[9], "user.a", "1234", 4);
    auto_fd int fd = memfd_create("layer", MFD_CLOEXEC);
    g_autoptr(Sink) sink = sink_fd_new(fd, "layer");
    assert_true(layer_write(entries, -1, sink, NULL) && ftruncate(fd, MIB) == 0 &&
                lseek(fd, 0, SEEK_SET) == 0);
    g_autoptr(Source) source = source_fd_new(fd, "layer");
    return layer_read_within(&limits, source, NULL, ignore, NULL, error);
}

TEST(a_layer_is_read_up_to_each_limit_and_no_further)
{
    static const struct {
        LayerLimits limits;
        size_t name_length;
        const char *cause;
    } cases[] = {
        { { 10, 60, MIB, 0 }, 5 },
        { { 10, 60, 0, 1 }, 5 },
        { { 10, MIB, MIB, 0 }, 4095 },
        { { 9, 60, MIB, 0 }, 5, "more than 9 entries" },
        { { 10, 59, MIB, 0 }, 5, "names and attributes are over the limit of 59 B" },
        { { 10, 60, MIB - 1, 0 }, 5, "unpacks to more than 1.05 MB" },
        { { 10, MIB, MIB, 0 }, 4096, "longer than 4095 bytes" },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        bool was_read = read_within(cases[i].limits, cases[i].name_length, &error);
        assert_ok(was_read == !cases[i].cause);
        if (!was_read)
            assert_error(error, ERROR_FAILED, cases[i].cause, NULL);
    }
}
