# InfiniBand or RoCE, for overlays/onprem. It needs an image such as images/rdma.Dockerfile makes.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: job.yaml

replacements:
  - source: {kind: Platform, fieldPath: "spec.fastNetworks.[component=rdma].devices.rdma/shared_ib"}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths: ["spec.template.spec.containers.[name=trainer].resources.limits.rdma/shared_ib"]
        options: {create: true}
