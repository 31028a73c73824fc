# A project with a pixi.toml and a pixi.lock. Copy this file beside them.
#
#   cukiln build -f pixi-project.yaml -t registry.example.org/lab/app:1 --push

target:
  driver: 535.183.01
  gpus: [T4]

# The project's packages bring Python and CUDA.
base: bootstrap:debian/bookworm

steps:
  - conda:
      file: pixi.lock
      environment: default

# cmd: [python, train.py]
