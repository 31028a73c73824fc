#include "tests/unit/testing.h"

#include "builder/install/r.h"
#include "support/text.h"

static char *choose(const char *release, const char *variable, const char *driver, const char *gpu,
                    GError **error)
{
    g_autoptr(Target) target = target_new();
    if (driver) {
        Node *node = target_add_node(target);
        assert_true(node_set_driver(node, driver, NULL) && node_add_gpu(node, gpu, NULL));
    }
    return r_torch_choose_cuda(version_scan(release), STRINGS(variable), target, error);
}

TEST(the_build_suits_release_base_and_target)
{
    static const char *const cases[][5] = {
        { "0.12.0", "CUDA_VERSION=11.8.0", "535", "T4", "11.8" },
        { "0.12.0", "CUDA_VERSION=11.7.1", "535", "T4", "11.7" },
        { "0.14.2", "CUDA_VERSION=11.8.0", "550", "T4", "11.8" },
        { "0.14.2", "CUDA_VERSION=12.2.2", "550", "T4", "12.4" },
        { "0.14.2", NULL, "470", "T4", "11.8" },
        { "0.14.2", NULL, "535", "T4", "11.8" }, /* native wins over minor */
        { "0.16.3", NULL, "560", "A100", "12.6" },
        { "0.16.3", "CUDA_VERSION=12.6.3", "570", "B200", "12.8" },
        { "0.16.3", NULL, NULL, NULL, "12.8" },
        { "0.17.0", "CUDA_VERSION=12.9.1", "580", "H100", "12.8" }, /* 12.9 has no Lantern */
        { "0.99.0", "CUDA_VERSION=12.8.1", "580", "H100", "12.8" },
        { "0.13.0", "CUDA=cpu", "535", "T4", "cpu" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autofree char *cuda = choose(cases[i][0], cases[i][1], cases[i][2], cases[i][3], &error);
        assert_ok(cuda);
        assert_string_equal(cuda, cases[i][4]);
    }
}

TEST(a_misfit_names_a_release_that_fits)
{
    g_autoptr(GError) error = NULL;
    assert_null(choose("0.17.0", "CUDA_VERSION=11.8.0", "535", "T4", &error));
    assert_error(error, ERROR_VERDICT, "cu126: the base has CUDA 11.8.0", "torch==0.15.1");
    assert_null(choose("0.13.0", NULL, "570", "B200", &error));
    assert_error(error, ERROR_VERDICT, "B200", "torch==0.17.0");
    assert_null(choose("0.17.0", "CUDA_VERSION=13.0.2", "580", "H100", &error));
    assert_error(error, ERROR_VERDICT, "R torch 0.17.0 has no CUDA build that fits", "CUDA: cpu");
}
