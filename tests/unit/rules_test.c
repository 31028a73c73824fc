/* Each rule on made-up inventories. tests/e2e/test_check_rules.py has real binaries. */
#include "tests/unit/testing.h"

#include "builder/check/check.h"
#include "builder/cuda/slim_label.h"
#include "builder/inventory/weights.h"
#include "image/config.h"
#include "tests/unit/scans.h"
#include "tests/unit/targets.h"

#define SITE "env/lib/python3.12/site-packages/"
#define T4 "T4@575.57.08"
#define SYSTEM "usr/lib/x86_64-linux-gnu/"
#define RUNTIME_12                                                                                 \
    SYSTEM "libcudart.so.12.9.79 elf", SYSTEM "libcudart.so.12 -> libcudart.so.12.9.79"
#define TORCH(facts)                                                                               \
    SITE "torch/version.py: __version__ = '2.8.0'\ncuda = '12.9'",                                 \
        SITE "torch/lib/libtorch_cuda.so elf " facts
#define CPU_TORCH SITE "torch/version.py: __version__ = '2.8.0'\ncuda = None"
#define CONDA_TORCH                                                                                \
    "env/conda-meta/t.json: {\"name\": \"pytorch\", \"files\": "                                   \
    "[\"lib/python3.12/site-packages/torch/version.py\"]}"
#define RECIPE "history=copy,app"
#define APT "bin/apt-get elf program"
#define TORCH_FOR_CUDNN_8_5                                                                        \
    TORCH("sm=75 needs=libcudnn.so.8"), SITE "torch-2.dist-info/RECORD: torch/version.py",         \
        SITE "torch-2.dist-info/METADATA: Name: torch\nRequires-Dist: nvidia-cudnn-cu12==8.5.0"
#define CUDNN(folder, version)                                                                     \
    folder "libcudnn.so." version " elf", folder "libcudnn.so.8 -> libcudnn.so." version
#define DRIVER(folder, version)                                                                    \
    folder "libcuda.so." version " elf", folder "libcuda.so.1 -> libcuda.so." version
#define COMPAT DRIVER("usr/local/cuda/compat/", "575.57.08")
#define NGC_COMPAT DRIVER("usr/local/cuda/compat/lib.real/", "575.57.08")
#define NGC_SCRIPT "etc/shinit_v2: true"
#define NCCL(major)                                                                                \
    SITE "nvidia_nccl_cu" major "-2.dist-info/RECORD: libnccl.so.2", SITE "libnccl.so.2 elf"
#define ORT SITE "onnxruntime/capi/"
#define ORT_MODULE(wheel)                                                                          \
    ORT "onnxruntime_pybind11_state.so elf",                                                       \
        SITE wheel ".dist-info/RECORD: onnxruntime/capi/onnxruntime_pybind11_state.so"
#define ORT_GPU(release, facts)                                                                    \
    ORT_MODULE("onnxruntime_gpu-" release), ORT "libonnxruntime_providers_cuda.so elf " facts
#define ORT_CUDA_13 ORT "build_and_package_info.py: cuda_version = '13.0'"
#define WHEEL_CUBLAS SITE "nvidia/cublas/lib/libcublas.so.12 elf"
#define TENSORRT(cuda)                                                                             \
    SITE "tensorrt_bindings/tensorrt.so elf needs=libnvinfer.so.10",                               \
        SITE "tensorrt_cu" cuda "_bindings-10.13.dist-info/RECORD: tensorrt_bindings/tensorrt.so"
#define NVINFER SITE "tensorrt_libs/libnvinfer.so.10 elf soname=libnvinfer.so.10"
#define WHEEL(name, facts)                                                                         \
    SITE name "/lib.so elf " facts, SITE name "-1.dist-info/RECORD: " name "/lib.so"
#define REQUIRES(name, other)                                                                      \
    SITE name "-1.dist-info/METADATA: Name: " name "\nRequires-Dist: " other
#define CT2(facts)                                                                                 \
    SITE "ctranslate2/_ext.so elf", SITE "ctranslate2.libs/libctranslate2-ab.so.4 elf " facts
#define BOOST_13 WHEEL("boost", "sm=75@13")
#define CUPY_13                                                                                    \
    SITE "cupy/_version.py: x", SITE "cupy_cuda13x-14.dist-info/RECORD: cupy/_version.py",         \
        SYSTEM "libnvrtc.so.13 elf", SYSTEM "libcublas.so.13 elf", SYSTEM "libcufft.so.12 elf",    \
        SYSTEM "libcurand.so.10 elf", SYSTEM "libcusolver.so.12 elf",                              \
        SYSTEM "libcusparse.so.12 elf"
#define VLLM(core, other)                                                                          \
    SITE "vllm/_C.abi3.so elf needs=libtorch_cuda.so sm=" core,                                    \
        SITE "vllm/fa.abi3.so elf needs=libtorch_cuda.so sm=" other,                               \
        SITE "vllm-1.dist-info/RECORD: vllm/_C.abi3.so\nvllm/fa.abi3.so"
#define FAISS(build, facts)                                                                        \
    SITE "faiss/_faiss.so elf " facts, SITE "faiss_" build "-1.dist-info/RECORD: faiss/_faiss.so"
