#include "tests/unit/testing.h"

#include "builder/cuda/nvidia_smi.h"
#include "builder/cuda/tables.h"
#include "image/config.h"
#include "support/text.h"
#include "tests/unit/targets.h"

TEST(versions_compare_by_number_and_print_as_written)
{
    assert_true(version_compare(version_scan("570.124.06"), version_scan("570.86.10")) > 0);
    assert_int_equal(version_compare(version_scan("12"), version_scan("12.0.0")), 0);
    assert_string_equal(version_format(version_scan("418.165.02")).text, "418.165.02");
    assert_string_equal(version_format(version_scan("2.7.1+cu126")).text, "2.7.1");

    g_autoptr(GError) error = NULL;
    Version version;
    for (const char *const *bad = STRINGS("", "12.", ".4", "1..2", "12a", "99999999999"); *bad;
         bad++) {
        assert_false(version_parse(*bad, &version, &error));
        assert_error(error, ERROR_USAGE, "is not a version", "12.4");
    }
}

TEST(a_short_bound_stands_for_all_its_versions)
{
    static const struct {
        const char *range, *inside, *outside;
    } cases[] = {
        { ">=11.8,<13", "12.9.1", "13.0" }, { ">= 11.8, < 13", "11.8", "11.7.1" },
        { "12", "12.8", "13.0" },           { "11.8", "11.8.0", "11.7" },
        { "<=12.4", "12.4.1", "12.5" },     { ">12.4", "12.5", "12.4.1" },
        { "12.*", "12.0", "11.8" },         { ">=12.4", "12", "11" },
    };
    g_autoptr(GError) error = NULL;
    VersionRange range;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_ok(version_range_parse(cases[i].range, &range, &error));
        assert_true(version_range_contains(&range, version_scan(cases[i].inside)));
        assert_false(version_range_contains(&range, version_scan(cases[i].outside)));
    }
    for (const char *const *bad = STRINGS("", "new", "=>12", ">=", "12-13", "~=12"); *bad; bad++) {
        assert_false(version_range_parse(*bad, &range, &error));
        assert_error(error, ERROR_USAGE, "is not a range", ">=11.8,<13");
    }
    assert_false(version_range_parse("11,12", &range, &error));
    assert_error(error, ERROR_USAGE, "no version meets", NULL);
}

TEST(gpus_are_read_as_people_and_tools_name_them)
{
    static const struct {
        const char *text, *name;
        int capability;
        bool data_centre;
    } cases[] = {
        { "t4", "T4", 75, true },
        { "Tesla V100-SXM2-32GB", "V100", 70, true },
        { "Tesla V100S-PCIE-32GB", "V100S", 70, true },
        { "Tesla K40m", "K40M", 35, true },
        { "NVIDIA A100 80GB PCIe", "A100", 80, true },
        { "A10", "A10", 86, true },
        { "8x H100", "H100", 90, true },
        { "gpu:a100:4", "A100", 80, true },
        { "GRID A100D-40C", "A100D", 80, true },
        { "rtx4090", "RTX 4090", 89, false },
        { "NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070 Ti", 89, false },
        { "gtx1080ti", "GTX 1080 Ti", 61, false },
        { "NVIDIA GeForce RTX 2050", "RTX 2050", 86, false },
        { "Quadro RTX 4000", "Quadro RTX 4000", 75, false },
        { "NVIDIA RTX 4000 SFF Ada Generation", "RTX 4000 SFF Ada", 89, false },
        { "NVIDIA RTX A4000", "RTX A4000", 86, false },
        { "NVIDIA TITAN Xp", "TITAN Xp", 61, false },
        { "NVIDIA RTX PRO 6000 Blackwell Max-Q", "RTX PRO 6000", 120, false },
        { "g7e.2xlarge", "RTX PRO 6000 Blackwell Server Edition", 120, true },
        { "Tesla P100-PCIE...", "P100", 60, true },
        { "GeForce RTX 208...", "RTX 208...", 75, false },
        { "NVIDIA RTX 6000...", "RTX 6000...", 89, false },
        { "NVIDIA RTX 6000D", "RTX 6000D", 120, true },
        { "Quadro GP100", "Quadro GP100", 60, false },
        { "NVIDIA Thor", "Thor", 110, false },
        { "g5.xlarge", "A10G", 86, true },
        { "g3s.xlarge", "M60", 52, true },
        { "p6e-gb300.36xlarge", "GB300", 103, true },
        { "a4x-maxgpu-4g-metal", "GB300", 103, true },
        { "VM.GPU.A10.2", "A10", 86, true },
        { "BM.GPU.A100-v2.8", "A100", 80, true },
        { "BM.GPU3.8", "V100", 70, true },
        { "g5g.xlarge", "T4G", 75, true },
        { "ml.g6e.xlarge", "L40S", 89, true },
        { "standard_nc6s_v3", "V100", 70, true },
        { "NC24ads_A100_v4", "A100", 80, true },
        { "a2-highgpu-1g", "A100", 80, true },
        { "sm_90a", "sm_90", 90, true },
        { "12.0", "sm_120", 120, true },
        { "sm_130", "sm_130", 130, true },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Gpu gpu;
        assert_ok(gpu_parse(cases[i].text, &gpu, &error));
        assert_string_equal(gpu.name, cases[i].name);
        assert_int_equal(gpu.capability, cases[i].capability);
        assert_int_equal(gpu.data_centre, cases[i].data_centre);
    }
}

