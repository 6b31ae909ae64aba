# Syncs a rendered directory that holds a TrainJob and its runtime. Flux tries all objects before it applies any, and a
# TrainJob is refused until its runtime exists, so one Kustomization takes the runtime and a second one the rest.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: wide-resnet-runtime
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: examples/gitops/rendered
  interval: 10m
  prune: true
  patches:
    # Of all that is rendered, only a runtime has this annotation.
    - target: {annotationSelector: "!argocd.argoproj.io/sync-wave"}
      patch: "{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}"
---
# overlay.yaml explains these settings.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: wide-resnet
  namespace: flux-system
spec:
  dependsOn: [{name: wide-resnet-runtime}]
  sourceRef: {kind: GitRepository, name: flux-system}
  path: examples/gitops/rendered
  interval: 10m
  prune: true
  patches:
    - target: {kind: .*TrainingRuntime}
      patch: "{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}"
  wait: true
  timeout: 2m
  healthCheckExprs:
    - apiVersion: trainer.kubeflow.org/v1alpha1
      kind: TrainJob
      failed: has(status.conditions) && status.conditions.exists(c, c.type == 'Failed' && c.status == 'True')
      current: "true"
    - {apiVersion: v1, kind: PersistentVolumeClaim, current: "true"}
