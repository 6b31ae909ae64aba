# expect checkpoint-not-on-volume?: a flag with two suffixes
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: heath}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
          - name: pytorch
            image: example.com/learn:1
            command: [torchrun, --nproc_per_node=1, fit.py, --checkpoint_root_dir=/scratch/saved]
    Worker:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
          - name: pytorch
            image: example.com/learn:1
            command: [torchrun, --nproc_per_node=1, fit.py, --checkpoint_root_dir=/scratch/saved]