TEST(a_gpu_that_cannot_be_told_gets_suggestions)
{
    static const struct {
        const char *text, *message, *hint;
    } cases[] = {
        { "H1000", "unknown GPU", "H100" },
        { "RXT 4090", "unknown GPU", "RTX 4090" },
        { "RTX 6000", "unknown GPU", "Quadro RTX 6000 or RTX 6000 Ada or RTX PRO 6000" },
        { "g4dm.xlarge", "unknown GPU", "g4dn.*" },
        { "", "unknown GPU", "name a model" },
        { "T4 A100", "more than one", "one by one" },
        { "NVIDIA GeForce ...", "cut too short", "nvidia-smi -L" },
        { "GeForce GTX 1...", "cut too short", "nvidia-smi -L" },
        { "535", "no GPU has", "compute_cap" },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Gpu gpu;
        assert_false(gpu_parse(cases[i].text, &gpu, &error));
        assert_error(error, ERROR_USAGE, cases[i].message, cases[i].hint);
    }
}

TEST(every_table_loads_and_every_instance_has_a_known_gpu)
{
    g_autoptr(GError) error = NULL;
    for (TableId table = 0; table < TABLE_COUNT; table++)
        assert_non_null(table_get_rows(table)[0]);
    Gpu gpu;
    TABLE_FOREACH (InstanceRow, row, TABLE_INSTANCES)
        assert_ok(gpu_parse(row->gpu, &gpu, &error));
}

TEST(a_branch_means_its_oldest_driver)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Target) target = testing_target_new("B200@R570 T4@535 A100,T4@535.54.03");
    target_finish(target);
    g_autofree char *text = target_describe(target);
    assert_string_equal(text, "T4, A100 on driver 535.54.03; B200 on driver 570.26");

    assert_false(node_set_driver(target->nodes->pdata[0], "12.2", &error));
    assert_error(error, ERROR_USAGE, "not a driver", "CUDA version, which comes with driver 535");
}

TEST(grace_gpus_imply_arm64)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Target) target = testing_target_new("GH200,sm_90@550");
    target_finish(target);
    assert_string_equal(target_get_platform(target)->architecture, "arm64");

    assert_ok(node_add_gpu(target->nodes->pdata[0], "H100", &error));
    assert_false(target_require_one_platform(target, &error));
    assert_error(error, ERROR_USAGE, "several platforms", "--platform");
}

static void assert_split(const char *nodes, const char *platforms, const char *expected)
{
    g_autoptr(Target) target = testing_target_new(nodes);
    assert_true(!platforms || target_add_platforms(target, platforms, NULL));
    g_autoptr(GPtrArray) parts = target_split(target);
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < parts->len; i++) {
        g_autofree char *own = target_describe(parts->pdata[i]);
        g_string_append_printf(text, "[%s: %s]", target_get_platform(parts->pdata[i])->architecture,
                               own);
    }
    assert_string_equal(text->str, expected);
}

