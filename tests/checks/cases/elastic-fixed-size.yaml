# expect elastic-range-overridden?: --nnodes equals the replicas, so it trains
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: crane}
spec:
  elasticPolicy: {rdzvBackend: c10d, minReplicas: 1, maxReplicas: 32, maxRestarts: 50}
  pytorchReplicaSpecs:
    Worker:
      replicas: 4
      restartPolicy: OnFailure
      template:
        spec:
          containers:
          - name: pytorch
            image: example.com/learn:1
            command: [torchrun, --nnodes=4, --nproc_per_node=1, fit.py]
