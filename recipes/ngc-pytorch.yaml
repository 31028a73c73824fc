# NVIDIA's PyTorch image with extra apt, pip and conda packages.
#
#   cukiln build -f ngc-pytorch.yaml -t registry.example.org/lab/ngc-pytorch:1 --push

target:
  driver: 570.86.15
  gpus: [H100]

# These tags do not name their CUDA version, so cukiln confirms it from the image's config.
base: nvcr.io/nvidia/pytorch:25.*-py3

# NVIDIA builds its PyTorch for the image's own CUDA version. Take one that the driver fully knows.
compat: native

steps:
  - apt: [libaio-dev]

  # Into the image's own Python, which keeps NVIDIA's build of torch.
  - pip: [torchinfo]

  # The image has no conda, so this makes /opt/conda and activates it. If a package needs Python,
  # conda's has the image's minor version and finds the image's packages too.
  - conda: [ripgrep]

test:
  - python -c "import torch, torchinfo; assert torch.version.cuda"
  - rg --version
