apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      containers:
        - name: trainer
          resources:
            requests: {cpu: "16", memory: 64Gi}
            limits: {memory: 64Gi, nvidia.com/gpu: 8}
      volumes:
        - {name: shm, emptyDir: {sizeLimit: 16Gi}}
