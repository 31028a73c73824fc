#include "tests/unit/testing.h"

#include "builder/install/pip/requirements.h"
#include "support/file.h"
#include "support/text.h"

#define HASH "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static TempDir *folder;
static char *context_dir;

static int make_context(G_GNUC_UNUSED void **state)
{
    folder = temp_dir_new(g_get_tmp_dir(), NULL);
    context_dir = g_build_filename(folder, "context", NULL);
    return !directory_make(context_dir, NULL);
}

static int remove_context(G_GNUC_UNUSED void **state)
{
    g_free(context_dir);
    temp_dir_free(folder);
    return 0;
}

#define TEST_IN_CONTEXT(name) TEST_BETWEEN(make_context, remove_context, name)

static void put(const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(context_dir, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    assert_true(directory_make(parent, NULL) && g_file_set_contents(path, text, -1, NULL));
}

static Requirements *read_step(const char *file, const char *const *packages, GError **error)
{
    g_autoptr(GBytes) value = g_bytes_new_static("s3cret", 6);
    Secret secret = { "TOKEN", value };
    g_autoptr(GPtrArray) secrets = g_ptr_array_new();
    g_ptr_array_add(secrets, &secret);
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = context_dir });
    InstallContext context = {
        .sandbox = { .env = STRINGS("RELEASE=2.1", "TOKEN=shadowed"), .secrets = secrets },
        .inputs = inputs,
    };
    char *none[] = { NULL };
    InstallRequest request = { .file = (char *)file,
                               .packages = (GStrv)packages ?: none,
                               .args = none };
    return requirements_read(&request, &context, error);
}

static Requirements *read_text(const char *text, GError **error)
{
    put("requirements.txt", text);
    return read_step("requirements.txt", NULL, error);
}

static void assert_lines(const GPtrArray *requirements, const char *expected)
{
    g_autoptr(GPtrArray) lines = text_array_new();
    for (guint i = 0; i < requirements->len; i++)
        g_ptr_array_add(lines, requirement_format(requirements->pdata[i], "/c"));
    g_autofree char *text = text_array_join(lines, "|");
    assert_string_equal(text, expected);
}

static void assert_list(GStrv list, const char *expected)
{
    g_autofree char *text = g_strjoinv(" ", list);
    assert_string_equal(text, expected);
}

TEST(every_form_of_requirement_is_taken_apart)
{
    static const char *const cases[][3] = {
        { "HyperPy_YAML.x==1.2", "hyperpy-yaml-x", "hyperpy-yaml-x==1.2" },
        { "jax [cuda12, ci] >=0.4, <1", "jax", "jax[cuda12, ci]>=0.4, <1" },
        { "a (>=1)", "a", "a(>=1)" },
        { "torch==2.3.0+cu121;sys_platform == 'linux'", "torch",
          "torch==2.3.0+cu121 ; sys_platform == 'linux'" },
        { "a; platform_release != '5/1'", "a", "a ; platform_release != '5/1'" },
        { "clip@git+https://h/o/c.git@v1", "clip", "clip @ git+https://h/o/c.git@v1" },
        { "git+ssh://git@h/c#egg=My_Clip", "my-clip", "my-clip @ git+ssh://git@h/c#egg=My_Clip" },
        { "https://h/a;b.whl ; os_name == 'posix'", NULL,
          "https://h/a;b.whl ; os_name == 'posix'" },
        { "a-1-py3-none-any.whl[x]", NULL, "file:///c/a-1-py3-none-any.whl[x]" },
        { ".[dev]", NULL, "file:///c[dev]" },
        { "my dir/lib", NULL, "file:///c/my%20dir/lib" },
        { "a @ file:///opt/my%20a", "a", "a @ file:///opt/my%20a" },
        { "${WHEEL_URL}", NULL, "${WHEEL_URL}" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(PipRequirement) requirement = NULL;
        assert_ok(requirement = requirement_parse(cases[i][0], &error));
        g_autofree char *line = requirement_format(requirement, "/c");
        assert_string_equal(requirement->name ?: "none", cases[i][1] ?: "none");
        assert_string_equal(line, cases[i][2]);
    }
}

TEST_IN_CONTEXT(a_file_reads_the_same_however_it_was_saved)
{
    for (const char *const *text =
             STRINGS("a==1 --hash=sha256:" HASH "\nb\n",
                     "\xef\xbb\xbf# title \\\r\n\r\n a==1 \\\r\n\t--hash sha256:" HASH " # x\r\nB",
                     "a\\\n==1 \\ \n --hash=sha256:" HASH "\rb\t#c\\\n");
         *text; text++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Requirements) read = NULL;
        assert_ok(read = read_text(*text, &error));
        assert_lines(read->wanted, "a==1|b");
        assert_list(requirements_find(read->wanted, "a")->hashes, HASH);
        assert_true(read->require_hashes);
    }
}

