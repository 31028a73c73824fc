target: {driver: 580.65.06, gpus: [A100]}
base: bootstrap:debian/bookworm
python: "3.12"
steps:
  - apt: [gcc, libc6-dev]
  - pip: [torch==2.14.0, torchvision, transformers]
