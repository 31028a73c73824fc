target: {driver: 580.65.06, gpus: [A100]}
base: bootstrap:debian/bookworm
python: "3.12"
steps:
  - apt: [gcc, libc6-dev]
  - pip: [vllm==0.36.0]
