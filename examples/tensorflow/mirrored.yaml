# MirroredStrategy: one node, one process, four GPUs.
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata: {name: mirrored}
spec:
  platform: onprem
  api: volcanojob
  framework: tensorflow
  nodes: 1
  gpu: {count: 4}
  # The tensorflow/tensorflow GPU images from 2.18 on are reported to find no GPU.
  image: nvcr.io/nvidia/tensorflow:25.02-tf2-py3
  code: {dir: src}
