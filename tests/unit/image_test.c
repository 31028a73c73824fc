#include "tests/unit/testing.h"

#include "image/config.h"
#include "image/image.h"

#define CONFIG "{\"os\": \"linux\", \"architecture\": \"amd64\"}"
#define SOME_DIGEST "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

static bool read_the_config(G_GNUC_UNUSED BlobSource *source, G_GNUC_UNUSED const Descriptor *blob,
                            Sink *sink, GError **error)
{
    return sink_write(sink, CONFIG, strlen(CONFIG), error);
}

/* In `text`, ' stands for " and $ for the config's digest. Every blob reads as the config. */
static Image *load(const char *text, GError **error)
{
    g_autoptr(GString) json = g_string_new(text);
    g_string_replace(json, "'", "\"", 0);
    g_string_replace(json, "$", digest_of_data(CONFIG, strlen(CONFIG)).text, 0);
    g_autoptr(GBytes) manifest = g_bytes_new(json->str, json->len);
    BlobSource *blobs = g_new0(BlobSource, 1);
    blobs->read = read_the_config;
    return image_load(manifest, blobs, NULL, error);
}

#define WITH_CONFIG(fields)                                                                        \
    "{'schemaVersion': 2, 'config': {'mediaType': '" MEDIA_OCI_CONFIG "', " fields "}"
#define GOOD_START WITH_CONFIG("'digest': '$', 'size': 40")

TEST(a_manifest_may_omit_its_type_and_layers)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Image) image = NULL;
    assert_ok(image = load(GOOD_START "}", &error));
    assert_string_equal(image->manifest->media_type, MEDIA_OCI_MANIFEST);
    assert_string_equal(image->pin.text, image->manifest->digest.text);
    assert_int_equal(image->layers->len, 0);
}

TEST(malformed_manifests_are_refused_with_the_cause)
{
    static const char *const cases[][2] = {
        { "", "invalid JSON" },
        { "[]", "neither an image manifest nor an index" },
        { "{'schemaVersion': 1, 'fsLayers': []}", "schema 1" },
        { GOOD_START ", 'manifests': []}", "neither an image manifest nor an index" },
        { GOOD_START ", 'mediaType': '" MEDIA_OCI_INDEX "'}", "unexpected type" },
        { GOOD_START ", 'layers': [{}]}", "the manifest has 1 layers, but the config 0" },
        { WITH_CONFIG("'digest': 'sha256:../../x', 'size': 40") "}", "is not a digest" },
        { WITH_CONFIG("'digest': '$', 'size': -1") "}", "no valid size" },
        { WITH_CONFIG("'digest': '$', 'size': '40'") "}", "no valid size" },
        { WITH_CONFIG("'digest': '$', 'size': 5000000") "}", "over the limit" },
        { "{'schemaVersion': 2, 'config': {'mediaType': 'helm', 'digest': '$', 'size': 40}}",
          "not a container image, but a 'helm'" },
        { "{'schemaVersion': 2, 'manifests': [{'mediaType': '" MEDIA_OCI_MANIFEST "'}]}",
          "entry 1 of the index" },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_null(load(cases[i][0], &error));
        assert_error(error, ERROR_FAILED, cases[i][1], NULL);
    }
    assert_null(load("{'schemaVersion': 2, 'manifests': [{'mediaType': 'other'}]}", &error));
    assert_error(error, ERROR_NOT_FOUND, "there is no image for linux/", NULL);
}

/* It is by this code that a mirror is given up. */
TEST(a_config_that_is_not_as_described_counts_as_damaged)
{
    g_autoptr(GError) error = NULL;
    assert_null(load(WITH_CONFIG("'digest': '" SOME_DIGEST "', 'size': 40") "}", &error));
    assert_error(error, ERROR_DAMAGED, "digest mismatch", NULL);
    assert_null(load(WITH_CONFIG("'digest': '$', 'size': 39") "}", &error));
    assert_error(error, ERROR_DAMAGED, "longer than", NULL);
}

TEST(assembling_relabels_dockers_layers_and_keeps_their_digests)
{
    Platform platform = platform_of_host();
    Digest digest = digest_of_data("abc", 3);
    json_auto_t *config = config_new(&platform);
    json_object_set_new(config, "rootfs",
                        json_pack("{s:[s,s]}", "diff_ids", SOME_DIGEST, SOME_DIGEST));
    json_auto_t *annotations = json_pack("{s:s}", "key", "value");
    g_autoptr(GPtrArray) layers = descriptor_array_new();
    g_ptr_array_add(layers, descriptor_new(MEDIA_DOCKER_LAYER ".gzip", &digest, 3));
    g_ptr_array_add(layers, descriptor_new(MEDIA_OCI_LAYER_ZSTD, &digest, 4));

    g_autoptr(GError) error = NULL;
    g_autoptr(Image) image = NULL;
    assert_ok(image = image_assemble(config, layers, annotations, NULL, &error));
    const Descriptor *first = image->layers->pdata[0], *second = image->layers->pdata[1];
    assert_string_equal(first->media_type, MEDIA_OCI_LAYER_GZIP);
    assert_string_equal(first->digest.text, SOME_DIGEST);
    assert_string_equal(second->media_type, MEDIA_OCI_LAYER_ZSTD);
    assert_int_equal(image_get_size(image), 7);
    assert_true(json_equal(image->annotations, annotations));
    assert_true(json_equal(image->config, config));
}
