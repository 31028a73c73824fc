#include "tests/unit/testing.h"

#include <string.h>

#include "builder/install/conda/channels.h"
#include "builder/install/conda/cuda.h"
#include "builder/install/conda/input.h"
#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "builder/install/pins.h"
#include "support/file.h"
#include "support/text.h"

#define assert_joined(list, expected)                                                              \
    do {                                                                                           \
        g_autofree char *joined = g_strjoinv("|", list);                                           \
        assert_string_equal(joined, expected);                                                     \
    } while (0)

#define assert_owned_text(call, expected)                                                          \
    do {                                                                                           \
        g_autofree char *owned = call;                                                             \
        assert_non_null(owned);                                                                    \
        assert_string_equal(owned, expected);                                                      \
    } while (0)

/* JSON with single quotes. */
static json_t *json_of(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_t *value = json_parse(quoted, strlen(quoted), NULL);
    assert_non_null(value);
    return value;
}

static CondaInput *read_text_as(const char *name, const char *text, GError **error)
{
    g_autoptr(TempDir) folder = temp_dir_new(g_get_tmp_dir(), NULL);
    g_autofree char *path = g_build_filename(folder, name, NULL);
    assert_true(file_write(AT_FDCWD, path, text, strlen(text), 0644, NULL));
    char *none[] = { NULL };
    InstallRequest request = { NULL, none, (char *)name, none, NULL, none };
    g_autoptr(Inputs) inputs = inputs_new((InputSources){ .context_dir = folder });
    return conda_input_read(&request, NULL, inputs, error);
}

TEST(command_lines_are_read_as_conda_reads_them)
{
    g_autoptr(GError) error = NULL;
    g_auto(InstallRequest) request = { 0 };
    assert_ok(conda_request_parse("mamba install -y -c pytorch -cnvidia --channel=lab torchvision "
                                  "'numpy <2' scipy>=1 -n rapids --no-deps",
                                  &request, &error));
    assert_joined(request.channels, "pytorch|nvidia|lab");
    assert_joined(request.packages, "torchvision|numpy <2|scipy>=1");
    assert_joined(request.args, "--no-deps");
    assert_string_equal(request.prefix, "rapids");
}

TEST(bad_command_lines_are_explained)
{
    static const char *const cases[][3] = {
        { "--chanel x y", "no option '--chanel'", "'--channel'" },
        { "numpy -c", "'-c' needs a value" },
        { "-n a -p /b x", "conflicts" },
        { "numpy && conda clean", "not a shell command", "'run' step" },
        { "'numpy", "closing quote" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_auto(InstallRequest) request = { 0 };
        assert_false(conda_request_parse(cases[i][0], &request, &error));
        assert_error(error, ERROR_USAGE, cases[i][1], cases[i][2]);
    }
}

TEST(environment_files_are_read_as_users_write_them)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(CondaInput) input =
        read_text_as("Env.YAML",
                     "\xef\xbb\xbf"
                     "name: lab\r\nchannels:\r\n - pytorch\r\n - nodefaults\r\n"
                     "dependencies:\r\n - python=3.10\r\n - pytorch::pytorch=2.*=*cuda*  # gpu\r\n"
                     " - sel(win): pywin32\r\n - sel(linux): libaio\r\n -\r\n"
                     " - pip:\r\n   - --pre\r\n   - six==1.16\r\n"
                     "variables: {THREADS: 04}\r\nplatforms: [linux-64]\r\nprefix: /home/u/lab\r\n",
                     &error);
    assert_ok(input);
    assert_joined(input->specs, "python=3.10|pytorch::pytorch=2.*=*cuda*|libaio|pip");
    assert_joined(input->channels, "pytorch");
    assert_joined(input->pip, "--pre|six==1.16");
    assert_joined(input->variables, "THREADS=04");
    assert_true(input->only_these_channels);
}

