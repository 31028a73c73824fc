# What `make demo` builds: CuPy on Debian, with no public image registry and no GPU.
target:
  driver: 535.183.01
  gpus: [T4, A100]

base: bootstrap:debian/bookworm

steps:
  # The target picks the CUDA version: the Runtime with its headers, and the kernels' compiler.
  - conda: [python=3.12, pip, cuda-cudart-dev, cuda-nvrtc, libcublas]
  # It also picks the wheel, which for this driver is cupy-cuda12x.
  - pip: [cupy]

cmd: [python]

check:
  max-size: 1.5GB
  ignore:
    - rule: missing-library
      reason: The demo does without CuPy's FFT, random, sparse and solver modules, to stay small.

test:
  - python -c "import cupy"

smoke:
  - python -c "import cupy; assert int(cupy.arange(10).sum()) == 45"
