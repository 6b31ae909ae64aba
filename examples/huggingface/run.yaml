# torchgang local examples/huggingface/run.yaml --drill evict,kill --verify
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata:
  name: huggingface
spec:
  platform: local
  nodes: 2
  code: {dir: src, entrypoint: train.py}
  requirements: [-r requirements.txt]
  resources:
    limits: {memory: 6Gi}
  params:
    model: distilbert/distilgpt2
    text: corpus.txt
    block: 32
    steps: 20
    lr: 5e-5
