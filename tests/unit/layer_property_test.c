/* Random trees, made and compared with system calls, on their way through layers. */
#include "tests/unit/testing.h"

#include <errno.h>
#include <sys/xattr.h>

#include "builder/layers/layer.h"
#include "builder/layers/split.h"
#include "builder/store/tree_scan.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/root.h"
#include "support/size.h"
#include "support/text.h"

enum {
    SEEDS = 20,
    PACKAGES = 12,
};

static Store *store;

typedef struct {
    GRand *random;
    Tree *tree;
    GPtrArray *files; /* their paths */
} Maker;

static int below(const Maker *maker, int limit)
{
    return g_rand_int_range(maker->random, 0, limit);
}

static void make_file(const Maker *maker, const char *path)
{
    static const int sizes[] = { 0, 1, 511, 512, 513, 9000 };
    int size = sizes[below(maker, G_N_ELEMENTS(sizes))];
    g_autofree char *content = g_malloc(size + 1);
    for (int i = 0; i < size; i++)
        content[i] = (char)below(maker, 256);
    assert_true(file_write(maker->tree->fd, path, content, size, 0600, NULL));
    g_ptr_array_add(maker->files, g_strdup(path));
}

static void set_metadata(const Maker *maker, const char *path)
{
    g_autofree char *host_path = tree_dup_host_path(maker->tree, path);
    struct stat status;
    assert_int_equal(lstat(host_path, &status), 0);
    /* Only root can, and then only with IDs that its namespace has. 3000000 needs a pax header. */
    if (below(maker, 2) &&
        lchown(host_path, below(maker, 2) ? 1000 : 3000000, below(maker, 99)) < 0)
        assert_true(errno == EPERM || errno == EINVAL);
    if ((S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) && !below(maker, 3))
        assert_int_equal(lsetxattr(host_path, "user.note", "a\0\n=", below(maker, 5), 0), 0);
    if (!S_ISLNK(status.st_mode))
        assert_int_equal(chmod(host_path, 0700 | below(maker, 010000)), 0);
    struct timespec time = { below(maker, G_MAXINT32) };
    assert_int_equal(
        utimensat(AT_FDCWD, host_path, (struct timespec[]){ time, time }, AT_SYMLINK_NOFOLLOW), 0);
}

/* Trees share their few names, so that an upper one replaces, deletes and merges with a lower. */
static void fill_folder(const Maker *maker, const char *folder, int depth)
{
    g_autofree char *long_name = g_strnfill(150, 'n');
    int root = maker->tree->fd;
    for (const char *const *name = STRINGS("a", "a-b", "caf\xc3\xa9 \n", "\xff", long_name); *name;
         name++) {
        g_autofree char *path = root_join(folder, *name);
        int kind = below(maker, 13);
        if (kind < 4 && depth < 3) {
            assert_int_equal(mkdirat(root, path, 0700), 0);
            assert_true(below(maker, 4) || tree_make_opaque(maker->tree, path, NULL));
            fill_folder(maker, path, depth + 1);
        } else if (kind == 4) {
            assert_int_equal(symlinkat(below(maker, 2) ? "/a" : long_name, root, path), 0);
        } else if (kind == 5) {
            assert_int_equal(mkfifoat(root, path, 0600), 0);
        } else if (kind == 6 && maker->files->len) {
            const char *first = maker->files->pdata[below(maker, (int)maker->files->len)];
            assert_int_equal(linkat(root, first, root, path, 0), 0);
            g_ptr_array_add(maker->files, g_strdup(path));
        } else if (kind == 7 || kind == 8) {
            assert_true(kind == 7 || mknodat(root, path, S_IFCHR, 0) == 0);
            continue;
        } else {
            make_file(maker, path);
        }
        set_metadata(maker, path);
    }
}

/* Gives most files to packages, and some to two. */
static void write_conda_records(const Maker *maker)
{
    assert_int_equal(mkdirat(maker->tree->fd, "conda-meta", 0755), 0);
    for (int i = 0; i < PACKAGES; i++) {
        json_auto_t *record = json_pack("{s:o, s:[]}", "name", json_sprintf("p%d", i), "files");
        for (guint j = 0; j < maker->files->len; j++) {
            if (!below(maker, PACKAGES / 2))
                json_array_append_new(json_object_get(record, "files"),
                                      json_text(maker->files->pdata[j]));
        }
        g_autoptr(GBytes) text = json_to_bytes(record);
        g_autofree char *path = g_strdup_printf("conda-meta/p%d.json", i);
        assert_true(file_write(maker->tree->fd, path, g_bytes_get_data(text, NULL),
                               g_bytes_get_size(text), 0644, NULL));
    }
}

static Tree *random_tree_new(GRand *random, bool with_packages)
{
    g_autoptr(GPtrArray) files = text_array_new();
    Maker maker = { random, tree_draft_new(store, NULL), files };
    fill_folder(&maker, "", 0);
    if (with_packages)
        write_conda_records(&maker);
    return maker.tree;
}

typedef struct {
    const Rootfs *rootfs;
    GString *text;
    GHashTable *first_names; /* inode -> path */
} View;

