apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      containers:
        - name: trainer
          resources:
            requests: {memory: 1536Gi}
            limits: {memory: 1536Gi}
          env:
            - {name: TORCHGANG_NETWORK, value: efa}
            - {name: TORCHGANG_NETWORK_DEVICES, value: /dev/infiniband/uverbs*}
            - {name: TORCHGANG_NETWORK_LIBRARIES, value: libfabric.so.1 libnccl-net-ofi.so}
            - {name: TORCHGANG_NETWORK_MEMLOCK_MIB, value: "1024"}
            # With this, NCCL fails where it would fall back to TCP.
            - {name: NCCL_NET, value: Libfabric}
            - {name: NCCL_DEBUG, value: WARN}
            - {name: NCCL_NET_PLUGIN, value: ofi}
            # Libfabric has a TCP provider of its own.
            - {name: FI_PROVIDER, value: efa}
            # Karpenter adds no node for a pod that asks for huge pages, and they can make a DataLoader's fork fail.
            - {name: FI_EFA_USE_HUGE_PAGE, value: "0"}
