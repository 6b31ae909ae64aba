# Fills the ConfigMap whose hash names the Job (see base/kustomization.yaml). The other ConfigMaps are copied
# whole because their own hashes are not in the Job's spec yet.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: name-revision
replacements:
  - source: {group: batch, kind: Job, name: train, fieldPath: spec}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.job]
        options: {create: true}
  - source: {kind: ConfigMap, name: launcher, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.launcher]
        options: {create: true}
  - source: {kind: ConfigMap, name: pod-gang, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.pod-gang]
        options: {create: true}
  - source: {kind: ConfigMap, name: pod-workers, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.pod-workers]
        options: {create: true}
  - source: {kind: ConfigMap, name: pod-checkpoint, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.pod-checkpoint]
        options: {create: true}
  - source: {kind: ConfigMap, name: pod-trainers, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.pod-trainers]
        options: {create: true}
  - source: {kind: ConfigMap, name: loop, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.loop]
        options: {create: true}
  - source: {kind: ConfigMap, name: pod-runtime, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.pod-runtime]
        options: {create: true}
  - source: {kind: ConfigMap, name: code, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.code]
        options: {create: true}
  - source: {kind: ConfigMap, name: params, fieldPath: data}
    targets:
      - select: {labelSelector: torchgang.dev/role=revision}
        fieldPaths: [data.params]
        options: {create: true}