TEST(each_platform_gets_the_nodes_of_its_cpu)
{
    assert_split("GH200,H100@", NULL, "[amd64: H100][arm64: GH200]");
    assert_split("GH200@ H100@", "arm64,amd64,aarch64", "[amd64: H100][arm64: GH200]");
    assert_split("GH200,H100@", "amd64", "[amd64: H100]");
    /* Here the H100 has no other home, so it must be checked too. */
    assert_split("GH200,H100@", "arm64", "[arm64: GH200, H100]");
    assert_split("H100@", "amd64,arm64", "[amd64: H100][arm64: H100]");
}

TEST(a_part_of_a_target_names_nothing_new)
{
    g_autoptr(Target) whole = testing_target_new("T4,A100@535 H100@580");
    const char *const parts[] = { "T4@535", "H100@580 A100@535", "T4@" };
    const char *const others[] = { "T4@580", "L4@535", "GH200@580", "@550" };
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        g_autoptr(Target) part = testing_target_new(parts[i]);
        assert_true(target_is_part_of(part, whole));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
        g_autoptr(Target) other = testing_target_new(others[i]);
        assert_false(target_is_part_of(other, whole));
    }
}

TEST(an_image_records_its_target)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Target) target = testing_target_new("g2-standard-4@535.183.01 RTX5090@ @570");
    assert_ok(target_set_compat(target, "native", &error));
    assert_ok(target_add_platforms(target, "aarch64", &error));
    json_auto_t *config = config_new(target->platforms);
    target_record(target, config);

    g_autoptr(Target) again = target_from_config(config);
    json_auto_t *before = target_to_json(target), *after = target_to_json(again);
    assert_true(json_equal(before, after));
    assert_string_equal(g_array_index(((Node *)again->nodes->pdata[0])->gpus, Gpu, 0).cloud, "gcp");

    g_autoptr(Target) empty = target_new();
    target_record(empty, config);
    assert_null(config_get_label(config, TARGET_LABEL));
}

TEST(compilers_are_asked_only_for_what_the_toolkit_knows)
{
    static const struct {
        const char *gpus, *toolkit, *torch, *cmake;
    } cases[] = {
        { "H100,T4,L4,L40S@", "", "7.5;8.9;9.0", "75;89;90" },
        { "A10,L4@", "11.3", "8.6", "86" },
        { "H100,RTX5090@", "12.4", "9.0+PTX", "90" },
        { "V100,T4@", "13.0", "7.5", "75" },
        { "@535", "12.4", NULL, NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Target) target = testing_target_new(cases[i].gpus);
        g_auto(GStrv) env = target_dup_compiler_env(target, version_scan(cases[i].toolkit));
        assert_string_equal(g_environ_getenv(env, "TORCH_CUDA_ARCH_LIST") ?: "unset",
                            cases[i].torch ?: "unset");
        assert_string_equal(g_environ_getenv(env, "CUDAARCHS") ?: "unset",
                            cases[i].cmake ?: "unset");
    }
}

#define HEADER_535 "| NVIDIA-SMI 535.183.01   Driver Version: 535.183.01   CUDA Version: 12.2 |\n"
#define ROW(name) "|   0  " name "           Off |   00000000:00:1E.0 Off |          0 |\n"

