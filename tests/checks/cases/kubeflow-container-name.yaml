# expect webhook-refuses: a PyTorchJob needs a container called pytorch
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: raven}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
          - name: trainer
            image: example.com/learn:1
            command: [torchrun, fit.py]
    Worker:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
          - name: trainer
            image: example.com/learn:1
            command: [torchrun, fit.py]
