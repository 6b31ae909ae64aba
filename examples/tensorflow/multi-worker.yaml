# MultiWorkerMirroredStrategy. The launcher writes TF_CONFIG at each rendezvous.
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata: {name: multi-worker}
spec:
  platform: onprem
  framework: tensorflow
  nodes: 2
  gpu: {count: 1}
  image: tensorflow/tensorflow:2.22.0-gpu
  code: {dir: src}
