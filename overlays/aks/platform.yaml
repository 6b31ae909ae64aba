# Never applied: facts about the platform, for components/spot and for the function.
apiVersion: torchgang.dev/v1alpha1
kind: Platform
metadata:
  name: platform
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  name: aks
  gpuTypes:
    nvidia:
      # AKS has no label for the model.
      label: node.kubernetes.io/instance-type
      values:
        t4: [Standard_NC4as_T4_v3, Standard_NC8as_T4_v3, Standard_NC16as_T4_v3, Standard_NC64as_T4_v3]
        a10: [Standard_NV36ads_A10_v5, Standard_NV36adms_A10_v5, Standard_NV72ads_A10_v5]
        a100-40gb: [Standard_ND96asr_v4]
        a100-80gb:
          [Standard_NC24ads_A100_v4, Standard_NC48ads_A100_v4, Standard_NC96ads_A100_v4, Standard_ND96amsr_A100_v4]
        h100: [Standard_NC40ads_H100_v5, Standard_NC80adis_H100_v5, Standard_ND96isr_H100_v5]
        h200: [Standard_ND96isr_H200_v5]
        gb200: [Standard_ND128isr_NDR_GB200_v6]
        gb300: [Standard_ND128isr_GB300_v6]
      # For each GPU: about three quarters of what the type's smallest machine has.
      memory:
        {t4: 16Gi, a10: 320Gi, a100-40gb: 80Gi, a100-80gb: 160Gi, h100: 176Gi, h200: 168Gi, gb200: 160Gi, gb300: 160Gi}
      needs:
        - types: [gb200, gb300]
          # Grace is an Arm processor, for which there is no pytorch/pytorch.
          image: nvcr.io/nvidia/pytorch:25.10-py3
          nodeSelector: {kubernetes.io/arch: arm64}
    amd:
      label: node.kubernetes.io/instance-type
      values:
        mi300x: [Standard_ND96isr_MI300X_v5]
      memory: {mi300x: 168Gi}
  spot:
    # The notice is at most 30 s, and best effort.
    graceSeconds: 20
    nodeSelectorTerms:
      - matchExpressions:
          - {key: kubernetes.azure.com/priority, operator: In, values: [spot]}
      # Deprecated, and all that older pools have.
      - matchExpressions:
          - {key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}
    toleration: {key: kubernetes.azure.com/scalesetpriority, operator: Equal, value: spot, effect: NoSchedule}
  # A Run takes the first that suits its machines. A component of components/network takes its own first.
  fastNetworks:
    - component: aks-infiniband
      gpus: 8
      machines: {key: node.kubernetes.io/instance-type, operator: In, values: [Standard_ND96isr_H100_v5]}
      devices: {rdma/ib: 8}
      dockerfile: images/rdma.Dockerfile
    - component: aks-infiniband
      gpus: 8
      machines:
        key: node.kubernetes.io/instance-type
        operator: In
        values:
          [Standard_ND96asr_v4, Standard_ND96amsr_A100_v4, Standard_ND96isr_H200_v5, Standard_ND96isr_MI300X_v5]
      devices: {rdma/ib: 8}
      dockerfile: images/rdma.Dockerfile
  bucket:
    scheme: az
    driver: blob.csi.azure.com
    nameAttribute: containerName
    prefixOption: --subdirectory={}
    # Drivers before 1.27.5 split only at commas.
    inlineSeparator: ","
    # By default, listings are empty for the first ten seconds.
    options: [-o allow_other, --cancel-list-on-mount-seconds=0]
    # By default, names are cached for two minutes. With no kernel cache, NumPy cannot map a file, so data keeps it.
    outputOptions: [--disable-kernel-cache=true, --attr-cache-timeout=0, --file-cache-timeout-in-seconds=0]
    attributes:
      # With the keys azurestorageaccountname and azurestorageaccountkey.
      secretName: azure-storage