#define MODEL_OF(bytes) "models=[{\"name\":\"m\",\"path\":\"/m\",\"weights\":" bytes "}]"
#define POINTER                                                                                    \
    "version https://git-lfs.github.com/spec/v1\noid sha256:"                                      \
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"                             \
    "\nsize 352824413\n"
#define GATE "NVIDIA_REQUIRE_CUDA=cuda>=12.8"
#define SLIMMED_FOR_T4 "slim={\"format\":1,\"capabilities\":[\"7.5\"],\"removed\":[\"sm_80\"]}"

typedef struct {
    const char *finding; /* a level and a rule, and no other; "pass RULE" for none at all */
    const char *nodes;
    /* NAME=VALUE for a variable, or in lower case for a key of the policy or one of apply(). */
    const char *settings;
    const char *lines[16];
    const char *says; /* a part of the message or the fix; may be NULL */
} Case;

/* clang-format off */
static const Case cases[] = {
    { "fail wrong-platform", "GH200@580", "", { RUNTIME_12 }, "--platform linux/arm64" },
    { "fail wrong-platform", T4, "", { TORCH("sm=75 machine=183") }, "another CPU" },
    { "pass wrong-platform", T4, "", { TORCH("sm=75") } },
    { "warn no-cuda", T4, "", { "etc/" }, "has a target" },
    { "pass no-cuda", "", "", { "etc/" } },
    { "note no-cuda", T4, "NVIDIA_DRIVER_CAPABILITIES=compute,video", { "etc/" } },
    { "fail cpu-build", T4, "", { CPU_TORCH }, "--torch-backend=cu129 'torch==2.8.*'" },
    { "fail cpu-build", T4, "", { SITE "jaxlib/version.py: _version = '0.99.1'" },
      "'jax[cuda12]==0.99.1.*'" },
    { "fail cpu-build", T4, "", { SITE "tensorflow/python/platform/build_info.py: x" },
      "'tensorflow[and-cuda]==2." },
    { "fail cpu-build", "", "", { "R/torch/DESCRIPTION: Package: torch\nVersion: 0.16.0\nBuilt: R" },
      "Rscript -e 'torch::install_torch(reinstall = TRUE)'" },
    { "fail cpu-build", T4, "", { CPU_TORCH, CONDA_TORCH },
      "with a CUDA build and 'cuda-version<=12.9'" },
    { "fail cpu-build", T4, "", { CPU_TORCH, CONDA_TORCH, "bin/mamba elf program" },
      "\nRUN CONDA_OVERRIDE_CUDA=12.9 mamba install -y -c conda-forge 'pytorch=*=cuda*' 'cuda-version>=12,<=12.9'" },
    { "fail cpu-build", T4, RECIPE, { CPU_TORCH, CONDA_TORCH },
      "\n- conda: [\"pytorch=*=cuda*\", \"cuda-version>=12,<=12.9\"]" },
    { "warn cpu-build", T4, "", { TORCH("sm=75"), SITE "jaxlib/version.py: x" }, "JAX is not" },
    { "pass cpu-build", T4, "", { TORCH("sm=75") } },
    { "fail driver-too-old", "@470", "", { TORCH("sm=75") }, "525.60.13" },
    { "fail driver-too-old", "@470", "", { SITE "cudf/core/dataframe.py: x",
                                           SITE "cudf_cu12-25.dist-info/RECORD: cudf/core/dataframe.py" },
      "pip uninstall -y cudf-cu12 && pip install cudf-cu11" },
    { "pass driver-too-old", "@535", "", { TORCH("sm=75") } },
    { "warn nvidia-require", "T4@550", GATE, { RUNTIME_12 }, "NVIDIA_DISABLE_REQUIRE" },
    { "pass nvidia-require", T4, GATE, { RUNTIME_12 } },
    { "fail no-gpu-code", T4, "", { TORCH("sm=80") }, "no code for sm_75, only for sm_80" },
    { "warn no-gpu-code", T4, "", { TORCH("sm=75"), SITE "flash.so elf sm=80" }, "flash.so" },
    { "pass no-gpu-code", "L4@575", "", { TORCH("sm=80") } },
    { "fail slimmed", "A100@575", SLIMMED_FOR_T4, { RUNTIME_12 }, "--slim=false" },
    { "pass slimmed", T4, SLIMMED_FOR_T4, { RUNTIME_12 } },
    { "fail ptx-too-new", "T4@535", "", { TORCH("ptx=75@8.8") }, "error 222" },
    { "pass ptx-too-new", "T4@535", "", { TORCH("sm=75 ptx=75@8.8") } },
    { "warn ptx-only", "A100@575", "", { TORCH("sm=75 ptx=75@8.8") }, "CUDA_CACHE_PATH" },
    { "pass ptx-only", T4, "", { TORCH("sm=75 ptx=75@8.8") } },
    { "fail stub-driver", T4, "LD_LIBRARY_PATH=/s", { RUNTIME_12, "s/libcuda.so.1 elf stub" }, "34" },
    { "pass stub-driver", T4, "", { RUNTIME_12, "s/libcuda.so.1 elf stub" } },
    { "fail baked-driver", T4, "", { RUNTIME_12, DRIVER(SYSTEM, "580.65.06") }, "803" },
    { "warn baked-driver", T4, "", { RUNTIME_12, DRIVER(SYSTEM, "535.54.03") }, "535.54.03" },
    { "pass baked-driver", T4, "", { RUNTIME_12, DRIVER("unused/", "580.65.06") } },
    { "fail compat-too-old", "T4@580", "LD_LIBRARY_PATH=/usr/local/cuda/compat",
      { RUNTIME_12, COMPAT }, "newer host" },
    { "pass compat-too-old", "T4@580", "", { RUNTIME_12, COMPAT } },
    { "fail compat-unsupported", "RTX3090@550", "", { RUNTIME_12, COMPAT }, "804" },
    { "pass compat-unsupported", "A10@550", "", { RUNTIME_12, COMPAT } },
    { "warn compat-unsupported", "A6000@550", "", { RUNTIME_12, COMPAT }, "may refuse" },
    { "pass compat-unsupported", "RTX3090@550", "", { RUNTIME_12, NGC_COMPAT, NGC_SCRIPT } },
    { "pass driver-too-old", "T4@470", "compat=forward", { RUNTIME_12, NGC_COMPAT, NGC_SCRIPT } },
    { "fail driver-too-old", "T4@470", "compat=forward", { RUNTIME_12, NGC_COMPAT }, "525" },
    { "fail driver-too-old", "RTX3090@470", "compat=forward", { RUNTIME_12, NGC_COMPAT, NGC_SCRIPT } },
    { "fail driver-too-old", "T4@470", "compat=forward cmd=/serve",
      { RUNTIME_12, NGC_COMPAT, NGC_SCRIPT, "serve elf" } },
    { "fail missing-library", T4, "", { TORCH("sm=75 needs=libcublasLt.so.12") },
      "pip install 'nvidia-cublas-cu12>=12,<13'" },
    { "fail missing-library", T4, "", { TORCH("sm=75 needs=liba.so"), "a/liba.so elf" },
      "ENV LD_LIBRARY_PATH=/a" },
    { "pass missing-library", T4, "LD_LIBRARY_PATH=/a", { TORCH("sm=75 needs=liba.so"), "a/liba.so elf" } },
    { "fail shadowed-library", T4, "LD_LIBRARY_PATH=/old",
      { TORCH_FOR_CUDNN_8_5, CUDNN("old/", "8.4.1"), CUDNN(SYSTEM, "8.9.7") }, "before the 8.9" },
    { "pass shadowed-library", T4, "",
      { TORCH_FOR_CUDNN_8_5, CUDNN("old/", "8.4.1"), CUDNN(SYSTEM, "8.9.7") } },
    { "fail cudnn-too-old", T4, "", { TORCH_FOR_CUDNN_8_5, CUDNN(SYSTEM, "8.4.1") },
      "'nvidia-cudnn-cu12>=8.5,<9'" },
    { "pass cudnn-too-old", T4, "", { TORCH_FOR_CUDNN_8_5, CUDNN(SYSTEM, "8.5.0") } },
    { "fail mixed-cuda-wheels", T4, "", { RUNTIME_12, NCCL("12"), "---", NCCL("11") },
      "pip install nvidia-nccl-cu12" },
    { "pass mixed-cuda-wheels", T4, "", { RUNTIME_12, NCCL("12") } },
    { "fail library-too-old", T4, "", { TORCH("sm=75 needs=libc.so.6 wants=libc.so.6@GLIBC_2.38"),
                                        SYSTEM "libc.so.6 elf defines=GLIBC_2.36" }, "GLIBC_2.38" },
    { "pass library-too-old", T4, "", { TORCH("sm=75 needs=libc.so.6 wants=libc.so.6@GLIBC_2.36"),
                                        SYSTEM "libc.so.6 elf defines=GLIBC_2.36" } },
    { "fail malformed-binary", T4, "", { TORCH("defect=short") }, "short" },
    { "warn malformed-binary", T4, "", { RUNTIME_12, "opt/liba.so elf defect=short" }, "rm /opt/liba.so" },
    { "pass malformed-binary", T4, "", { RUNTIME_12, "root/.cache/liba.so elf defect=short" } },
    { "note missing-compiler", T4, "", { TORCH("sm=75"), SITE "triton/" }, "no C compiler" },
    { "warn missing-compiler", T4, "", { TORCH("sm=75"), SITE "triton/", "bin/gcc: x" }, "no Python.h" },
    { "warn missing-compiler", T4, "", { SITE "jaxlib/version.py: x", SITE "jaxlib/cuda/_linalg.so elf" },
      "no ptxas and no libdevice" },
    { "pass missing-compiler", T4, "", { TORCH("sm=75"), SITE "triton/", "bin/gcc: x", "i/Python.h: x" } },
    { "warn nvcc-mismatch", T4, "CUDA_HOME=/cuda-11.8", { TORCH("sm=75"), "cuda-11.8/bin/nvcc: x" }, "11.8" },
    { "pass nvcc-mismatch", T4, "CUDA_HOME=/cuda-12.4", { TORCH("sm=75"), "cuda-12.4/bin/nvcc: x" } },
    { "warn nvidia-variables", T4, "NVIDIA_VISIBLE_DEVICES=void", { RUNTIME_12 }, "names no GPU" },
    { "fail nvidia-variables", T4, "NVIDIA_DRIVER_CAPABILITIES=utility", { RUNTIME_12 }, "=compute,utility" },
    { "pass nvidia-variables", T4, "NVIDIA_DRIVER_CAPABILITIES=all", { RUNTIME_12 } },
    { "warn gke-driver-path", "g2-standard-4@575", "", { RUNTIME_12 }, "GKE" },
    { "pass gke-driver-path", "g2-standard-4@575", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64", { RUNTIME_12 } },
    { "fail any-uid", "", "any-uid= USER=u HOME=/h", { "h/" }, "not writable" },
    { "pass any-uid", "", "any-uid= USER=u HOME=/h", { "h/ 1777" } },
    { "fail cuda-range", "", "cuda=11", { RUNTIME_12 }, "CUDA 12.9 is outside" },
    { "pass cuda-range", "", "cuda=12", { RUNTIME_12 } },
    /* Every image here has two layers of 2 MB, and a baseline of 3 MB. */
    { "fail max-size", "", "max-size=3MB", { "etc/" }, "--max-size 4MB" },
    { "pass max-size", "", "max-size=4MB", { "etc/" } },
    { "fail max-layer-size", "", "max-layer-size=1MB", { "etc/" }, "layer 1 of 2" },
    { "pass max-layer-size", "", "max-layer-size=2MB", { "etc/" } },
    { "fail max-growth", "", "max-growth=30%", { "etc/" }, "outgrown" },
    { "pass max-growth", "", "max-growth=1MB", { "etc/" } },

    /* ONNX Runtime's CPU build is at fault only where it has overwritten the other. */
    { "pass cpu-build", "", "", { ORT_MODULE("onnxruntime-1.32.0") } },
    { "pass cpu-build", T4, "", { TORCH("sm=75"), ORT_MODULE("onnxruntime-1.32.0") } },
    { "pass cpu-build", T4, "", { RUNTIME_12, ORT_MODULE("onnxruntime-1.32.0") } },
    { "fail cpu-build", T4, "", { ORT_GPU("1.20.2", "sm=75"), "---", ORT_MODULE("onnxruntime-1.20.1") },
      "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu==1.20.*'" },
    { "fail cpu-build", T4, "", { ORT_GPU("1.26.0", "sm=75"),
                                  ORT "build_and_package_info.py: package_name = 'onnxruntime'" }, "overwritten" },
    { "warn cpu-build", T4, "", { CPU_TORCH, ORT_GPU("1.26.0", "sm=75") }, "PyTorch" },
    /* Its GPU build is what the image is for, unless a framework or the command is. */
    { "fail driver-too-old", T4, "", { ORT_GPU("1.32.0", "sm=75"), ORT_CUDA_13, SYSTEM "libcufft.so.12 elf" },
      "'onnxruntime-gpu==1.26.*'" },
    { "fail no-gpu-code", "B200@580", "", { ORT_GPU("1.32.0", "sm=75"), ORT_CUDA_13, SYSTEM "libcufft.so.12 elf" },
      "'onnxruntime-gpu==1.28.*'" },
    { "fail no-gpu-code", T4, "", { ORT "onnxruntime_pybind11_state.so elf",
                                    ORT "libonnxruntime_providers_cuda.so elf sm=80",
                                    "env/conda-meta/o.json: {\"name\": \"onnxruntime\", \"version\": \"1.30.0\", \"files\": "
                                    "[\"lib/python3.12/site-packages/onnxruntime/capi/onnxruntime_pybind11_state.so\"]}" },
      "its conda environment" },
    { "warn no-gpu-code", T4, "", { TORCH("sm=75"), ORT_GPU("1.26.0", "sm=80") }, "ONNX Runtime 1.26.0" },
    { "warn no-gpu-code", T4, "cmd=/app", { "app elf program sm=75", ORT_GPU("1.26.0", "sm=80") } },
    { "fail missing-library", T4, "", { ORT_GPU("1.20.2", "sm=75 needs=libcublas.so.12"), WHEEL_CUBLAS },
      "LD_LIBRARY_PATH=/env" },
    { "warn missing-library", T4, "", { ORT_GPU("1.21.0", "sm=75 needs=libcublas.so.12"), WHEEL_CUBLAS },
      "unless the program preloads it" },
    { "pass missing-library", T4, "", { ORT_GPU("1.20.2", "sm=75 needs=libcublas.so.12"), WHEEL_CUBLAS,
                                        TORCH("sm=75 needs=libcublas.so.12") } },

    /* What a step asked for fails, each by its own CUDA version. What only came along warns. */
    { "fail driver-too-old", T4, "", { TORCH("sm=75"), "---", WHEEL("boost", "sm=75@13") }, "boost that was built for CUDA 12" },
    { "fail driver-too-old", T4, "", { RUNTIME_12, "---", WHEEL("boost", "sm=75 ptx=75@9.9") }, "uses CUDA 13" },
    { "warn driver-too-old", T4, "", { TORCH("sm=75"), WHEEL("boost", "sm=75@13") } },
    { "warn driver-too-old", T4, "", { TORCH("sm=75"), "---", WHEEL("boost", "sm=75@13"), REQUIRES("app", "Boost>=1") } },
    { "fail driver-too-old", T4, "history=pip,install,Boost==1",
      { TORCH("sm=75"), "---", WHEEL("boost", "sm=75@13"), REQUIRES("app", "boost") } },
    { "fail driver-too-old", T4, "cmd=python,-m,boost.serve", { TORCH("sm=75"), WHEEL("boost", "sm=75@13") } },
    { "fail driver-too-old", T4, "cmd=/app", { RUNTIME_12, "app elf program sm=75@13" }, "app uses CUDA 13" },
    { "pass driver-too-old", T4, "", { TORCH("sm=75"), "---", WHEEL("boost", "sm=75") } },
    { "pass driver-too-old", T4, "", { TORCH("sm=75"), "---", SITE "b/libb_cuda130.so elf sm=75@13",
                                       SITE "b-1.dist-info/RECORD: b/libb_cuda130.so" } },
    { "fail no-gpu-code", T4, "", { TORCH("sm=75"), "---", WHEEL("boost", "sm=80") }, "boost 1 has no code" },
    { "warn no-gpu-code", T4, "", { TORCH("sm=75 soname=libtorch_cuda.so"), "---",
                                    WHEEL("flash", "sm=80 needs=libtorch_cuda.so") } },
    { "fail missing-library", T4, "", { TORCH("sm=75"), "---", WHEEL("boost", "sm=75 needs=libcublas.so.11") } },
    { "warn missing-library", T4, "", { RUNTIME_12, "---", WHEEL("boost", "sm=75 opens=libcublas.so.12") }, "by name" },
    { "pass missing-library", T4, "", { WHEEL_CUBLAS, "---", WHEEL("boost", "sm=75 opens=libcublas.so.12") } },
    { "warn missing-library", T4, "", { TORCH("sm=75 needs=libcublas.so.12 rpath=$ORIGIN/../../nvidia/cublas/lib"), WHEEL_CUBLAS, "---",
                                        ORT_GPU("1.26.0", "sm=75 needs=libcublas.so.12") }, "unless the program preloads it" },
    { "fail missing-library", T4, "", { TORCH("sm=75"), WHEEL_CUBLAS, "---", ORT_GPU("1.20.2", "sm=75 needs=libcublas.so.12") } },
    { "fail cpu-build", T4, "", { TORCH("sm=75"), "---", ORT_GPU("1.20.2", "sm=75"), "---", ORT_MODULE("onnxruntime-1.20.1") } },
    { "warn missing-library", T4, "cmd=sh,/start.sh", { TORCH("sm=75 needs=liba.so"), "a/liba.so elf" }, "the command sets" },
    { "fail missing-library", T4, "cmd=bash", { TORCH("sm=75 needs=liba.so"), "a/liba.so elf" } },
    { "warn nvidia-variables", T4, "", { RUNTIME_12, "---", WHEEL("codec", "sm=75 opens=libnvcuvid.so.1") }, "utility,video" },
    { "pass nvidia-variables", T4, "NVIDIA_DRIVER_CAPABILITIES=compute,video",
      { RUNTIME_12, "---", WHEEL("codec", "sm=75 opens=libnvcuvid.so.1") } },
    { "fail missing-compiler", T4, "", { TORCH("sm=75"), SITE "triton/", "---", REQUIRES("vllm", "torch") }, "and so vLLM" },
    { "warn missing-compiler", T4, RECIPE, { TORCH("sm=75"), "---", REQUIRES("deepspeed", "torch") },
      "[cuda-nvcc, cuda-version=12.9]" },
    /* A CPU framework may be meant, where something else uses the GPU without it. */
    { "note cpu-build", T4, "cmd=/app", { CPU_TORCH, "app elf program sm=75" } },
    { "note cpu-build", T4, "cmd=/a/app", { CPU_TORCH, "a/app elf program", "a/libplugin.so elf sm=75" } },
    { "note cpu-build", T4, "", { CPU_TORCH, "---", WHEEL("boost", "sm=75") } },
    { "fail cpu-build", T4, "", { CPU_TORCH, "---", WHEEL("bits", "sm=75"), REQUIRES("bits", "torch") } },

    { "fail missing-library", T4, "", { CT2("sm=75 ptx=75@8.2"), WHEEL_CUBLAS }, "CTranslate2 opens libcublas.so.12" },
    { "fail missing-library", T4, "LD_LIBRARY_PATH=/l",
      { CT2("sm=75 ptx=75@8.2 needs=libcudnn-74a4.so.9.1.0"), "l/libcublas.so.12 elf",
        "l/libcudnn-74a4.so.9.1.0 elf dlopen" }, "libcudnn_ops.so.9" },
    { "pass missing-library", T4, "", { CT2("sm=75 ptx=75@8.2"), SYSTEM "libcublas.so.12 elf" } },
    { "pass cpu-build", "", "", { CT2("dlopen") } },

    /* An extra that nothing asked for is the user's, and an engine stands for its package. */
    { "fail driver-too-old", T4, "", { TORCH("sm=75"), "---", BOOST_13, REQUIRES("app", "boost; extra == 'x'") } },
    { "warn driver-too-old", T4, "", { TORCH("sm=75"), "---", BOOST_13, REQUIRES("app", "boost; extra == 'x'"),
                                       REQUIRES("top", "app[w, X]>1") } },
    { "fail driver-too-old", T4, "", { TORCH("sm=75"), "---", WHEEL("sgl_kernel", "sm=75@13"),
                                       REQUIRES("sglang", "sgl-kernel") }, "SGLang's kernels" },
    { "fail driver-too-old", T4, "", { TORCH("sm=75"), "---", BOOST_13, REQUIRES("meta", "boost"),
                                       SITE "meta-1.dist-info/RECORD: meta-1.dist-info/METADATA" } },
    { "warn driver-too-old", T4, "", { TORCH("sm=75"), "---", CUPY_13, REQUIRES("app", "cupy-cuda13x") }, "CuPy" },
    { "fail driver-too-old", T4, "", { TORCH("sm=75"), "---", CUPY_13 },
      "RUN pip uninstall -y cupy-cuda13x && pip install 'cupy-cuda12x[ctk]'" },
    { "fail no-gpu-code", T4, "", { TORCH("sm=75 soname=libtorch_cuda.so"), "---", VLLM("80", "75") }, "vLLM 1 has no" },
    { "note no-gpu-code", T4, "", { TORCH("sm=75 soname=libtorch_cuda.so"), "---", VLLM("75", "90") }, "some parts of vLLM" },
    { "fail cpu-build", T4, "", { RUNTIME_12, "---", WHEEL("llama_cpp_python", "dlopen") }, "llama-cpp-python 1 is not" },
    { "warn cpu-build", T4, "", { TORCH("sm=75"), "---", WHEEL("llama_cpp_python", "dlopen") } },
    { "pass cpu-build", T4, "", { RUNTIME_12, "---", WHEEL("llama_cpp_python", "sm=75") } },
    { "fail cpu-build", T4, "", { RUNTIME_12, "---", ORT_MODULE("onnxruntime-1.32.0") }, "ONNX Runtime 1.32.0 is not" },
    { "note cpu-build", T4, "", { TORCH("sm=75"), "---", ORT_MODULE("onnxruntime-1.32.0") } },
    { "fail missing-compiler", T4, "", { RUNTIME_12, "---", REQUIRES("numba_cuda", "numba") }, "libnvvm" },
    { "fail missing-compiler", T4, RECIPE, { RUNTIME_12, "---", REQUIRES("numba", "numpy") },
      "- conda: [cuda-nvcc-impl, cuda-version=12.9]" },
    { "pass missing-compiler", T4, "", { TORCH("sm=75"), "---", REQUIRES("numba", "numpy") } },
    { "warn missing-compiler", T4, "", { "tensorflow_model_server elf program sm=75" }, "no libdevice" },
    { "warn nvidia-variables", T4, "MUJOCO_GL=egl", { RUNTIME_12 }, "utility,graphics" },
    { "warn nvidia-variables", T4, "", { RUNTIME_12, "usr/share/vulkan/icd.d/nvidia_icd.json: x" }, "Vulkan" },
    { "pass nvidia-variables", T4, "MUJOCO_GL=egl NVIDIA_DRIVER_CAPABILITIES=all", { RUNTIME_12 } },
    { "warn nvidia-variables", T4, "cmd=ffmpeg,-c:v,h264_nvenc", { RUNTIME_12 }, "utility,video" },
    { "fail driver-too-old", T4, "", { TORCH("sm=75"), "---", WHEEL("bind_cu13", "dlopen") }, "bind-cu13 1 uses CUDA 13" },
    { "fail driver-too-old", T4, "", { TORCH("sm=75"), "---", SITE "cuda_bindings-13.0.dist-info/RECORD: a",
                                       REQUIRES("cuda_python", "cuda-bindings") }, "cuda-bindings 13.0" },
    { "fail cpu-build", T4, "", { TORCH("sm=75"), "---", FAISS("gpu_cu12", "sm=75"), "---", FAISS("cpu", "dlopen") },
      "faiss-cpu has overwritten faiss-gpu-cu12" },
    { "pass cpu-build", T4, "", { TORCH("sm=75"), "---", FAISS("cpu", "dlopen"), "---", FAISS("gpu", "sm=75") } },
    { "fail cpu-build", T4, "", { TORCH("sm=75"), "---", SITE "f/__init__.py: x", SITE "f/_f.so elf sm=75", SITE "f/_f.abi3.so elf",
                                  SITE "f_gpu-1.dist-info/RECORD: f/__init__.py\nf/_f.so",
                                  SITE "f_cpu-1.dist-info/RECORD: f/__init__.py\nf/_f.abi3.so" }, "pip install f-gpu==1" },
    { "fail missing-compiler", T4, "", { TORCH("sm=75"), "---", WHEEL("gsplat", "dlopen") }, "nvcc" },
    { "pass missing-compiler", T4, "", { TORCH("sm=75"), "---", WHEEL("gsplat", "sm=75") } },
    { "warn missing-compiler", T4, "", { TORCH("sm=75"), SITE "triton/", "---", REQUIRES("loss", "triton") }, "and so loss" },
    { "warn missing-compiler", T4, "", { TORCH("sm=75"), "---", REQUIRES("splat", "ninja"),
                                         SITE "splat-1.dist-info/RECORD: splat/a.cu" }, "splat runs nvcc" },
    { "fail missing-compiler", T4, "", { RUNTIME_12, "---", WHEEL("lightgbm", "dlopen") }, "nvidia.icd" },
    { "pass missing-compiler", T4, "", { RUNTIME_12, "etc/nvidia.icd: x", "---", WHEEL("lightgbm", "dlopen") } },
    { "pass missing-compiler", T4, "", { TORCH("sm=75"), "---", WHEEL("lightgbm", "dlopen") } },
    { "fail ptx-too-new", "T4@535", "", { RUNTIME_12, SYSTEM "libnvrtc.so.12.9.86 elf", "---", WHEEL("openmm", "dlopen") }, "NVRTC 12.9" },
    { "pass ptx-too-new", "T4@535", "", { RUNTIME_12, SYSTEM "libnvrtc.so.12.2.140 elf", "---", WHEEL("openmm", "dlopen") } },
    { "fail missing-library", T4, "", { SITE "paddle/base/libpaddle.so elf sm=75", SYSTEM "libcublas.so elf",
                                        SYSTEM "libcudnn.so.8 elf soname=libcudnn.so.8",
                                        SITE "paddlepaddle_gpu-2.6.dist-info/METADATA: Name: paddlepaddle-gpu" },
      "RUN ln -s libcudnn.so.8 /" SYSTEM "libcudnn.so" },
    { "note missing-library", T4, "", { TORCH("sm=75"), SITE "codec/libheic.so elf sm=75 needs=libheif.so.1" } },
    /* A script can put a library on the search path, but cannot bring one. */
    { "fail missing-library", T4, "cmd=sh,/start.sh", { "app elf program sm=75 needs=libgomp.so.1", APT },
      "\nRUN apt-get update && apt-get install -y --no-install-recommends libgomp1" },
    { "fail missing-library", T4, "cmd=sh,/start.sh", { TORCH("sm=75 needs=liba.so"), "a/liba.so elf", "start.sh: exec python" } },
    { "warn missing-library", T4, "cmd=sh,/start.sh", { TORCH("sm=75 needs=liba.so"), "a/liba.so elf", "start.sh: . /env" } },

    /* A fix is in the syntax of the image's own file, and names only what is published. */
    { "fail missing-library", T4, RECIPE, { "app elf program sm=75 needs=libgomp.so.1", APT }, "\n- apt: [libgomp1]" },
    { "fail missing-library", T4, "", { "app elf program sm=75 needs=libgomp.so.1", "bin/dnf elf program" },
      "\nRUN dnf install -y 'libgomp.so.1()(64bit)'" },
    { "fail missing-library", T4, "user=app", { "app elf program sm=75 needs=libgomp.so.1", APT }, "\nUSER root\nRUN" },
    { "fail missing-library", T4, "", { TORCH("sm=75 needs=libnvrtc.so.13") }, "use a base image that has it" },
    { "fail missing-library", "T4@580", RECIPE, { TORCH("sm=75 needs=libnvrtc.so.13") },
      "\n- pip: [\"nvidia-cuda-nvrtc>=13,<14\"]" },
    { "fail missing-library", T4, "", { TORCH("sm=75 needs=libcufft.so.10") }, "'nvidia-cufft-cu11>=10,<11'" },
    { "fail missing-library", T4, "", { TORCH("sm=75 needs=libcudart.so.10.1") }, "use a base image that has it" },
    { "fail missing-library", T4, "", { ORT_GPU("1.20.2", "sm=75 needs=libcublas.so.12") },
      "<13'\nENV LD_LIBRARY_PATH=/" SITE "nvidia/cublas/lib" },
    { "fail missing-library", T4, "", { ORT_GPU("1.20.2", "sm=75 needs=libcudnn.so.8"), REQUIRES("nvidia_cudnn_cu12", "a") },
      "for the libraries that the image has" },
    { "fail cpu-build", T4, RECIPE, { ORT_GPU("1.20.2", "sm=75"), "---", ORT_MODULE("onnxruntime-1.20.1") },
      "\n- pip: [pip]\n- run: pip uninstall -y onnxruntime" },
    { "fail cpu-build", T4, RECIPE, { CPU_TORCH, WHEEL("torchvision", "dlopen") },
      "\n- pip: {packages: [\"torch==2.8.*\", torchvision], args: --force-reinstall}" },
    { "fail driver-too-old", T4, "VIRTUAL_ENV=/env", { RUNTIME_12, "bin/uv elf program", "---", SITE "xgboost/libxgboost.so elf sm=75@13",
                                        SITE "xgboost-3.5.0.dist-info/RECORD: xgboost/libxgboost.so" },
      "\nRUN uv pip install 'xgboost==3.3.*'" },

    { "pass missing-library", T4, "", { TENSORRT("12"), NVINFER } },
    { "fail missing-library", T4, "", { TENSORRT("12") }, "pip install 'tensorrt-cu12-libs>=10,<11'" },
    { "fail driver-too-old", T4, "", { TENSORRT("13"), NVINFER }, "TensorRT 10.13 uses CUDA 13" },
    { "warn driver-too-old", T4, "", { TENSORRT("13"), NVINFER, TORCH("sm=75") }, "tensorrt-cu12" },
    { "warn driver-too-old", T4, "", { TENSORRT("13"), NVINFER, RUNTIME_12, "app elf program sm=75" } },
    { "pass missing-library", T4, "", { RUNTIME_12, SYSTEM "libnvinfer_plugin.so.8 elf needs=libcudnn.so.8" } },

    { "warn weights-too-large", T4, MODEL_OF("17179869185"), { RUNTIME_12 }, "one T4 has 16.0 GiB" },
    { "pass weights-too-large", T4, MODEL_OF("17179869184"), { RUNTIME_12 } },
    { "fail lfs-pointer", T4, "", { RUNTIME_12, "---", "m/model.safetensors: " POINTER }, "git lfs pull" },
    { "note lfs-pointer", T4, "", { RUNTIME_12, "m/logo.png: " POINTER } },
    { "pass lfs-pointer", T4, "", { RUNTIME_12, "m/model.safetensors: weights" } },
};
/* clang-format on */

static void apply(const char *setting, json_t *config, CheckPolicy *policy, GrowthLimit *growth)
{
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) pair = g_strsplit(setting, "=", 2);
    g_auto(GStrv) words = g_strsplit(pair[1], ",", -1);
    if (g_ascii_isupper(*setting))
        config_set_env(config, pair[0], pair[1]);
    else if (g_str_equal(pair[0], "slim"))
        config_set_label(config, SLIM_LABEL, pair[1]);
    else if (g_str_equal(pair[0], "models"))
        config_set_label(config, MODELS_LABEL, pair[1]);
    else if (g_str_equal(pair[0], "cmd"))
        config_take(config, "Cmd", json_from_strv((const char *const *)words));
    else if (g_str_equal(pair[0], "user"))
        config_take(config, "User", json_string(pair[1]));
    else if (g_str_equal(pair[0], "history"))
        json_object_set_new(config, "history",
                            json_pack("[{s:s}]", "created_by", g_strdelimit(pair[1], ",", ' ')));
    else if (g_str_equal(pair[0], "any-uid"))
        policy->any_uid = true;
    else if (g_str_equal(pair[0], "max-growth"))
        assert_ok(growth_limit_parse(pair[1], growth, &error));
    else
        assert_ok(check_policy_set(policy, pair[0], pair[1], &error));
}

