# expect pod-restarts-alone?: OnFailure with static rendezvous
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: puffin}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
          - name: pytorch
            image: example.com/learn:1
            command: [torchrun, --nproc_per_node=1, fit.py]
    Worker:
      replicas: 15
      restartPolicy: OnFailure
      template:
        spec:
          containers:
          - name: pytorch
            image: example.com/learn:1
            command: [torchrun, --nproc_per_node=1, fit.py]