TEST(explicit_lists_become_pins)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(CondaInput) input = read_text_as(
        "explicit.txt",
        "# platform: linux-64\r\n@EXPLICIT\r\n\r\n"
        "https://h.example/c/label/dev/linux-64/x264-1%21164.3-h16_2.tar.bz2"
        "#0123456789abcdef0123456789abcdef\r\nhttps://h.example/c/noarch/a-b-1-0.conda\r\n",
        &error);
    assert_ok(input);
    json_auto_t *expected =
        json_of("[{'name': 'a-b', 'version': '1', 'build': '0', 'channel': 'https://h.example/c',"
                "  'subdir': 'noarch', 'format': 'conda'},"
                " {'name': 'x264', 'version': '1!164.3', 'build': 'h16_2', 'subdir': 'linux-64',"
                "  'channel': 'https://h.example/c/label/dev', 'format': 'tar.bz2',"
                "  'md5': '0123456789abcdef0123456789abcdef'}]");
    assert_true(json_equal(input->urls, expected));
}

TEST(mistakes_in_files_name_their_place)
{
    static const char *const cases[][4] = {
        { "e.yml", "dependancies: [a]", "e.yml:1:1: unknown key", "'dependencies'" },
        { "e.yml", "dependencies:\n- a\n- pipp: [b]", "e.yml:3:3:", "'pip'" },
        { "e.yml", "dependencies: a", "e.yml:1:15:" },
        { "e.yml", "dependencies: [-c x]", "'-c x' is not a conda package" },
        { "e.yml", "name: x", "needs a list of 'dependencies'" },
        { "e.txt", "a\n\n>=1", "e.txt:3: '>=1' is not" },
        { "e.txt", "https://u:pw@h.example/a.conda", "'https://h.example/a.conda' is not" },
        { "e.txt", "b\nhttps://h.example/c/noarch/a-1-0.conda", "'b' needs solving" },
        { "e.txt", "# nothing", "names no conda package" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(read_text_as(cases[i][0], cases[i][1], &error));
        assert_error(error, ERROR_USAGE, cases[i][2], cases[i][3]);
    }
}

TEST(pins_cannot_name_other_folders)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *pin = json_of("{'name': 'a', 'version': '1', 'build': '/../x', 'channel': 'c',"
                               " 'subdir': 'noarch'}");
    assert_false(conda_pin_check(pin_of(pin), &error));
    assert_error(error, ERROR_USAGE, "no valid 'build'", NULL);
}

TEST(packages_follow_what_they_need_even_in_cycles)
{
    json_auto_t *records = json_of("[{'name': 'app', 'depends': ['python >=3', '__glibc']},"
                                   " {'name': 'pip', 'depends': ['python']}, {'name': 'unused'},"
                                   " {'name': 'python', 'depends': ['zlib 1.*', 'pip']},"
                                   " {'name': 'zlib'}]");
    json_auto_t *closure = conda_records_closure(records, STRINGS("lab::App=1"));
    g_auto(GStrv) names = conda_records_dup_names(closure);
    assert_joined(names, "zlib|pip|python|app");
}

TEST(targets_bound_the_cuda_version)
{
    static const struct {
        const char *driver, *gpu, *compat, *base, *virtual, *pin;
    } cases[] = {
        { "470.82.01", "T4", "minor", NULL, "11.4", "cuda-version >=9.0,<12.0" },
        { "550.54.15", NULL, "native", NULL, "12.4", "cuda-version >=0,<12.5" },
        { "535.183.01", NULL, "forward", NULL, "12.2", "cuda-version >=0,<13.0" },
        { "580.65.06", "V100", "minor", NULL, "13.0", "cuda-version >=9.0,<12.10" },
        { "575.57.08", "RTX 5090", "minor", NULL, "12.9", "cuda-version >=12.8,<13.0" },
        { NULL, NULL, "minor", "11.8.0", "11.8", "cuda-version >=0,<12.0" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Target) target = target_new();
        Node *node = cases[i].driver ? target_add_node(target) : NULL;
        assert_ok(!node || node_set_driver(node, cases[i].driver, &error));
        assert_ok(!cases[i].gpu || node_add_gpu(node, cases[i].gpu, &error));
        assert_ok(target_set_compat(target, cases[i].compat, &error));
        CondaCudaRange range = conda_cuda_range_for(target, version_scan(cases[i].base));
        g_auto(GStrv) pins = conda_cuda_range_dup_specs(&range);
        assert_string_equal(version_format(range.driver).text, cases[i].virtual);
        assert_string_equal(pins[0], cases[i].pin);
    }
}

