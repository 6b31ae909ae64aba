apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: torchgang
spec:
  # Left out, this would admit no namespace.
  namespaceSelector: {}
  preemption:
    withinClusterQueue: LowerPriority
  resourceGroups:
    # A run that asks for a resource that is not listed waits for ever, with no error. Add your RDMA device's name.
    - coveredResources:
        [cpu, memory, ephemeral-storage, hugepages-2Mi, nvidia.com/gpu, amd.com/gpu, vpc.amazonaws.com/efa,
         rdma/ib, rdma/shared_ib]
      flavors:
        - name: torchgang
          # Set these to what the nodes really have: Kueue counts quota, and does not look at the nodes.
          resources:
            - {name: cpu, nominalQuota: "256"}
            - {name: memory, nominalQuota: 8Ti}
            - {name: ephemeral-storage, nominalQuota: 4Ti}
            - {name: hugepages-2Mi, nominalQuota: 20Gi}
            - {name: nvidia.com/gpu, nominalQuota: "32"}
            - {name: amd.com/gpu, nominalQuota: "32"}
            - {name: vpc.amazonaws.com/efa, nominalQuota: "128"}
            - {name: rdma/ib, nominalQuota: "32"}
            - {name: rdma/shared_ib, nominalQuota: "32"}
