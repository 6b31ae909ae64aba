# expect launch-flag-invalid: -mca takes two items and gets "pml ob1" as one, so it swallows -np and mpirun takes "4" for the program
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: finch}
spec:
  slotsPerWorker: 2
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: main
            image: example.com/learn:1
            command: [mpirun, --bind-to, none, -mca, pml ob1, -np, "4", python, fit.py]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: main
            image: example.com/learn:1
            resources: {limits: {nvidia.com/gpu: 2}}
            volumeMounts: [{name: shm, mountPath: /dev/shm}]
          volumes: [{name: shm, emptyDir: {medium: Memory}}]
