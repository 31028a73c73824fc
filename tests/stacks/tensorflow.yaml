target: {driver: 570.86.15, gpus: [A100]}
base: bootstrap:debian/bookworm
python: "3.12"
steps:
  - pip: ["tensorflow[and-cuda]", "numpy<2.5"]  # it allows later ones, but does not import with them
