# InfiniBand on ND H100 v5, for overlays/aks. It needs an image such as images/rdma.Dockerfile makes.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../whole-node

patches:
  - path: job.yaml

replacements:
  - source: {kind: Platform, fieldPath: "spec.fastNetworks.[component=aks-infiniband].machines"}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths:
          - spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.*.matchExpressions.[key=node.kubernetes.io/instance-type]
        options: {create: true}
  - source: {kind: Platform, fieldPath: "spec.fastNetworks.[component=aks-infiniband].devices.rdma/ib"}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths: ["spec.template.spec.containers.[name=trainer].resources.limits.rdma/ib"]
        options: {create: true}
