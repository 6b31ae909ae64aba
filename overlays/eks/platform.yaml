# Never applied: facts about the platform, for components/spot and for the function.
apiVersion: torchgang.dev/v1alpha1
kind: Platform
metadata:
  name: platform
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  name: eks
  gpuTypes:
    nvidia:
      # The one label that managed groups, Karpenter and Auto Mode share, and that tells the two A100s apart.
      label: node.kubernetes.io/instance-type
      values:
        t4: [g4dn.xlarge, g4dn.2xlarge, g4dn.4xlarge, g4dn.8xlarge, g4dn.12xlarge, g4dn.16xlarge, g4dn.metal]
        l4:
          [g6.xlarge, g6.2xlarge, g6.4xlarge, g6.8xlarge, g6.12xlarge, g6.16xlarge, g6.24xlarge, g6.48xlarge,
           gr6.4xlarge, gr6.8xlarge]
        l40s:
          [g6e.xlarge, g6e.2xlarge, g6e.4xlarge, g6e.8xlarge, g6e.12xlarge, g6e.16xlarge, g6e.24xlarge, g6e.48xlarge]
        a10: [g5.xlarge, g5.2xlarge, g5.4xlarge, g5.8xlarge, g5.12xlarge, g5.16xlarge, g5.24xlarge, g5.48xlarge]
        a100-40gb: [p4d.24xlarge]
        a100-80gb: [p4de.24xlarge]
        h100: [p5.4xlarge, p5.48xlarge]
        h200: [p5e.48xlarge, p5en.48xlarge]
        rtx-pro-4500: [g7.2xlarge, g7.4xlarge, g7.8xlarge, g7.12xlarge, g7.24xlarge, g7.48xlarge]
        rtx-pro-6000: [g7e.2xlarge, g7e.4xlarge, g7e.8xlarge, g7e.12xlarge, g7e.24xlarge, g7e.48xlarge]
        b200: [p6-b200.48xlarge]
        b300: [p6-b300.48xlarge]
        gb200: [p6e-gb200.36xlarge]
        gb300: [p6e-gb300.36xlarge]
      # For each GPU: about three quarters of what the type's smallest machine has.
      memory:
        {l40s: 20Gi, a100-40gb: 104Gi, a100-80gb: 104Gi, h100: 192Gi, h200: 192Gi, rtx-pro-6000: 48Gi, b200: 192Gi,
         b300: 384Gi, gb200: 160Gi, gb300: 160Gi}
      needs:
        - types: [rtx-pro-4500, rtx-pro-6000, b200, b300]
          # CUDA 12.6 has no code for Blackwell. CUDA 13 needs driver R580.
          image: pytorch/pytorch:2.14.1-cuda13.0-cudnn9-runtime
        - types: [gb200, gb300]
          # Grace is an Arm processor, for which there is no pytorch/pytorch.
          image: nvcr.io/nvidia/pytorch:25.10-py3
          nodeSelector: {kubernetes.io/arch: arm64}
  spot:
    # The notice is 2 minutes, and the drain begins a little into it.
    graceSeconds: 100
    nodeSelectorTerms:
      # Managed node groups.
      - matchExpressions:
          - {key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}
      # Karpenter.
      - matchExpressions:
          - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
    # EKS puts no taint on spot nodes. If you do, use this key.
    toleration: {key: torchgang.dev/spot, operator: Exists, effect: NoSchedule}
  # A Run takes the first that suits its machines. A component of components/network takes its own first.
  fastNetworks:
    - component: efa
      gpus: 8
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [p5.48xlarge]}
      devices: {vpc.amazonaws.com/efa: 32}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 8
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [p5en.48xlarge, p6-b300.48xlarge]}
      devices: {vpc.amazonaws.com/efa: 16}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 8
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [p5e.48xlarge]}
      devices: {vpc.amazonaws.com/efa: 32}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 8
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [p6-b200.48xlarge]}
      devices: {vpc.amazonaws.com/efa: 8}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 8
      machines:
        key: node.kubernetes.io/instance-type
        operator: In
        values:
          [p4d.24xlarge, p4de.24xlarge, g6e.48xlarge, g7e.48xlarge]
      devices: {vpc.amazonaws.com/efa: 4}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 8
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [g7.48xlarge]}
      devices: {vpc.amazonaws.com/efa: 2}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 8
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [g4dn.metal, g5.48xlarge, g6.48xlarge]}
      devices: {vpc.amazonaws.com/efa: 1}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 4
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [g6e.24xlarge, g7e.24xlarge]}
      devices: {vpc.amazonaws.com/efa: 2}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 4
      machines:
        key: node.kubernetes.io/instance-type
        operator: In
        values:
          [g4dn.12xlarge, g5.12xlarge, g5.24xlarge, g6.12xlarge, g6.24xlarge, g6e.12xlarge, g7.24xlarge]
      devices: {vpc.amazonaws.com/efa: 1}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 2
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [g7e.12xlarge, g7.12xlarge]}
      devices: {vpc.amazonaws.com/efa: 1}
      dockerfile: images/efa.Dockerfile
    - component: efa
      gpus: 1
      machines:
        key: node.kubernetes.io/instance-type
        operator: In
        values:
          [p5.4xlarge, g4dn.8xlarge, g4dn.16xlarge, g5.8xlarge, g5.16xlarge, g6.8xlarge, g6.16xlarge, gr6.8xlarge,
           g6e.8xlarge, g6e.16xlarge, g7e.8xlarge, g7.8xlarge]
      devices: {vpc.amazonaws.com/efa: 1}
      dockerfile: images/efa.Dockerfile
  bucket:
    scheme: s3
    driver: s3.csi.aws.com
    nameAttribute: bucketName
    prefixOption: prefix {}/
    # This driver has no inline volumes, so it gets a PersistentVolume. It caches names for a second at most.
    options: [allow-delete, allow-overwrite]
