# vLLM, serving a model that is in the image, on port 8000.
#
#   cukiln lock -f vllm.yaml
#   cukiln build -f vllm.yaml --locked -t registry.example.org/lab/serve:1 --push

target:
  driver: 580.65.06
  gpus: [A100, H100]

# vLLM's wheels bring CUDA.
base: bootstrap:debian/bookworm
python: 3.12

steps:
  # Triton compiles with these when vLLM starts.
  - apt: [gcc, libc6-dev]
  - pip: [vllm]
  - model: hf://HuggingFaceTB/SmolLM2-135M-Instruct

expose: 8000
cmd: [vllm, serve, HuggingFaceTB/SmolLM2-135M-Instruct]
