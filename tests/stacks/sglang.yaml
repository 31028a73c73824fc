target: {driver: 570.86.15, gpus: [A100]}
base: bootstrap:debian/bookworm
python: "3.12"
steps:
  - apt: [gcc, libc6-dev, libnuma1]
  - pip: [sglang==0.5.10.post1]
