target: {driver: 570.86.15, gpus: [A100]}
base: bootstrap:debian/bookworm
python: "3.12"
env: {LD_LIBRARY_PATH: /opt/conda/lib/python3.12/site-packages/nvidia/cublas/lib}
steps:
  - pip: [faster-whisper, ctranslate2==4.9.5, nvidia-cublas-cu12]
