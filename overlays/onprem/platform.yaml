# Never applied: facts about the platform, for components/spot and for the function.
apiVersion: torchgang.dev/v1alpha1
kind: Platform
metadata:
  name: platform
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  name: onprem
  # The driver's names for the cards, which vary. `kubectl get nodes -L LABEL` shows yours.
  gpuTypes:
    nvidia:
      # Set by the GPU operator.
      label: nvidia.com/gpu.product
      values:
        t4: [Tesla-T4]
        l4: [NVIDIA-L4]
        l40s: [NVIDIA-L40S]
        a10: [NVIDIA-A10, NVIDIA-A10G]
        a100-40gb: [A100-SXM4-40GB, NVIDIA-A100-SXM4-40GB, NVIDIA-A100-PCIE-40GB]
        a100-80gb: [NVIDIA-A100-SXM4-80GB, NVIDIA-A100-80GB-PCIe]
        h100: [NVIDIA-H100-80GB-HBM3, NVIDIA-H100-NVL, NVIDIA-H100-PCIe]
        h200: [NVIDIA-H200]
        rtx-pro-6000: [NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition]
        b200: [NVIDIA-B200]
        b300: [NVIDIA-B300-SXM6-AC]
        gb200: [NVIDIA-GB200]
        gb300: [NVIDIA-GB300]
      # For each GPU. Machines vary, so this is well below what servers with these usually have.
      memory: {a100-80gb: 48Gi, h100: 48Gi, h200: 96Gi, b200: 128Gi, b300: 128Gi, gb200: 128Gi, gb300: 128Gi}
      needs:
        - types: [rtx-pro-6000, b200, b300]
          # CUDA 12.6 has no code for Blackwell. CUDA 13 needs driver R580.
          image: pytorch/pytorch:2.14.1-cuda13.0-cudnn9-runtime
        - types: [gb200, gb300]
          # Grace is an Arm processor, for which there is no pytorch/pytorch.
          image: nvcr.io/nvidia/pytorch:25.10-py3
          nodeSelector: {kubernetes.io/arch: arm64}
    amd:
      # Set by AMD's node labeller, which is installed apart from its device plugin.
      label: amd.com/gpu.product-name
      values:
        mi300x: [AMD_Instinct_MI300X_OAM]
        mi325x: [AMD_Instinct_MI325_OAM]
      memory: {mi300x: 128Gi, mi325x: 128Gi}
  spot:
    # No label or taint is standard here, so any node will do unless it is labelled as not spot.
    graceSeconds: 30
    nodeSelectorTerms:
      - matchExpressions:
          - {key: torchgang.dev/spot, operator: NotIn, values: ["false"]}
    toleration: {key: torchgang.dev/spot, operator: Exists, effect: NoSchedule}
  fastNetworks:
    # Any machine that advertises the device. Its name is the administrator's choice.
    - component: rdma
      devices: {rdma/shared_ib: 1}
      dockerfile: images/rdma.Dockerfile
