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
                  # No GPU label is common to managed groups, Karpenter and Auto Mode, so the GPU request does
                  # the selecting. This keeps out the Graviton GPU nodes (g5g): the image is amd64 only.
                  - {key: kubernetes.io/arch, operator: In, values: [amd64]}
                  # Karpenter prefers spot, where this pod would get no notice. `spot` takes this out.
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
