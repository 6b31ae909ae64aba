# Syncs a plain overlay. If a Kueue flavor has tolerations, the overlay needs components/kueue/flavor-placement.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: resnet
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: examples/gitops/overlay
  interval: 10m
  # Ends the older revision, which saves first. The PVCs are exempt. Never `force`: it deletes a running Job.
  prune: true
  # Ready unless the run has failed. Waiting for its end would hold back the next commit for hours.
  wait: true
  timeout: 2m
  # Any account that may apply the run. With none, Flux passes over the rule for Jobs and waits for their end.
  serviceAccountName: kustomize-controller
  healthCheckExprs:
    - apiVersion: batch/v1
      kind: Job
      failed: has(status.conditions) && status.conditions.exists(c, c.type == 'Failed' && c.status == 'True')
      current: "true"
    # A PVC may stay Pending until the queue admits its first pod.
    - {apiVersion: v1, kind: PersistentVolumeClaim, current: "true"}
