#include "tests/unit/testing.h"

#include <sys/mman.h>

#include "builder/store/account.h"
#include "builder/store/tree_normalise.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "image/layer_read.h"
#include "image/layer_write.h"
#include "support/file.h"
#include "support/text.h"

typedef struct {
    TempDir *folder;
    Store *store;
    Rootfs *rootfs;
} Fixture;

static int set_up(void **state)
{
    Fixture *fixture = *state = g_new0(Fixture, 1);
    fixture->folder = temp_dir_new(g_get_tmp_dir(), NULL);
    fixture->store = store_open(fixture->folder, NULL, NULL, STORE_SHARED, NULL);
    fixture->rootfs = rootfs_new();
    return !fixture->store;
}

static int tear_down(void **state)
{
    Fixture *fixture = *state;
    rootfs_free(fixture->rootfs);
    store_free(fixture->store);
    temp_dir_free(fixture->folder);
    g_free(fixture);
    return 0;
}

#define TEST_WITH_STORE(name) TEST_BETWEEN(set_up, tear_down, name)

/* Each line is a letter for the kind, a path, and a file's content or a link's target. */
static Tree *stack(Fixture *fixture, const char *const *lines)
{
    static const char kinds[] = "dfshpwo"; /* in the order of EntryKind */
    g_autoptr(GError) error = NULL;
    Tree *draft = tree_draft_new(fixture->store, &error);
    g_autoptr(TreeWriter) writer = tree_writer_new(draft);
    for (; *lines; lines++) {
        g_auto(GStrv) words = g_strsplit(*lines, " ", 3);
        Entry entry = { strchr(kinds, *words[0]) - kinds, words[1], words[2], 0750, .mtime = 77 };
        auto_fd int fd = memfd_create("content", MFD_CLOEXEC);
        assert_true(pwrite(fd, words[2] ?: "", strlen(words[2] ?: ""), 0) >= 0);
        g_autoptr(Source) content = source_fd_new(fd, "content");
        assert_ok(tree_writer_add(writer, &entry, content, &error));
    }
    assert_ok(tree_writer_finish(writer, fixture->rootfs, &error));
    g_ptr_array_add(fixture->rootfs->trees, draft);
    return draft;
}

static void assert_matches(const Fixture *fixture, const char *pattern, const char *expected)
{
    g_autoptr(GPtrArray) paths = rootfs_glob(fixture->rootfs, pattern);
    g_autofree char *actual = text_array_join(paths, " ");
    assert_string_equal(actual, expected);
}

static void assert_text(const Fixture *fixture, const char *path, const char *expected)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *text = rootfs_read_text(fixture->rootfs, path, &error);
    assert_ok(text);
    assert_string_equal(text, expected);
}

static struct stat status_of(const Fixture *fixture, const char *path)
{
    g_autoptr(GError) error = NULL;
    struct stat status;
    assert_ok(rootfs_stat(fixture->rootfs, path, &status, &error));
    return status;
}

TEST_WITH_STORE(deletions_hide_only_the_layers_below)
{
    stack(*state, STRINGS("f a/1", "f a/2", "f b/1", "f c/1", "f d/1", "f e/1"));
    stack(*state, STRINGS("w a/1", "f b/2", "o b", "w c", "f c/2", "f d/2", "w d", "f e"));
    assert_matches(*state, "/*/*", "/a/2 /b/2 /c/2 /d/2");
    stack(*state, STRINGS("f e/2"));
    assert_matches(*state, "/e/*", "/e/2");
    stack(*state, STRINGS("o ", "f only"));
    assert_matches(*state, "/*", "/only");
}

TEST_WITH_STORE(links_resolve_inside_the_image)
{
    const Fixture *fixture = *state;
    stack(*state, STRINGS("f usr/lib/x inside", "s lib /usr/lib", "s up ../../..", "s loop loop"));
    stack(*state, STRINGS("s alias up/lib/../lib/x"));
    assert_text(fixture, "/alias", "inside");
    assert_false(rootfs_exists(fixture->rootfs, "/up/etc/passwd"));
    g_autoptr(GError) error = NULL;
    assert_null(rootfs_resolve(fixture->rootfs, "/loop", &error));
    assert_error(error, ERROR_FAILED, "loop of symbolic links", NULL);
}

TEST_WITH_STORE(writing_through_a_link_stays_in_the_tree)
{
    const Fixture *fixture = *state;
    g_autofree char *outside = g_build_filename(fixture->folder, "x", NULL);
    g_autofree char *link = g_strconcat("s out ", fixture->folder, NULL);
    stack(*state, STRINGS("d out/format", link, "f out/x kept"));
    assert_int_equal(access(outside, F_OK), -1);
    assert_text(fixture, outside, "kept");
}

TEST_WITH_STORE(missing_parents_and_link_targets_come_from_below)
{
    stack(*state, STRINGS("d parent", "f lower text"));
    stack(*state, STRINGS("f parent/new/file", "h link lower"));
    assert_int_equal(status_of(*state, "/parent").st_mode & 07777, 0750);
    assert_int_equal(status_of(*state, "/parent/new").st_mode & 07777, 0755);
    assert_text(*state, "/link", "text");
}

