target: {driver: 575.57.08, gpus: [A100]}
base: bootstrap:debian/bookworm
steps:
  - conda: ["llama.cpp=7880=cuda12*"]
