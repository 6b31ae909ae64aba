apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  # No GPU label is common to node pools and auto-provisioning, so the GPU request does the
                  # selecting. To choose a model, select a VM size from platform.yaml.
                  - {key: kubernetes.io/arch, operator: In, values: [amd64]}
                  # Auto-provisioning prefers spot, where this pod would get no notice. `spot` takes this out.
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        # The taint that Azure's guides put on GPU pools.
        - {key: sku, operator: Equal, value: gpu, effect: NoSchedule}
      containers:
        - name: trainer
          env:
            # Hugging Face's `datasets` calls chmod, which the default class refuses.
            - name: HF_DATASETS_CACHE
              value: /tmp/.cache/huggingface/datasets
