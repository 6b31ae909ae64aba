# torchgang local examples/fsdp/run.yaml --drill evict,kill --verify
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata:
  name: fsdp
spec:
  platform: local
  nodes: 3
  code: {dir: src, entrypoint: train.py}
  checkpoints:
    intervalSeconds: 5
