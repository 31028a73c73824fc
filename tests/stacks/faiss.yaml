target: {driver: 570.86.15, gpus: [A100]}
base: bootstrap:debian/bookworm
python: "3.12"
steps:
  - conda: ["faiss=1.10.0=*cuda*", "mkl<2026"]  # it allows any MKL, but needs that one's SONAME
