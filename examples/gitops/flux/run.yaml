# Syncs the directory that ../run/run.yaml is rendered into, since Flux runs no function. overlay.yaml explains the
# settings. If the directory holds a TrainJob's runtime, use trainjob.yaml.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: wide-resnet
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: examples/gitops/rendered
  interval: 10m
  prune: true
  wait: true
  timeout: 2m
  serviceAccountName: kustomize-controller
  healthCheckExprs:
    - apiVersion: batch/v1
      kind: Job
      failed: &failed has(status.conditions) && status.conditions.exists(c, c.type == 'Failed' && c.status == 'True')
      current: "true"
    - {apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, failed: *failed, current: "true"}
    - {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, failed: *failed, current: "true"}
    - apiVersion: batch.volcano.sh/v1alpha1
      kind: Job
      failed: status.state.phase in ['Failed', 'Terminated']
      current: "true"
    - {apiVersion: v1, kind: PersistentVolumeClaim, current: "true"}
