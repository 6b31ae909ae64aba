# For an administrator to apply once, in a namespace that the Prometheus Operator watches.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - pod-monitor.yaml
  - rules.yaml