TEST(nvidia_smi_is_read_in_every_form)
{
    static const struct {
        const char *text, *target;
    } cases[] = {
        { HEADER_535 ROW("Tesla T4") ROW("NVIDIA A10G"), "T4, A10G on driver 535.183.01" },
        { "| NVIDIA-SMI 620.67.01  KMD Version: 621.01  CUDA UMD Version: 13.5 |\r\n" ROW(
              "NVIDIA B200"),
          "B200 on driver 621.01" },
        { "| NVIDIA-SMI 550.76.01 Driver Version: 552.22 CUDA Version: 12.4 |\n"
          "|   0  NVIDIA GeForce RTX 4070 ...  WDDM  |   00000000:01:00.0  On |  N/A |\n"
          "|   0   N/A  N/A      4242    C+G   explorer.exe      N/A      |\n",
          "RTX 4070 on driver 552.22" },
        { "| NVIDIA\u2013SMI 470.57.02 Driver\u00a0Version:\u00a0470.57.02 CUDA Version: 11.4 | "
          "|\u2014\u2014+\u2014| | 0 Tesla\u00a0V100\u2013SXM2\u2026 On | 00000000:00:1B.0 Off | 0 "
          "|",
          "V100 on driver 470.57.02" },
        { HEADER_535 ROW("\033[1;32mTesla T4\033[0m"), "T4 on driver 535.183.01" },
        { HEADER_535 ROW("NVIDIA GeForce ..."), "driver 535.183.01" },
        { HEADER_535 ROW("Tesla T4") "node2:\nDriver Version: 570.86.10\n" ROW("NVIDIA B200"),
          "T4 on driver 535.183.01; B200 on driver 570.86.10" },
        { "Driver Version     : 550.54.15\nGPU 00000000:3B:00.0\n    Product Name   : NVIDIA L4\n",
          "L4 on driver 550.54.15" },
        { "GPU 0: NVIDIA A30 (UUID: GPU-0)\n  MIG 1g.6gb Device 0: (UUID: MIG-0)\n", "A30" },
        { "Tesla T4, 535.183.01, 7.5\nTesla T4, 535.183.01, 7.5\n", "T4 on driver 535.183.01" },
        { "name, driver_version, compute_cap\nTesla T4, 535.183.01, 7.5\nTotal,,7.5\n",
          "T4 on driver 535.183.01" },
        { "Tesla T4, 535.183.01, 7.5\n,TOTAL:,15.0\n", "T4 on driver 535.183.01" },
        { "name, driver_version, compute_cap\nTesla T4, 535.183.01, 7.5\n"
          "driver_version, name\n570.86.10, NVIDIA B200\n",
          "T4 on driver 535.183.01; B200 on driver 570.86.10" },
        { "\ufeffOur nodes\r\n\r\npower.limit [W], driver_version, name\r\n700.00, 570.26, NVIDIA "
          "H200\r\n",
          "H200 on driver 570.26" },
        { "\"Name\";\"Driver_Version\";\"Compute_Cap\"\n\"NVIDIA Z1\";\"610.43.02\";\"10,7\"\n",
          "NVIDIA Z1 on driver 610.43.02" },
        { "gpu-01: name, driver_version\ntitan: name, driver_version\n"
          "titan: NVIDIA B200, 570.86.10\ngpu-01: Tesla T4, 535.183.01\n",
          "B200 on driver 570.86.10; T4 on driver 535.183.01" },
        { " 9: Tesla T4, 535.183.01\npdsh@head: n2: ssh exited with exit code 255\n",
          "T4 on driver 535.183.01" },
        { "Host: a\n" HEADER_535 "GPUs:\n" ROW(
              "Tesla T4") "Host: b\nDriver Version: 570.86.10\nGPUs:\n" ROW("NVIDIA B200"),
          "T4 on driver 535.183.01; B200 on driver 570.86.10" },
        { "titan: 535.183.01\nCUDA: 12.0\n", "driver 535.183.01" },
        { "n1: " HEADER_535
          "n2: | Driver Version: 570.86.10 |\nn1: " ROW("Tesla T4") "n2: " ROW("NVIDIA B200"),
          "T4 on driver 535.183.01; B200 on driver 570.86.10" },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Target) target = target_new();
        assert_ok(nvidia_smi_read(cases[i].text, "paste", target, &error));
        g_autofree char *text = target_describe(target);
        assert_string_equal(text, cases[i].target);
    }
}

TEST(a_paste_that_says_nothing_or_two_things_is_refused)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Target) target = target_new();
    assert_false(nvidia_smi_read("NVIDIA-SMI has failed because it couldn't communicate with the "
                                 "NVIDIA driver.\n",
                                 "paste", target, &error));
    assert_error(error, ERROR_USAGE, "paste has no driver version or GPU", "on a node");
    assert_false(nvidia_smi_read("NVIDIA H100, 700.00, 570.26\n", "paste", target, &error));
    assert_error(error, ERROR_USAGE, "line 1: cannot tell '700.00' from '570.26'", "noheader");
    assert_false(
        nvidia_smi_read("name, index, driver_version\nT4, 535.10\n", "paste", target, &error));
    assert_error(error, ERROR_USAGE, "line 2: the row has fewer cells", NULL);
}
