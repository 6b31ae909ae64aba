# Syncs a Run, through the sidecar that setup/ adds. For a rendered directory, name it as the path and remove `plugin`.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: wide-resnet
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/ml/torchgang.git
    targetRevision: main
    path: examples/gitops/run
    plugin:
      name: torchgang
  destination:
    server: https://kubernetes.default.svc
    namespace: vision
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
    - group: jobset.x-k8s.io
      kind: JobSet
      # The whole list, which no revision changes. With less, a sync takes over the rest and the run stays OutOfSync.
      jsonPointers: [/spec/replicatedJobs]
    - group: trainer.kubeflow.org
      kind: TrainJob
      jsonPointers: [/spec/runtimePatches]
