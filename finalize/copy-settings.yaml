# Each setting is written in one place, and copied from there to the fields that must agree with it.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: copy-settings
replacements:
  - source: {group: batch, kind: Job, name: train, fieldPath: spec.parallelism}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths:
          - spec.completions
          - spec.template.metadata.annotations.[torchgang.dev/nodes]
          - spec.template.spec.containers.[name=trainer].env.[name=PET_NNODES].value
      - select: {group: batch, kind: Job, name: train, annotationSelector: "!torchgang.dev/elastic"}
        fieldPaths: [spec.successPolicy.rules.0.succeededCount]
      # These exist only with components/volcano or components/native-gang.
      - select: {group: batch, kind: Job, name: train, annotationSelector: scheduling.volcano.sh/group-min-member}
        fieldPaths: ["metadata.annotations.[scheduling.volcano.sh/group-min-member]"]
      - select: {group: scheduling.k8s.io, kind: Workload, name: train}
        fieldPaths: [spec.podGroups.0.policy.gang.minCount]
      - select: {group: scheduling.k8s.io, kind: PodGroup, name: train}
        fieldPaths: [spec.schedulingPolicy.gang.minCount]
  - source: {group: batch, kind: Job, name: train, fieldPath: spec.template.spec.terminationGracePeriodSeconds}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths:
          - spec.template.spec.containers.[name=trainer].env.[name=TORCHGANG_GRACE_SECONDS].value
  - source: {group: batch, kind: Job, name: train, fieldPath: "spec.template.spec.containers.[name=trainer].image"}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths:
          - spec.template.spec.containers.[name=trainer].env.[name=TORCHGANG_IMAGE].value
  # Here the name has its prefix and suffix but no hash yet. That is the run's name.
  - source: {group: batch, kind: Job, name: train, fieldPath: metadata.name}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths:
          - spec.template.metadata.labels.[torchgang.dev/run]
      - select: {labelSelector: "torchgang.dev/role in (gang, launcher, loop, pod-runtime, code, params)"}
        fieldPaths:
          - metadata.labels.[torchgang.dev/run]
        options: {create: true}
