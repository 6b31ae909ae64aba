# All eight GPUs of a node, with the resources that a Run would give them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: job.yaml