TEST(only_versions_and_builds_choose_cuda)
{
    for (const char *const *spec =
             STRINGS("cuda-version=13.0", "conda-forge::cudatoolkit==11.3.*", "pytorch-cuda=11.7",
                     "jaxlib>=0.4.31=cuda12*", "torchvision=0.8.2=py37_cu110");
         *spec; spec++)
        assert_true(conda_specs_choose_cuda(STRINGS(*spec)));
    assert_false(conda_specs_choose_cuda(
        STRINGS("pytorch=2.5", "dask-cuda==26.2.*", "cuda-nvcc", "pytorch=*=cuda*")));
}

TEST(secrets_are_expanded_and_taken_out_again)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) value = g_bytes_new_static("a/b@c\n", 6);
    g_autoptr(GPtrArray) secrets = g_ptr_array_new();
    g_ptr_array_add(secrets, &(Secret){ "TOKEN", value });
    const Sandbox sandbox = { .secrets = secrets, .env = STRINGS("HOST=h") };

    const char *expanded = "https://u:a%2Fb%40c@h/a/b@c";
    assert_owned_text(index_auth_expand(&sandbox, "https://u:${TOKEN}@${HOST}/${TOKEN}", &error),
                      expanded);
    assert_owned_text(index_auth_redact(&sandbox, expanded), "https://u:${TOKEN}@h/${TOKEN}");
    assert_null(index_auth_expand(&sandbox, "https://${OTHER}@h", &error));
    assert_error(error, ERROR_USAGE, "'${OTHER}' is neither", "--secret id=OTHER");
    assert_owned_text(url_without_query("at https://h/a.whl?token=x ok?"),
                      "at https://h/a.whl ok?");
    assert_owned_text(url_without_credentials("see https://u:p@h:1/t/abc/lab and git://h/r@v1"),
                      "see https://h:1/lab and git://h/r@v1");
}

TEST(channels_keep_their_names_behind_a_mirror)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *builtin = json_of("{'channel_alias': 'https://public.example',"
                                   " 'default_channels': ['https://vendor.example/pkgs/main']}");
    json_auto_t *image = json_object();
    json_auto_t *host = json_of("{'channel_alias': 'https://u:pw@mirror.example/conda/',"
                                " 'default_channels': ['https://mirror.example/main']}");
    const Sandbox sandbox = { 0 };
    g_autoptr(CondaChannels) channels = conda_channels_new(builtin, image, host, &sandbox);
    static const char *const cases[][4] = {
        /* written, name, download, home */
        { "nvidia/label/dev", "nvidia/label/dev",
          "https://u:pw@mirror.example/conda/nvidia/label/dev",
          "https://public.example/nvidia/label/dev" },
        { "defaults", "defaults/main", "https://mirror.example/main",
          "https://vendor.example/pkgs/main" },
        { "https://public.example/bio/", "bio", "https://u:pw@mirror.example/conda/bio",
          "https://public.example/bio" },
        { "https://lab.example/t/abc/own", "https://lab.example/own",
          "https://lab.example/t/abc/own", "https://lab.example/own" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_ok(conda_channels_learn(channels, cases[i][0], &error));
        assert_owned_text(conda_channels_dup_name(channels, cases[i][2]), cases[i][1]);
        assert_owned_text(conda_channels_dup_url(channels, cases[i][1], &error), cases[i][2]);
        assert_owned_text(conda_channels_dup_home(channels, cases[i][1]), cases[i][3]);
    }
}
