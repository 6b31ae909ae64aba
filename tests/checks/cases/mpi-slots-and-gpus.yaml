# expect mpi-slots-mismatch: 8 NCCL ranks on each worker's 4 GPUs
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: bittern}
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: launcher
            image: example.com/mpi:1
            command: [mpirun, -np, "16", python, train.py, --backend=nccl]
    Worker:
      replicas: 2
      template:
        spec:
          volumes: [{name: shm, emptyDir: {medium: Memory}}]
          containers:
          - name: worker
            image: example.com/mpi:1
            volumeMounts: [{name: shm, mountPath: /dev/shm}]
            resources: {limits: {nvidia.com/gpu: 4}}