static json_t *judge(const Case *image)
{
    g_autoptr(Inventory) inventory = inventory_of_lines(image->lines);
    g_autoptr(Target) target = testing_target_new(image->nodes);
    g_autoptr(CheckPolicy) policy = check_policy_new();
    GrowthLimit growth = { 0 };
    json_auto_t *config = config_new(&(Platform){ "linux", "amd64" });
    config_set_env(config, "NVIDIA_VISIBLE_DEVICES", "all");
    g_auto(GStrv) settings = g_strsplit(image->settings, " ", -1);
    for (char **setting = settings; *setting; setting++) {
        if (g_str_equal(*setting, "compat=forward"))
            target->compat = COMPAT_FORWARD;
        else
            apply(*setting, config, policy, &growth);
    }

    g_autoptr(Report) report = check_inventory(&(CheckRequest){
        .inventory = inventory, .config = config, .target = target, .policy = policy });
    Descriptor layer = { .size = 2000000 };
    g_autoptr(GPtrArray) layers = g_ptr_array_new();
    g_ptr_array_add(layers, &layer);
    g_ptr_array_add(layers, &layer);
    check_sizes(report, layers, policy);
    check_growth(report, "old", 3000000, &growth, policy);
    return report_to_json(report);
}

TEST(each_image_draws_its_finding_and_no_other)
{
    g_autoptr(GString) wrong = g_string_new(NULL);
    for (const Case *image = cases; image < cases + G_N_ELEMENTS(cases); image++) {
        json_auto_t *report = judge(image);
        g_autoptr(GPtrArray) found = text_array_new();
        g_autoptr(GString) told = g_string_new(NULL);
        size_t i;
        const json_t *finding;
        json_array_foreach (json_object_get(report, "findings"), i, finding) {
            g_autofree char *name = g_strjoin(" ", json_get_text(finding, "level"),
                                              json_get_text(finding, "rule"), NULL);
            text_array_add_once(found, name);
            g_string_append_printf(told, "\n%s: %s\n%s", name, json_get_text(finding, "message"),
                                   json_get_text(finding, "fix"));
        }
        g_autofree char *all = text_array_join(found, ", ");
        const char *expected = g_str_has_prefix(image->finding, "pass") ? "" : image->finding;
        if (g_str_equal(all, expected) && strstr(told->str, image->says ?: ""))
            continue;
        g_string_append_printf(wrong, "case %td should %s and say '%s':%s\n\n", image - cases,
                               image->finding, image->says ?: "", told->str);
    }
    if (wrong->len)
        testing_fail(__FILE__, __LINE__, "%s", wrong->str);
}

TEST(an_extension_does_not_run_where_its_framework_does_not)
{
    json_auto_t *report =
        judge(&(Case){ .nodes = "T4@470",
                       "",
                       { TORCH("sm=75 soname=libtorch_cuda.so"), "---", VLLM("75", "75") } });
    const json_t *node = json_array_get(json_object_get(report, "nodes"), 0);
    const json_t *cell = json_array_get(json_object_get(node, "frameworks"), 1);
    assert_string_equal(json_get_text(cell, "name"), "vLLM 1");
    assert_string_equal(json_get_text(cell, "support"), "none");
}

TEST(each_rule_has_a_case_that_breaks_it_and_one_that_does_not)
{
    for (Rule rule = 0; rule < RULE_COUNT; rule++) {
        bool passes = false, breaks = false;
        for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
            if (g_str_equal(strchr(cases[i].finding, ' ') + 1, rule_get_name(rule)))
                *(g_str_has_prefix(cases[i].finding, "pass") ? &passes : &breaks) = true;
        if (!passes || !breaks)
            testing_fail(__FILE__, __LINE__, "%s lacks a case", rule_get_name(rule));
    }
}
