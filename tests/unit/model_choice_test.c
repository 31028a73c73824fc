/* Which files are taken from repositories laid out as well-known ones are. */
#include "tests/unit/testing.h"

#include "builder/models/choice.h"
#include "support/text.h"

/* In `listing`, a name that starts with '-' is to be left out. */
static void expect(ModelRequest request, const char *listing)
{
    g_auto(GStrv) names = g_strsplit(listing, " ", -1);
    json_auto_t *files = json_array();
    g_autoptr(GString) expected = g_string_new(NULL), taken = g_string_new(NULL);
    for (char **name = names; *name; name++) {
        json_array_append_new(files, json_pack("{s:s}", "path", *name + (**name == '-')));
        if (**name != '-')
            g_string_append_printf(expected, "%s ", *name);
    }
    assert_true(model_choose_files(&request, files, NULL));
    for (size_t i = 0; i < json_array_size(files); i++)
        g_string_append_printf(taken, "%s ", json_get_text(json_array_get(files, i), "path"));
    assert_string_equal(taken->str, expected->str);
}

TEST(one_format_is_taken)
{
    const char *const listings[] = {
        "-.gitattributes -64.tflite config.json -flax_model.msgpack model.safetensors "
        "-pytorch_model.bin -rust_model.ot -tf_model.h5 tokenizer.json -onnx/config.json "
        "-onnx/decoder_model.onnx -coreml/m.mlpackage/Data/weights/weight.bin",
        "pytorch_model-00001-of-00002.bin pytorch_model-00002-of-00002.bin "
        "pytorch_model.bin.index.json -tf_model.h5 training_args.bin spiece.model",
        "model-00001-of-00002.safetensors model.safetensors.index.json "
        "-pytorch_model.bin.index.json "
        "-pytorch_model-00001-of-00003.bin -original/consolidated.00.pth -original/params.json",
        "-consolidated.safetensors model-00001-of-00003.safetensors params.json",
        "model-00000-of-00002.safetensors -original/model.safetensors -metal/model.bin",
        "model.safetensors -pytorch_model.bin 2_Dense/pytorch_model.bin sparse_linear.pt",
        "model_index.json -sd_xl_base_1.0.safetensors unet/diffusion_pytorch_model.safetensors "
        "-unet/diffusion_pytorch_model.fp16.safetensors -unet/diffusion_pytorch_model.bin "
        "-unet/model.onnx -unet/model.onnx_data -unet/openvino_model.xml -unet/openvino_model.bin "
        "-vae_decoder/model.onnx text_encoder/model.safetensors "
        "-text_encoder/model.fp16.safetensors",
        "kokoro-v1_0.pth voices/af_bella.pt voices/am_adam.pt",
        "config.json onnx/model.onnx onnx/model_quantized.onnx",
        "m-Q4_K_M-00001-of-00002.gguf m-Q4_K_M-00002-of-00002.gguf mmproj-f16.gguf",
        "model.fp16.safetensors pytorch_model.bin",
        "adapter_model.safetensors -adapter_model.bin optimizer.pt",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(listings); i++)
        expect((ModelRequest){ 0 }, listings[i]);
}

TEST(patterns_come_before_the_format)
{
    expect((ModelRequest){ .include = (GStrv)STRINGS("*.json", "onnx/") },
           "config.json a/b.json -model.safetensors onnx/model.onnx");
    expect((ModelRequest){ .exclude = (GStrv)STRINGS("**/*.safetensors") },
           "-model.safetensors pytorch_model.bin -tf_model.h5");
}

TEST(a_quantisation_is_not_guessed)
{
    json_auto_t *files = json_pack("[{s:s}, {s:s}]", "path", "m.Q4_0.gguf", "path", "m.Q8_0.gguf");
    g_autoptr(GError) error = NULL;
    assert_false(model_choose_files(&(ModelRequest){ 0 }, files, &error));
    assert_error(error, ERROR_USAGE, "it has 2 GGUF models: m.Q4_0, m.Q8_0", "include");
}