TEST_IN_CONTEXT(includes_and_paths_are_followed_and_listed)
{
    put("deps/base.txt", "-c ../pins.txt\n-f wheels\n-e .\nbase\n");
    put("deps/wheels/x.whl", "");
    put("pins.txt", "base<2\n");
    g_autoptr(GError) error = NULL;
    g_autoptr(Requirements) read = NULL;
    assert_ok(read = read_text("-rdeps/base.txt\n-r /in/image.txt\n-c https://h/c.txt\n/opt/a.whl",
                               &error));
    assert_lines(read->wanted, "-e file:///c|base|file:///opt/a.whl");
    assert_lines(read->constraints, "base<2");
    g_autofree char *paths = text_array_join(read->paths, " ");
    for (const char *const *file = STRINGS("requirements.txt", "deps/base.txt", "pins.txt"); *file;
         file++)
        assert_non_null(json_get_text(read->files, *file));
    assert_string_equal(paths, "deps/wheels .");
}

TEST_IN_CONTEXT(short_options_may_be_joined)
{
    put("more.txt", "b\n");
    g_autoptr(GError) error = NULL;
    g_autoptr(Requirements) read = NULL;
    assert_ok(read = read_step(NULL, STRINGS("-qqUr", "more.txt", "a"), &error));
    assert_true(read->upgrade);
    assert_lines(read->wanted, "b|a");
}

TEST_IN_CONTEXT(options_come_as_lines_or_as_words)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Requirements) read = NULL;
    assert_ok(read = read_step(NULL,
                               STRINGS("-i", "https://h/a", "--extra-index-url https://h/b --pre",
                                       "--extra-index-url=https://h/c", "--no-binary", "x,y", "-U",
                                       "z -C k=v", "--no-cache-dir"),
                               &error));
    assert_string_equal(read->indexes.main, "https://h/a");
    assert_list(read->indexes.extra, "https://h/b https://h/c");
    assert_list(read->uv_flags,
                "--prerelease=allow --no-binary=x --no-binary=y --config-settings-package=z:k=v");
    assert_true(read->upgrade);
    assert_lines(read->wanted, "z");
}

TEST_IN_CONTEXT(variables_are_expanded_and_secrets_are_not)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Requirements) read = NULL;
    assert_ok(read = read_text("-i https://u:${TOKEN}@h/${RELEASE}\na==${RELEASE}", &error));
    assert_string_equal(read->indexes.main, "https://u:${TOKEN}@h/2.1");
    assert_lines(read->wanted, "a==2.1");
}

TEST_IN_CONTEXT(mistakes_name_their_place_and_remedy)
{
    put("../outside.txt", "a");
    g_autofree char *link = g_build_filename(context_dir, "link.txt", NULL);
    assert_int_equal(symlink("../outside.txt", link), 0);
    static const char *const cases[][3] = {
        { "a\nnumpy=1.26", "requirements.txt:2: 'numpy=1.26' is not a requirement", "conda's" },
        { "numpy pandas", "is not a requirement", "one to a line" },
        { "--extra-index https://h", "'--extra-index' is not a pip option", NULL },
        { "--no-dep", "'--no-dep' is not", "'--no-deps'" },
        { "--user", "would install outside", "'run' step" },
        { "-i", "--index-url needs a value", NULL },
        { "-i 'x", "quotation mark", NULL },
        { "--pre torch", "'torch' follows an option", "line of its own" },
        { "a==1\n  --hash=sha256:" HASH, ":2: --hash follows no requirement", NULL },
        { "a==1 --hash=md5:00", "is not sha256", NULL },
        { "-r missing.txt", ":1: cannot find 'missing.txt'", NULL },
        { "-r requirements.txt", "includes itself", NULL },
        { "-r ../outside.txt", "outside the build context", "move it" },
        { "-c link.txt", "outside the build context", NULL },
        { "-e ..", "outside the build context", NULL },
        { "a==${UNSET}", "is not a requirement", "'env'" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(read_text(cases[i][0], &error));
        assert_error(error, ERROR_USAGE, cases[i][1], cases[i][2]);
    }
}

static Digest digest_of_context(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *store_dir = g_build_filename(context_dir, "store", NULL);
    g_autoptr(Store) store = store_open(store_dir, NULL, NULL, STORE_SHARED, NULL);
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ context_dir, .store = store });
    Digest digest;
    assert_ok(inputs_digest_path(inputs, ".", &digest, &error));
    return digest;
}

TEST_IN_CONTEXT(a_project_changes_with_its_files_and_not_with_its_by_products)
{
    put("cukiln.yaml", "");
    put("src/a.py", "1");
    Digest first = digest_of_context();
    put("cukiln.lock", "");
    put("src/__pycache__/a.pyc", "");
    put(".venv/pyvenv.cfg", "");
    assert_string_equal(digest_of_context().text, first.text);
    put("src/a.py", "2");
    assert_string_not_equal(digest_of_context().text, first.text);
}
