# Pangeo's PyTorch notebook with more packages, for a JupyterHub on T4 nodes.
#
#   cukiln build -f pangeo-notebook.yaml -t registry.example.org/hub/pytorch-notebook:1 --push

target:
  driver: 535.183.01
  gpus: [g4dn.xlarge]  # an instance type names its GPU, here a T4

# The newest dated release that suits the nodes. Those from June 2026 on need driver 580.
base: pangeo/pytorch-notebook

steps:
  # Both install into /srv/conda/envs/notebook as jovyan, so users can still add their own.
  - conda: [torchinfo]
  - pip: [tabulate]

test:
  - python -c "import tabulate, torchinfo"
  - jupyterhub-singleuser --version  # the hub starts this

# JupyterHub waits 300 seconds for a server, pull included.
check:
  max-size: 10GB

compression: zstd