static bool describe_entry(const Entry *entry, G_GNUC_UNUSED Source *content, void *text,
                           G_GNUC_UNUSED GError **error)
{
    g_string_append_printf(text, "%d %s %s %o %d;", entry->kind, entry->path, entry->link ?: "",
                           entry->mode, (int)entry->size);
    return true;
}

static bool write_then_read(const GPtrArray *entries, int root, const Digest *diff_id,
                            GString *text, GError **error)
{
    auto_fd int fd = memfd_create("layer", MFD_CLOEXEC);
    g_autoptr(Sink) sink = sink_fd_new(fd, "layer");
    g_autoptr(Source) source = source_fd_new(fd, "layer");
    return layer_write(entries, root, sink, error) && lseek(fd, 0, SEEK_SET) == 0 &&
           layer_read(source, diff_id, describe_entry, text, error);
}

TEST_WITH_STORE(a_layer_reads_back_as_the_tree_it_was_packed_from)
{
    g_autoptr(GError) error = NULL;
    Tree *tree = stack(*state, STRINGS("f a/x abc", "h a/y a/x", "o a", "w b", "s c a/x", "p d"));
    g_autoptr(GPtrArray) entries = tree_scan(tree, &error);
    g_autoptr(GString) text = g_string_new(NULL);
    assert_ok(entries && write_then_read(entries, tree->fd, NULL, text, &error));
    assert_string_equal(text->str, "0 a  755 0;6 a  0 0;1 a/x  750 3;3 a/y a/x 750 0;5 b  0 0;"
                                   "2 c a/x 777 0;4 d  750 0;");

    Digest other = digest_of_data("", 0);
    assert_false(write_then_read(entries, tree->fd, &other, text, &error));
    assert_error(error, ERROR_FAILED, "but the config says", NULL);
}

TEST(names_that_leave_the_root_are_refused)
{
    static const char *const cases[][2] = { { "a/../../x", "leads out" },
                                            { "a/.wh...", "names no file" },
                                            { ".wh.", "names no file" } };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);
        g_autoptr(GString) text = g_string_new(NULL);
        g_ptr_array_add(entries, entry_new(ENTRY_FILE, cases[i][0]));
        assert_false(write_then_read(entries, -1, NULL, text, &error));
        assert_error(error, ERROR_FAILED, cases[i][1], NULL);
    }
}

static uint32_t normalise_bytecode(Fixture *fixture, const char *source, uint32_t source_time)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Rootfs) below = rootfs_extend(fixture->rootfs, NULL);
    Tree *draft = stack(fixture, STRINGS(source, "w never-there", "d p/__pycache__"));
    const char *path = "p/__pycache__/m.cpython-312.pyc";
    const uint32_t header[] = { 3531 | 0x0a0d0000, 0, source_time, 1 };
    bool empty;
    assert_ok(file_write(draft->fd, path, header, sizeof header, 0644, &error));
    assert_ok(tree_normalise(draft, below, &empty, &error));
    assert_int_equal(status_of(fixture, path).st_mtime, FIXED_TIME);
    assert_int_equal(faccessat(draft->fd, "never-there", F_OK, 0), -1);
    g_autoptr(GBytes) after = file_read(draft->fd, path, 100, &error);
    return ((const uint32_t *)g_bytes_get_data(after, NULL))[2];
}

TEST_WITH_STORE(bytecode_stays_valid_exactly_while_its_source_is_unchanged)
{
    uint32_t first = normalise_bytecode(*state, "f p/m.py 1", 77);
    assert_int_equal(first, status_of(*state, "/p/m.py").st_mtime);
    assert_int_equal(normalise_bytecode(*state, "f p/m.py 2", 76), 76);
    assert_int_not_equal(first, status_of(*state, "/p/m.py").st_mtime);
}

TEST_WITH_STORE(users_resolve_as_in_docker)
{
    static const char *const cases[][2] = {
        { "", "0:0 1 /root" },           { "app", "7:8 2 /home" }, { "7", "7:8 2 /home" },
        { "app:staff", "7:50 1 /home" }, { "99", "99:0 1 /" },     { "99:98", "99:98 1 /" },
    };
    const Fixture *fixture = *state;
    g_autoptr(GError) error = NULL;
    stack(*state, STRINGS("f etc/passwd app:x:7:8::/home:/bin/sh", "f etc/group staff:x:50:b,app"));
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Account) account = account_lookup(fixture->rootfs, cases[i][0], &error);
        assert_ok(account);
        g_autofree char *actual = g_strdup_printf("%u:%u %u %s", account->uid, account->gid,
                                                  account->groups->len, account->home);
        assert_string_equal(actual, cases[i][1]);
    }
    assert_null(account_lookup(fixture->rootfs, "app:wheel", &error));
    assert_error(error, ERROR_FAILED, "no group 'wheel'", "groupadd");
}
