target: {driver: 570.86.15, gpus: [A100]}
base: bootstrap:debian/bookworm
python: "3.12"
steps:
  - conda: ["onnxruntime=*=*cuda*"]
