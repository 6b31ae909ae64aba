# Syncs a plain overlay.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: resnet
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/ml/torchgang.git
    targetRevision: main
    path: examples/gitops/overlay
  destination:
    server: https://kubernetes.default.svc
    namespace: research
  syncPolicy:
    # Pruning ends the older revision, which saves first. The PVCs are exempt.
    automated: {prune: true, selfHeal: true}
    # Never Replace or Force: they would restart the run at each sync.
    syncOptions: [ServerSideApply=true, RespectIgnoreDifferences=true]
  # What Kueue writes when it admits the run.
  ignoreDifferences:
    - group: batch
      kind: Job
      jsonPointers: [/spec/template/spec/nodeSelector, /spec/template/spec/tolerations]
