# What GKE demands of a pod. No build reads this: tests/function/test_cloud_rules.py holds every variant to it.
# From the pages "Autopilot resource requests", "Autopilot security", "Deploy GPU workloads in Autopilot" and
# "Node auto-provisioning", and from the messages of Autopilot's admission webhook.
knownLabels:
  - cloud.google.com/gke-accelerator
  - cloud.google.com/gke-flex-start
  - cloud.google.com/gke-spot
  - kubernetes.io/arch
  - kubernetes.io/os
mostValues: 1
gpuPodsSelect: cloud.google.com/gke-accelerator
onlyGpuPodsTolerate: [nvidia.com/gpu]
# Autopilot gives a pod that does not ask 1Gi, and evicts it beyond that.
mustRequest: [ephemeral-storage]
refusedCapabilities: [IPC_LOCK]
