# A patch to ../eks/platform.yaml.
apiVersion: torchgang.dev/v1alpha1
kind: Platform
metadata:
  name: platform
spec:
  name: eks-auto
  spot:
    # Auto Mode adds no node for a pod that names the managed groups' label, even as one of several alternatives.
    nodeSelectorTerms:
      - matchExpressions:
          - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
