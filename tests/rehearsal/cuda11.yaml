target: {driver: 535.183.01, gpus: [A100]}
base: bootstrap:debian/bookworm
steps:
  - apt: [gcc, libc6-dev]
  - conda: [python=3.10, "pytorch=2.5.1=cuda118*", "torchvision=0.20.1=cuda118*"]
  - pip: [transformers==4.46.3, triton==3.1.0, setuptools]
