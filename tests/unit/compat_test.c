#include "tests/unit/testing.h"

#include "builder/cuda/require.h"
#include "builder/cuda/tables.h"
#include "support/text.h"
#include "tests/unit/targets.h"

TEST(cuda_fits_natively_by_minor_version_forward_or_not_at_all)
{
    static const struct {
        const char *cuda, *nodes;
        Compat compat;
        const char *enough_driver, *reason;
    } cases[] = {
        { "10.1.243", "@450.80.02", COMPAT_NATIVE, "", "" },
        { "11.1", "@450.80.02", COMPAT_MINOR, "", "by minor-version compatibility" },
        { "11.1", "@450.51.06", COMPAT_NONE, "450.80.02", "needs driver 450.80.02 or newer" },
        { "10.2", "GTX1080@418.165.02", COMPAT_NONE, "440.33", "GTX 1080 on driver 418.165.02" },
        { "12.8", "@572.70", COMPAT_NATIVE, "", "" },
        { "12.4", "T4@535 B200@", COMPAT_NONE, "", "does not know the B200" },
        { "12.8", "T4@535 B200@570", COMPAT_MINOR, "", "T4 on driver 535" },
        { "13.0", "A100@535", COMPAT_FORWARD, "580.65.06", "needs driver 580" },
        { "13.0", "A100@545", COMPAT_NONE, "580.65.06", "needs driver 580" },
        { "13.0", "RTX4090@535", COMPAT_NONE, "580.65.06", "needs driver 580" },
        { "13.0", "V100@580", COMPAT_NONE, "", "has dropped the V100" },
        { "13.0", "T4@535 V100@580", COMPAT_NONE, "", "needs CUDA 12.9 or older" },
        { "12.6", "RTX5090@580", COMPAT_NONE, "", "needs CUDA 12.8 or newer" },
        { "11.3", "L4@", COMPAT_UNKNOWN, "", "" },
        { "13.9", "@580", COMPAT_MINOR, "", "minor" },
        { "14.0", "@580", COMPAT_NONE, "", "needs a newer driver" },
        { "14.0", "sm_130@700", COMPAT_NATIVE, "", "" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Target) target = testing_target_new(cases[i].nodes);
        Fit fit = cuda_fit_target(version_scan(cases[i].cuda), target, COMPAT_MINOR);
        assert_contains(fit.reason, cases[i].reason);
        assert_int_equal(fit.compat, cases[i].compat);
        assert_int_equal(fit.suits, cases[i].compat <= COMPAT_MINOR);
        assert_string_equal(version_format(fit.enough_driver).text, cases[i].enough_driver);
    }
}

TEST(the_newest_cuda_depends_on_every_node_and_the_mode)
{
    static const struct {
        const char *nodes;
        Compat loosest;
        const char *cuda;
    } cases[] = {
        { "@418.165.02", COMPAT_MINOR, "10.1" }, { "@470", COMPAT_MINOR, "11.8" },
        { "@470", COMPAT_NATIVE, "11.4" },       { "T4@470", COMPAT_FORWARD, "12.8" },
        { "V100@580", COMPAT_MINOR, "12.9" },    { "K80@470 B200@570", COMPAT_MINOR, "" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Target) target = testing_target_new(cases[i].nodes);
        assert_string_equal(version_format(cuda_newest_for(target, cases[i].loosest)).text,
                            cases[i].cuda);
    }
    assert_string_equal(version_format(driver_newest_ptx(version_scan("470.82"))).text, "7.4");
    g_autofree char *drivers = cuda_describe_drivers(version_scan("12.4.1"));
    assert_string_equal(drivers, "driver 550.54.14 or newer, or from 525.60.13 by minor-version "
                                 "compatibility");
}

TEST(code_runs_within_its_family_unless_it_is_plain_ptx)
{
    static const struct {
        GpuCode code;
        int runs_on, fails_on;
    } cases[] = {
        { { 86 }, 89, 80 },
        { { 86 }, 86, 90 },
        { { 100 }, 103, 120 },
        { { 86, 0, true }, 120, 80 },
        { { 100, 'a' }, 100, 103 },
        { { 90, 'a', true }, 90, 100 },
        { { 100, 'f', true }, 103, 120 },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_true(gpu_code_runs_on(cases[i].code, cases[i].runs_on));
        assert_false(gpu_code_runs_on(cases[i].code, cases[i].fails_on));
    }
}

