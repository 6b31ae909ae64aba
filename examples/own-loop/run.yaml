# torchgang local examples/own-loop/run.yaml --drill evict,kill --verify
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata:
  name: own-loop
spec:
  platform: local
  nodes: 3
  code: {dir: src, entrypoint: train.py}
  checkpoints:
    intervalSeconds: 5
