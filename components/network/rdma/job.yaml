apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      containers:
        - name: trainer
          env:
            - {name: TORCHGANG_NETWORK, value: rdma}
            - {name: TORCHGANG_NETWORK_DEVICES, value: /dev/infiniband/uverbs*}
            - {name: TORCHGANG_NETWORK_LIBRARIES, value: libibverbs.so.1}
            - {name: TORCHGANG_NETWORK_MEMLOCK_MIB, value: "1024"}
            # With this, NCCL fails where it would fall back to TCP.
            - {name: NCCL_NET, value: IB}
            - {name: NCCL_DEBUG, value: WARN}
