# TensorFlow with extra packages, run by an ordinary user.
#
#   cukiln build -f tensorflow.yaml -t registry.example.org/lab/tensorflow:1 --push

target:
  driver: 550.54.15
  gpus: [L4, A100]

# The newest release that suits the nodes. Write *-gpu-jupyter for the one with notebooks.
base: tensorflow/tensorflow:*-gpu

steps:
  # These images have cuDNN 8, and TensorFlow needs 9 from 2.18 on. It finds this wheel by itself.
  - pip: [nvidia-cudnn-cu12==9.*]
  # Into the image's own Python. It has no conda.
  - pip: [tqdm]
  - run: useradd --create-home --uid 2000 trainer

env:
  # Otherwise the first process takes all of a GPU's memory.
  TF_FORCE_GPU_ALLOW_GROWTH: "true"

user: trainer
workdir: /home/trainer

test:
  - python -c "import tensorflow as tf, tqdm; assert tf.test.is_built_with_cuda()"