#define GATE "NVIDIA_REQUIRE_CUDA="
#define GATE_12_8                                                                                  \
    GATE "cuda>=12.8 brand=tesla,driver>=550,driver<551 brand=nvidia,driver>=550,driver<551"

TEST(requirements_are_evaluated_as_the_runtime_does)
{
    static const struct {
        const char *env[3], *node, *reason;
    } cases[] = {
        { { GATE_12_8 }, "RTX4090@570", NULL },
        { { GATE_12_8 }, "T4@550", NULL },
        { { GATE_12_8 }, "@550", NULL },
        { { GATE_12_8 }, "RTX4090@", NULL },
        { { GATE_12_8 }, "T4@545", "asks for cuda>=12.8 or certain other hosts" },
        { { GATE_12_8 }, "T4,RTX4090@550", "which RTX 4090 on driver 550.54.14 does not meet" },
        { { GATE_12_8, "NVIDIA_DISABLE_REQUIRE=true" }, "T4@545", NULL },
        { { GATE_12_8, "NVIDIA_DISABLE_REQUIRE=yes" }, "T4@545", "cuda>=12.8" },
        { { GATE "cuda>=11.0 brand=tesla,driver>=418,driver<419" }, "T4@418.87", NULL },
        { { GATE "DRIVER>470,,Brand!=TESLA" }, "T4@470.82", NULL },
        { { GATE "driver=470" }, "@470.82", "driver=470" },
        { { GATE "cuda>=11 nonsense" }, "@470", NULL },
        { { GATE "cuda>=12 nonsense" }, "@470", "cannot read" },
        { { GATE "cuda==11.4" }, "@470", "cannot read" },
        { { "NVIDIA_REQUIRE_ARCH=arch>=8.0" }, "T4@535", "NVIDIA_REQUIRE_ARCH asks for arch>=8.0" },
        { { "NVIDIA_REQUIRE_JETPACK=csv-mounts=all" }, "T4@535", NULL },
        { { "CUDA_VERSION=12.4.1" }, "T4@535", "CUDA_VERSION asks for cuda>=12.4" },
        { { "CUDA_VERSION=12.4.1", GATE "cuda>=9.0" }, "T4@535", NULL },
        { { GATE "cuda>=14.0" }, "@700", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Target) target = testing_target_new(cases[i].node);
        Requirement result = require_evaluate(cases[i].env, target->nodes->pdata[0]);
        assert_contains(result.reason, cases[i].reason ?: "");
        assert_int_equal(result.met, !cases[i].reason);
    }
}

TEST(a_framework_build_must_suit_driver_and_gpus)
{
    static const struct {
        const char *framework, *release, *nodes, *variant;
    } cases[] = {
        { "pytorch", "2.7.1", "T4@535", "cu118" },   { "pytorch", "2.7.1", "T4@570", "cu128" },
        { "pytorch", "2.7.1", "V100@570", "cu126" }, { "pytorch", "2.9", "RTX5090@575", "cu128" },
        { "pytorch", "", "T4@535", "cu126" },        { "pytorch", "", "@418.165.02", "cu101" },
        { "r-torch", "0.12.0", "@535", "cu118" },    { "jax", "0.8.0", "RTX5090@570", "cuda12" },
        { "jax", "0.8.0", "H100@580", "cuda13" },    { "jax", "0.12.2", "V100@580", "cuda12" },
        { "pytorch", "2.16.0", "T4@595", "cu132" },  { "tensorflow", "2.22.1", "L4@550", "gpu" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Target) target = testing_target_new(cases[i].nodes);
        const FrameworkBuild *build = framework_choose_build(
            cases[i].framework, version_scan(cases[i].release), target, NULL);
        assert_string_equal(build ? build->variant : "none", cases[i].variant);
    }

    Fit miss;
    g_autoptr(Target) old = testing_target_new("T4@470");
    assert_null(framework_choose_build("pytorch", version_scan("2.9"), old, &miss));
    assert_string_equal(version_format(miss.enough_driver).text, "525.60.13");
}

TEST(a_sites_row_replaces_a_built_in_build)
{
    g_autoptr(GError) error = NULL;
    assert_ok(tables_extend("frameworks.txt", "tensorflow  1.7  gpu  9.1  7  yes  -", &error));
    g_autoptr(GPtrArray) builds = framework_list_builds("tensorflow", version_scan("1.7.1"));
    assert_int_equal(builds->len, 1);
    assert_string_equal(version_format(((FrameworkBuild *)builds->pdata[0])->cuda).text, "9.1");
}
