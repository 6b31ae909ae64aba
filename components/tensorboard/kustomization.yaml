# TensorBoard for every run on the output PVC. Open it with `torchgang tensorboard`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - deployment.yaml