static void describe_folder(const View *view, const char *folder)
{
    g_autoptr(GPtrArray) names = rootfs_list(view->rootfs, folder, NULL);
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *path = root_join(folder, names->pdata[i]);
        struct stat status;
        const Tree *tree = rootfs_find(view->rootfs, path, &status);
        g_autofree char *host_path = tree_dup_host_path(tree, path);
        g_autofree char *link = g_file_read_link(host_path, NULL);
        g_autoptr(GBytes) content =
            S_ISREG(status.st_mode) ? file_read(tree->fd, path, MIB, NULL) : NULL;
        char note[8] = "";
        ssize_t note_length = lgetxattr(host_path, "user.note", note, sizeof note);
        void *inode = GSIZE_TO_POINTER(status.st_ino);
        if (!g_hash_table_contains(view->first_names, inode))
            g_hash_table_insert(view->first_names, inode, g_strdup(path));
        g_string_append_printf(view->text, "%s %o %u:%u %jd %zd %s %s %s = %s\n", path,
                               status.st_mode, status.st_uid, status.st_gid,
                               (intmax_t)status.st_mtime, note_length, note, link ?: "",
                               content ? digest_of_bytes(content).text : "",
                               (char *)g_hash_table_lookup(view->first_names, inode));
        if (S_ISDIR(status.st_mode))
            describe_folder(view, path);
    }
}

static char *describe(const Rootfs *rootfs)
{
    g_autoptr(GHashTable) first_names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    View view = { rootfs, g_string_new(NULL), first_names };
    describe_folder(&view, "");
    return g_string_free(view.text, FALSE);
}

static void assert_same_view(const Rootfs *expected, const Rootfs *actual, guint32 seed)
{
    g_autofree char *wanted = describe(expected), *found = describe(actual);
    if (!g_str_equal(wanted, found))
        testing_fail(__FILE__, __LINE__, "seed %u gives\n%s\nin place of\n%s", seed, found, wanted);
}

/* Packs entries of `tree` into a blob, and unpacks that onto `rootfs`. Gives the diff ID. */
static Digest pass_through_layer(const Tree *tree, const GPtrArray *entries, Compressor *compressor,
                                 Rootfs *rootfs)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Layer) layer = layer_pack(store, tree, entries, compressor, NULL, &error);
    assert_ok(layer);
    Tree *draft = tree_draft_new(store, &error);
    g_autoptr(TreeWriter) writer = tree_writer_new(draft);
    assert_ok(
        tree_writer_add_layer(writer, store, &layer->blob->digest, &layer->diff_id, NULL, &error) &&
        tree_writer_finish(writer, rootfs, &error));
    g_ptr_array_add(rootfs->trees, draft);
    return layer->diff_id;
}

static Digest pass_whole(const Tree *tree, Compressor *compressor, Rootfs *rootfs)
{
    g_autoptr(GPtrArray) entries = tree_scan(tree, NULL);
    assert_non_null(entries);
    return pass_through_layer(tree, entries, compressor, rootfs);
}

static Rootfs *random_base_new(GRand *random)
{
    Rootfs *base = rootfs_new();
    g_ptr_array_add(base->trees, random_tree_new(random, false));
    return base;
}

TEST(packing_then_unpacking_gives_the_same_tree)
{
    g_autoptr(Compressor) gzip = compressor_new((Compression){ COMPRESSION_GZIP, 1 }, 1);
    g_autoptr(Compressor) zstd = compressor_new((Compression){ COMPRESSION_ZSTD, 1 }, 1);
    for (guint32 seed = 0; seed < SEEDS; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(Rootfs) base = random_base_new(random);
        g_autoptr(Tree) tree = random_tree_new(random, false);
        g_autoptr(Rootfs) expected = rootfs_extend(base, tree);
        g_autoptr(Rootfs) actual = rootfs_extend(base, NULL);
        Digest first = pass_whole(tree, seed % 2 ? gzip : zstd, actual);
        assert_same_view(expected, actual, seed);
        Digest second = pass_whole(actual->trees->pdata[1], gzip, base);
        assert_string_equal(first.text, second.text);
    }
}

/* The splitter sees only the entries' sizes, so small files can stand for large ones. */
static GPtrArray *split_as_if_large(const Tree *tree, const GPtrArray *entries, SplitLimits limits)
{
    const uint64_t factor = 4096;
    for (guint i = 0; i < entries->len; i++)
        ((Entry *)entries->pdata[i])->size *= factor;
    GPtrArray *parts = split_tree(tree, entries, limits, NULL);
    for (guint i = 0; i < entries->len; i++)
        ((Entry *)entries->pdata[i])->size /= factor;
    return parts;
}

TEST(split_layers_equal_one_layer)
{
    g_autoptr(Compressor) gzip = compressor_new((Compression){ COMPRESSION_GZIP, 1 }, 1);
    guint most_parts = 0;
    for (guint32 seed = SEEDS; seed < 2 * SEEDS; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(Rootfs) whole = random_base_new(random);
        g_autoptr(Rootfs) split = rootfs_extend(whole, NULL);
        g_autoptr(Tree) tree = random_tree_new(random, true);
        pass_whole(tree, gzip, whole);

        SplitLimits limits = { g_rand_int_range(random, 8, 20), seed % 3 == 1 ? 3 * MIB : 5 * GIB,
                               seed % 3 == 2 ? 8 : 0 };
        g_autoptr(GPtrArray) entries = tree_scan(tree, NULL);
        g_autoptr(GPtrArray) parts = split_as_if_large(tree, entries, limits);
        for (guint i = 0; i < parts->len; i++)
            pass_through_layer(tree, ((Part *)parts->pdata[i])->entries, gzip, split);
        assert_same_view(whole, split, seed);
        assert_true(seed % 3 || parts->len <= limits.most_parts);
        assert_true(!limits.most_entries || parts->len > entries->len / 16);
        most_parts = MAX(most_parts, seed % 3 ? 0 : parts->len);
    }
    assert_true(most_parts >= 8);
}

int main(void)
{
    g_autoptr(TempDir) folder = temp_dir_new(g_get_tmp_dir(), NULL);
    g_autoptr(Store) opened = store = store_open(folder, NULL, NULL, STORE_SHARED, NULL);
    return store ? testing_run() : 1;
}
