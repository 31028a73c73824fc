# R's torch on rocker/cuda, pinned by digest so that it builds the same next year.
#
#   cukiln lock -f r-torch.yaml
#   cukiln build -f r-torch.yaml --locked -t registry.example.org/lab/r-torch:1 --push

target:
  driver: 535.183.01
  gpus: [T4]

# Rocker rebuilds its tags, so `cukiln lock` pins this one's digest in r-torch.lock. To pin it here
# instead, write the rocker/cuda:4.4.1@sha256:... that `cukiln resolve -f r-torch.yaml` prints.
# This tag has CUDA 11.8, and its CRAN is frozen at 2024-10-30, which fixes torch at 0.13.0.
base: rocker/cuda:4.4.1

steps:
  # Also runs install_torch(), for the CUDA version that suits this release, the base and the
  # target. The step fails rather than end with the CPU build.
  - r: [torch]

test:
  - Rscript -e 'stopifnot(torch::torch_is_installed())'

smoke:
  - Rscript -e 'stopifnot(as.numeric(torch::torch_ones(8, device = "cuda")$sum()$cpu()) == 8)'
