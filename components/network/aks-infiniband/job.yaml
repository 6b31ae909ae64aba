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
            requests: {memory: 1408Gi}
            limits: {memory: 1408Gi}
          env:
            - {name: TORCHGANG_NETWORK, value: infiniband}
            - {name: TORCHGANG_NETWORK_DEVICES, value: /dev/infiniband/uverbs*}
            - {name: TORCHGANG_NETWORK_LIBRARIES, value: libibverbs.so.1 libmlx5.so.1}
            - {name: TORCHGANG_NETWORK_MEMLOCK_MIB, value: "1024"}
            # With this, NCCL fails where it would fall back to TCP.
            - {name: NCCL_NET, value: IB}
            - {name: NCCL_DEBUG, value: WARN}
            - {name: NCCL_IB_PCI_RELAXED_ORDERING, value: "1"}
