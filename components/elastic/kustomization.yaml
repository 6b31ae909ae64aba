# Train on while pods are away. Patch the two numbers in job.yaml; spec.parallelism counts the spares too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: job.yaml
