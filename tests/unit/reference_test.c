#include "tests/unit/testing.h"

#include "image/platform.h"
#include "image/reference.h"
#include "support/text.h"

#define HEX "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

TEST(references_have_one_spelling)
{
    static const char *const cases[][2] = {
        { "debian", "docker.io/library/debian:latest" },
        { "rocker/cuda:4.3.3", "docker.io/rocker/cuda:4.3.3" },
        { "index.docker.io/debian:12", "docker.io/library/debian:12" },
        { "registry-1.docker.io/a/b", "docker.io/a/b:latest" },
        { "NVCR.io/nvidia/pytorch:24.01-Py3", "nvcr.io/nvidia/pytorch:24.01-Py3" },
        { "localhost:5000", "docker.io/library/localhost:5000" },
        { "localhost/a", "localhost/a:latest" },
        { "lab:5000/a__b/c--d.e:_1", "lab:5000/a__b/c--d.e:_1" },
        { "[::1]:5000/a:1", "[::1]:5000/a:1" },
        { "a/b:1@sha256:" HEX, "docker.io/a/b@sha256:" HEX },
        { "lab:5000/a@sha256:" HEX, "lab:5000/a@sha256:" HEX },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Reference) reference = NULL;
        assert_ok(reference = reference_parse(cases[i][0], &error));
        g_autofree char *text = reference_to_text(reference);
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(bad_addresses_name_the_cause_and_the_nearest_spelling)
{
    static const char *const cases[][3] = {
        { "", "a name is", NULL },
        { "a/../b", "a name is", NULL },
        { "a___b", "a name is", NULL },
        { "a\n", "a name is", "'a'" },
        { "caf\xe9", "a name is", NULL },
        { "Rocker/CUDA:4.3-Dev", "lowercase", "'rocker/cuda:4.3-Dev'" },
        { "https://ghcr.io/lab/torch/", "is not HOST", "'ghcr.io/lab/torch'" },
        { "https://hub.docker.com/r/rocker/cuda", "is not HOST", "'rocker/cuda'" },
        { "docker pull rocker/cuda", "a name is", "'rocker/cuda'" },
        { "a:", "a tag is", "'a'" },
        { "a::1", "a tag is", "'a:1'" },
        { "a:-1", "a tag is", NULL },
        { "a:sha256:" HEX, "a tag is", "'a@sha256:" HEX "'" },
        { "a@sha256:abc", "is not a digest", "64 lowercase" },
        { HEX, "bare image ID", "NAME@sha256:" },
        { "lab:port/a", "is not HOST", NULL },
        { "oci-archve:out/a.tar", "is not HOST", "'oci-archive:out/a.tar'" },
        { "./out", "is not HOST", "a path needs oci:" },
        { "oci:", "names no path", NULL },
        { "oci:out:", "is not a tag", "first colon" },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_null(address_parse(cases[i][0], NULL, &error));
        assert_error(error, ERROR_USAGE, cases[i][1], cases[i][2]);
    }
}

TEST(long_references_are_refused)
{
    static const struct {
        const char *start;
        size_t letters;
        const char *cause;
    } cases[] = { { "a.io/", 256, "longer than 255" },
                  { "a:", 129, "1 to 128" },
                  { "", 100000, "longer than 1024" } };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *letters = g_strnfill(cases[i].letters, 'x');
        g_autofree char *text = g_strconcat(cases[i].start, letters, NULL);
        assert_null(reference_parse(text, &error));
        assert_error(error, ERROR_USAGE, cases[i].cause, NULL);
    }
}

TEST(a_password_in_a_reference_is_not_repeated)
{
    g_autoptr(GError) error = NULL;
    assert_null(address_parse("docker://me:hunter2@lab.org/a", NULL, &error));
    assert_null(strstr(error->message, "hunter2"));
    assert_error(error, ERROR_USAGE, "password", "cukiln login");
}

TEST(local_addresses_split_at_the_first_colon)
{
    static const struct {
        const char *text;
        AddressKind kind;
        const char *path, *tag;
    } cases[] = {
        { "oci:out", ADDRESS_OCI_LAYOUT, "/recipe/out", NULL },
        { "oci:../out/:1.0", ADDRESS_OCI_LAYOUT, "/out", "1.0" },
        { "oci-archive:/a b.tar:x", ADDRESS_OCI_ARCHIVE, "/a b.tar", "x" },
        { "docker-archive:a.tar:lab/b:1", ADDRESS_DOCKER_ARCHIVE, "/recipe/a.tar", "lab/b:1" },
        { "rootfs:a:b", ADDRESS_ROOTFS, "/recipe/a:b", NULL },
        { "docker://oci:1", ADDRESS_REGISTRY, NULL, NULL },
        { "docker:dind", ADDRESS_REFERENCE, NULL, NULL },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Address) address = NULL;
        assert_ok(address = address_parse(cases[i].text, "/recipe", &error));
        assert_int_equal(address->kind, cases[i].kind);
        assert_string_equal(address->path ?: "none", cases[i].path ?: "none");
        assert_string_equal(address->tag ?: "none", cases[i].tag ?: "none");
    }
}

TEST(platforms_have_one_spelling)
{
    static const char *const cases[][2] = {
        { "linux/amd64", "linux/amd64" },
        { "x86_64", "linux/amd64" },
        { "linux/amd64/v1", "linux/amd64" },
        { "linux/amd64/v3", "linux/amd64/v3" },
        { " Linux/AArch64 ", "linux/arm64" },
        { "arm64/v8", "linux/arm64" },
        { "arm", "linux/arm/v7" },
    };
    g_autoptr(GError) error = NULL;
    Platform platform;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_ok(platform_parse(cases[i][0], &platform, &error));
        g_autofree char *text = platform_to_text(&platform);
        assert_string_equal(text, cases[i][1]);
    }
    for (const char *const *bad = STRINGS("", "linux/", "windows/amd64", "linux/amd64,linux/arm64");
         *bad; bad++) {
        assert_false(platform_parse(*bad, &platform, &error));
        assert_error(error, ERROR_USAGE, "is not a Linux platform", NULL);
    }
    assert_false(platform_parse("linux/arm46", &platform, &error));
    assert_error(error, ERROR_USAGE, "arm46", "'linux/arm64'");
}
