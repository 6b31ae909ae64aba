# For an administrator to apply once. Then name the class in place of azurefile-csi-premium.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - storage-class.yaml
