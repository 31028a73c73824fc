target: {driver: 570.86.15, gpus: [A100]}
base: bootstrap:debian/bookworm
python: "3.12"
steps:
  - apt: [gcc, libc6-dev]
  - pip: [torch==2.10.0, torchvision, transformers]
