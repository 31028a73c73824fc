# A project with a pyproject.toml and a uv.lock. Copy this file beside them.
#
#   cukiln build -f uv-project.yaml -t registry.example.org/lab/app:1 --push

target:
  driver: 535.183.01
  gpus: [T4]

# The project's wheels bring CUDA.
base: bootstrap:debian/bookworm
python: 3.12

steps:
  # Triton compiles with these when torch.compile runs.
  - apt: [gcc, libc6-dev]
  - pip:
      file: uv.lock
      # extras: [cu126]
      # groups: [serve]

# cmd: [python, -m, app]
