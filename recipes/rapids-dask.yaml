# RAPIDS and PyTorch in one conda environment, for Dask workers.
#
#   cukiln build -f rapids-dask.yaml -t registry.example.org/lab/rapids-torch:1 --push

# One entry for each kind of worker node. The image must suit them all.
target:
  - {driver: 535.183.01, gpus: [T4]}
  - {driver: 550.54.15, gpus: [A100]}

# The newest release of 2025 whose CUDA those drivers run. `cukiln resolve` shows the choice.
base: rapidsai/base:25.*

steps:
  # This does once what EXTRA_CONDA_PACKAGES does at every start of every worker. The user rapids
  # can change what it installs, and it takes a CUDA build of PyTorch even on a builder with no GPU.
  - conda: [pytorch]

test:
  - python -c "import dask_cuda, torch; assert torch.version.cuda"

# The scheduler, the workers and the client must have the same versions, so give all this image.
expose: [8786, 8787]

# Kubernetes reads zstd, which unpacks faster. Remove this for Docker before 23.
compression: zstd
