# GPUDirect-TCPX on a3-highgpu-8g, for overlays/gke. Its sidecar needs the Pod Security level `privileged`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../whole-node

patches:
  - path: job.yaml

replacements:
  - source: {kind: Platform, fieldPath: "spec.fastNetworks.[component=gke-tcpx].machines"}
    targets:
      - select: {group: batch, kind: Job, name: train}
        fieldPaths:
          - spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.*.matchExpressions.[key=cloud.google.com/gke-accelerator]
        options: {create: true}
