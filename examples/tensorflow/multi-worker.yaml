# MultiWorkerMirroredStrategy. The launcher writes TF_CONFIG at each rendezvous.
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata: {name: multi-worker}
spec:
  platform: onprem
  framework: tensorflow
  nodes: 2
  gpu: {count: 1}
  # The tensorflow/tensorflow GPU images from 2.18 on are reported to find no GPU.
  image: nvcr.io/nvidia/tensorflow:25.02-tf2-py3
  code: {dir: src}
