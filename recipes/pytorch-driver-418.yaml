# PyTorch for a cluster whose driver is old and cannot be upgraded.
#
#   cukiln build -f pytorch-driver-418.yaml -o docker-archive:pytorch.tar -t pytorch:418

# From the cluster's nvidia-smi. `--nvidia-smi FILE` reads a paste of it instead.
target:
  driver: 418.165.02
  gpus: [V100]

# This driver runs CUDA up to 10.1, which leads to 1.6.0-cuda10.1-cudnn7-runtime.
base: pytorch/pytorch

steps:
  # pip takes the newest release that the image's old Python supports.
  - pip: [tabulate]

test:
  - python -c "import tabulate, torch; assert torch.version.cuda == '10.1'"

# Runs on a GPU, in `cukiln build` or later in `cukiln smoke`. A build with none rehearses it.
smoke:
  - python -c "import torch; assert torch.ones(8, device='cuda').sum() == 8"
