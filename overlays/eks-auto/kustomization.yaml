# Amazon EKS in Auto Mode. It differs from eks only in how it finds spot nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../eks

patches:
  - path: platform.yaml
