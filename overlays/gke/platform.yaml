# Never applied: facts about the platform, for components/spot and for the function.
apiVersion: torchgang.dev/v1alpha1
kind: Platform
metadata:
  name: platform
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  name: gke
  # job.yaml selects by this label, which nodes without NVIDIA GPUs lack.
  nvidiaLabel: cloud.google.com/gke-accelerator
  gpuTypes:
    nvidia:
      label: cloud.google.com/gke-accelerator
      # One value each: auto-provisioning takes no more.
      values:
        t4: [nvidia-tesla-t4]
        l4: [nvidia-l4]
        a100-40gb: [nvidia-tesla-a100]
        a100-80gb: [nvidia-a100-80gb]
        h100: [nvidia-h100-80gb]
        h100-mega: [nvidia-h100-mega-80gb]
        h200: [nvidia-h200-141gb]
        rtx-pro-6000: [nvidia-rtx-pro-6000]
        b200: [nvidia-b200]
        gb200: [nvidia-gb200]
        gb300: [nvidia-gb300]
      # For each GPU: about three quarters of what the type's smallest machine has.
      memory:
        {a100-40gb: 64Gi, a100-80gb: 128Gi, h100: 176Gi, h100-mega: 176Gi, h200: 256Gi, rtx-pro-6000: 128Gi,
         b200: 352Gi, gb200: 160Gi, gb300: 160Gi}
      needs:
        - types: [rtx-pro-6000, b200]
          # CUDA 12.6 has no code for Blackwell. CUDA 13 needs driver R580.
          image: pytorch/pytorch:2.14.1-cuda13.0-cudnn9-runtime
        - types: [gb200, gb300]
          # Grace is an Arm processor, for which there is no pytorch/pytorch.
          image: nvcr.io/nvidia/pytorch:25.10-py3
          nodeSelector: {kubernetes.io/arch: arm64}
          tolerations:
            - {key: kubernetes.io/arch, operator: Equal, value: arm64, effect: NoSchedule}
  spot:
    # The notice is 30 s, of which pods get 15. A longer grace period has no effect.
    graceSeconds: 15
    nodeSelectorTerms:
      - matchExpressions:
          - {key: cloud.google.com/gke-spot, operator: In, values: ["true"]}
    toleration: {key: cloud.google.com/gke-spot, operator: Equal, value: "true", effect: NoSchedule}
  flexStart:
    nodes: {key: cloud.google.com/gke-flex-start, operator: In, values: ["true"]}
    # On pools with queued provisioning.
    toleration: {key: cloud.google.com/gke-queued, operator: Exists, effect: NoSchedule}
  # A Run takes the first that suits its machines. A component of components/network takes its own first.
  fastNetworks:
    - component: gke-tcpx
      gpus: 8
      machines: {key: cloud.google.com/gke-accelerator, operator: In, values: [nvidia-h100-80gb]}
      podSecurity: privileged
    - component: gke-tcpxo
      gpus: 8
      machines: {key: cloud.google.com/gke-accelerator, operator: In, values: [nvidia-h100-mega-80gb]}
      podSecurity: privileged
    - component: gke-rdma
      gpus: 8
      machines: {key: cloud.google.com/gke-accelerator, operator: In, values: [nvidia-h200-141gb]}
      podSecurity: privileged
    - component: gke-rdma
      gpus: 8
      machines: {key: cloud.google.com/gke-accelerator, operator: In, values: [nvidia-b200]}
      podSecurity: privileged
  bucket:
    scheme: gs
    driver: gcsfuse.csi.storage.gke.io
    nameAttribute: bucketName
    prefixOption: only-dir={}
    inlineSeparator: ","
    # With any cache of names, a pod would miss another's lease and checkpoints.
    options: [implicit-dirs, "metadata-cache:ttl-secs:0", "metadata-cache:negative-ttl-secs:0"]
    # By default four files stream at once, and the other ranks' go through the sidecar's small disk.
    outputOptions: ["write:global-max-blocks:16"]
    podAnnotations:
      gke-gcsfuse/volumes: "true"
      # The sidecar needs about 96 MiB for each file that is being written, and its death ends the mount for good.
      # 0 lifts the limit on Standard. Autopilot takes the request for it.
      gke-gcsfuse/memory-limit: "0"
      gke-gcsfuse/memory-request: 2Gi
