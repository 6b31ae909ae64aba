# Run on spot capacity. The label, the taint and the grace period come from the overlay's platform.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - scratch.yaml

patches:
  - path: allow-drain.yaml

replacements:
  - source: {kind: Platform, fieldPath: spec.spot.graceSeconds}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths: [spec.template.spec.terminationGracePeriodSeconds]
  - source: {kind: Platform, fieldPath: spec.spot.toleration}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths: ["spec.template.spec.tolerations.[key=spot]"]
        options: {create: true}
  # Terms are alternatives, so each of the platform's spot terms must also hold the overlay's GPU expression.
  - source: {kind: Platform, fieldPath: spec.spot.nodeSelectorTerms}
    targets:
      - select: {kind: Scratch}
        fieldPaths: [terms]
  - source:
      group: batch
      kind: Job
      name: train
      fieldPath: spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.0.matchExpressions.0
    targets:
      - select: {kind: Scratch}
        fieldPaths: ["terms.*.matchExpressions.[key=gpu-expression]"]
        options: {create: true}
  - source: {kind: Scratch, fieldPath: terms}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths: [spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms]
