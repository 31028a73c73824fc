#include "tests/unit/testing.h"

#include "builder/inventory/spdx.h"
#include "builder/publish/annotations.h"
#include "tests/unit/scans.h"

TEST(a_remote_has_one_public_spelling_or_none)
{
    static const char *const remotes[][2] = {
        { "https://example.org/lab/ml", "https://example.org/lab/ml" },
        { "HTTPS://me:p@ss@Example.org/lab/ml.git/", "https://example.org/lab/ml" },
        { "https://example.org/lab/ml.git?token=secret#main", "https://example.org/lab/ml" },
        { "git@example.org:lab/ml.git", "https://example.org/lab/ml" },
        { "ssh://git@example.org:2222/lab/ml.git", "https://example.org/lab/ml" },
        { "git://example.org/lab/ml", "https://example.org/lab/ml" },
        { "http://token@git.lab:8080/Lab/sub/ml.git", "http://git.lab:8080/Lab/sub/ml" },
        { "https://me:pass/word@example.org/lab/ml", NULL },
        { "https://me.too:123/word@example.org/lab/ml", NULL },
        { "/home/me/ml.git", NULL },
        { "../ml.d/a:b", NULL },
        { "file:///home/me/ml", NULL },
        { "me@login.example.org:/home/me/ml", NULL },
        { "ssh://login.example.org/~me/ml", NULL },
        { "work:lab/ml.git", NULL },
        { "http://127.0.0.1:8000/ml", NULL },
        { "ext::ssh -i key example.org ml", NULL },
        { "", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(remotes); i++) {
        g_autofree char *source = git_remote_to_source(remotes[i][0]);
        assert_string_equal(source ?: remotes[i][0], remotes[i][1] ?: remotes[i][0]);
        assert_int_equal(source != NULL, remotes[i][1] != NULL);
    }
}

#define CONDA(url)                                                                                 \
    "e/conda-meta/a.json: {\"name\": \"a\", \"version\": \"1!2\", \"build\": \"0\", \"url\": "     \
    "\"" url "/noarch/a.conda\"}"
#define DPKG(fields)                                                                               \
    "var/lib/dpkg/status: Package: g++\nStatus: install ok installed\nArchitecture: all\n" fields

TEST(each_package_has_a_canonical_purl_that_names_no_site)
{
    static const char *const packages[][2] = {
        { DPKG("Version: 4:12+b1\nSource: gcc (12)"),
          "pkg:deb/ubuntu/g%2B%2B@4:12%2Bb1?arch=all&distro=ubuntu-22.04&upstream=gcc%4012" },
        { DPKG("Version: 1~a"), "pkg:deb/ubuntu/g%2B%2B@1~a?arch=all&distro=ubuntu-22.04" },
        { CONDA("https://me:secret@mirror.lab/api/conda/forge"),
          "pkg:conda/a@1%212?build=0&channel=forge&subdir=noarch" },
        { CONDA("https://mirror.lab/t/secret/nvidia/label/old"),
          "pkg:conda/a@1%212?build=0&channel=nvidia%2Flabel%2Fold&subdir=noarch" },
        { CONDA("https://mirror.lab/t/secret"), "pkg:conda/a@1%212?build=0" },
        { CONDA("https://me:secret@mirror.lab"), "pkg:conda/a@1%212?build=0" },
        { CONDA("file:///home/me/channel"), "pkg:conda/a@1%212?build=0" },
        { "s/A_b-1.dist-info/METADATA: Name: A_b\nVersion: 1+cu12", "pkg:pypi/a-b@1%2Bcu12" },
        { "R/rJava/DESCRIPTION: Package: rJava\nVersion: 1.0-4\nBuilt: R", "pkg:cran/rJava@1.0-4" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(packages); i++) {
        g_autoptr(Inventory) inventory =
            INVENTORY("etc/os-release: VERSION_ID=\"22.04\"\nID=ubuntu", packages[i][0]);
        assert_int_equal(inventory->packages->len, 1);
        const InventoryPackage *installed = inventory->packages->pdata[0];
        g_autofree char *purl = purl_of_package(inventory, installed->package);
        assert_string_equal(purl, packages[i][1]);
    }
}
