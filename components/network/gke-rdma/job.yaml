apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    metadata:
      annotations:
        networking.gke.io/default-interface: eth0
        # The names of your cluster's Network objects. These are the ones in Google's guide.
        networking.gke.io/interfaces: |
          [
            {"interfaceName": "eth0", "network": "default"},
            {"interfaceName": "eth2", "network": "rdma-0"},
            {"interfaceName": "eth3", "network": "rdma-1"},
            {"interfaceName": "eth4", "network": "rdma-2"},
            {"interfaceName": "eth5", "network": "rdma-3"},
            {"interfaceName": "eth6", "network": "rdma-4"},
            {"interfaceName": "eth7", "network": "rdma-5"},
            {"interfaceName": "eth8", "network": "rdma-6"},
            {"interfaceName": "eth9", "network": "rdma-7"}
          ]
    spec:
      containers:
        - name: trainer
          resources:
            requests: {memory: 2048Gi}
            limits: {memory: 2048Gi}
          env:
            - {name: TORCHGANG_NETWORK, value: gke-rdma}
            - {name: TORCHGANG_NETWORK_DEVICES, value: /dev/infiniband/uverbs*}
            - {name: TORCHGANG_NETWORK_LIBRARIES, value: libnccl-net.so}
            - {name: TORCHGANG_NETWORK_MEMLOCK_MIB, value: "1024"}
            # With this, NCCL fails where it would fall back to TCP.
            - {name: NCCL_NET, value: gIB}
            - {name: NCCL_DEBUG, value: WARN}
            - {name: TORCHGANG_NETWORK_PROFILE, value: /usr/local/gib/scripts/set_nccl_env.sh}
          volumeMounts:
            - {name: gib, mountPath: /usr/local/gib, readOnly: true}
      volumes:
        - {name: gib, hostPath: {path: /home/kubernetes/bin/gib}}
