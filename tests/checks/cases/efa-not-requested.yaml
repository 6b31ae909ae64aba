# expect network-not-requested?: FI_PROVIDER is efa, and no such device is requested
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: osprey}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          volumes: [{name: shm, emptyDir: {medium: Memory}}]
          containers:
          - name: pytorch
            image: example.com/learn:1
            command: [torchrun, --nproc_per_node=8, fit.py]
            env: [{name: FI_PROVIDER, value: efa}]
            resources: {limits: {nvidia.com/gpu: 8}}
            volumeMounts: [{name: shm, mountPath: /dev/shm}]
    Worker:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          volumes: [{name: shm, emptyDir: {medium: Memory}}]
          containers:
          - name: pytorch
            image: example.com/learn:1
            command: [torchrun, --nproc_per_node=8, fit.py]
            env: [{name: FI_PROVIDER, value: efa}]
            resources: {limits: {nvidia.com/gpu: 8}}
            volumeMounts: [{name: shm, mountPath: /dev/shm}]
