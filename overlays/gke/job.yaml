apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  # Autopilot refuses a GPU pod that names no type. platform.yaml lists the others.
                  - {key: cloud.google.com/gke-accelerator, operator: In, values: [nvidia-l4]}
      containers:
        - name: trainer
          env:
            # GKE mounts the driver here. The launcher adds it to the image's own LD_LIBRARY_PATH.
            - name: TORCHGANG_LIBRARY_PATH
              value: /usr/local/nvidia/lib:/usr/local/nvidia/lib64
          resources:
            requests:
              # For /tmp. Autopilot's default is 1Gi, and it evicts a pod that uses more than it has asked for.
              ephemeral-storage: 10Gi
