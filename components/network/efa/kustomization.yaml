# EFA on p5.48xlarge, for overlays/eks. It needs an image such as images/efa.Dockerfile makes.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../whole-node

patches:
  - path: job.yaml

replacements:
  - source: {kind: Platform, fieldPath: "spec.fastNetworks.[component=efa].machines"}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths:
          - spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.*.matchExpressions.[key=node.kubernetes.io/instance-type]
        options: {create: true}
  - source: {kind: Platform, fieldPath: "spec.fastNetworks.[component=efa].devices.[vpc.amazonaws.com/efa]"}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths: ["spec.template.spec.containers.[name=trainer].resources.limits.[vpc.amazonaws.com/efa]"]
        options: {create: true}
