# Amazon EKS: managed node groups or Karpenter. docs/platforms.md says what must exist first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../base
  - platform.yaml

patches:
  - path: claims.yaml
    target: {kind: PersistentVolumeClaim}
  - path: job.yaml

transformers:
  - ../../finalize
