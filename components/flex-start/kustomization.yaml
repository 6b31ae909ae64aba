# GKE's flex-start: wait for GPUs that last up to seven days. The label and the taint come from platform.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

replacements:
  - source: {kind: Platform, fieldPath: spec.flexStart.nodes}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths:
          - spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.*.matchExpressions.[key=flex-start]
        options: {create: true}
  - source: {kind: Platform, fieldPath: spec.flexStart.toleration}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths: ["spec.template.spec.tolerations.[key=flex-start]"]
        options: {create: true}
