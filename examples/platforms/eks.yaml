# A100s joined by EFA. That takes the EFA device plugin, and an image such as images/efa.Dockerfile makes.
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata: {name: cifar, namespace: research}
spec:
  platform: eks
  nodes: 2
  gpu: {count: 8, type: a100-40gb}
  network: fast
  image: registry.example.com/training-efa:2.14
  resources:
    requests: {cpu: 90, memory: 1000Gi}
  storage:
    data: {claimName: lustre-datasets}
