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
            {"interfaceName": "eth1", "network": "vpc1"},
            {"interfaceName": "eth2", "network": "vpc2"},
            {"interfaceName": "eth3", "network": "vpc3"},
            {"interfaceName": "eth4", "network": "vpc4"},
            {"interfaceName": "eth5", "network": "vpc5"},
            {"interfaceName": "eth6", "network": "vpc6"},
            {"interfaceName": "eth7", "network": "vpc7"},
            {"interfaceName": "eth8", "network": "vpc8"}
          ]
        devices.gke.io/container.tcpxo-daemon: |
          - path: /dev/nvidia0
          - path: /dev/nvidia1
          - path: /dev/nvidia2
          - path: /dev/nvidia3
          - path: /dev/nvidia4
          - path: /dev/nvidia5
          - path: /dev/nvidia6
          - path: /dev/nvidia7
          - path: /dev/nvidiactl
          - path: /dev/nvidia-uvm
          - path: /dev/dmabuf_import_helper
    spec:
      initContainers:
        - name: tcpxo-daemon
          restartPolicy: Always
          # Its version must suit the plugin that your cluster's installer has put on the nodes: this one, v1.0.15.
          image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
          # The script is not executable in the image.
          command: [sh, -c, 'chmod +x "$0" && exec "$0" "$@"', /fts/entrypoint_rxdm_container.sh]
          args: [--num_hops=2, --num_nics=8]
          env:
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            - {name: HEALTH_CHECK_LOG_FILE, value: /run/health-check}
          # The trainer starts once this passes, which takes about 30 s.
          startupProbe:
            exec: {command: [cat, /run/health-check]}
            periodSeconds: 3
            failureThreshold: 60
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            capabilities: {add: [NET_ADMIN, NET_BIND_SERVICE]}
          volumeMounts:
            - {name: driver, mountPath: /usr/local/nvidia/lib64, readOnly: true}
            - {name: sys, mountPath: /hostsysfs}
            - {name: proc-sys, mountPath: /hostprocsysfs}
      containers:
        - name: trainer
          resources:
            requests: {memory: 1408Gi}
            limits: {memory: 1408Gi}
          env:
            - {name: TORCHGANG_NETWORK, value: gke-tcpxo}
            - {name: TORCHGANG_NETWORK_DEVICES, value: /sys/class/net/eth1 /sys/class/net/eth8 /dev/aperture_devices/*}
            - {name: TORCHGANG_NETWORK_LIBRARIES, value: libnccl-net.so}
            # With this, NCCL fails where it would fall back to TCP.
            - {name: NCCL_NET, value: FasTrak}
            - {name: NCCL_DEBUG, value: WARN}
            - {name: TORCHGANG_NETWORK_PROFILE, value: /usr/local/nvidia/lib64/nccl-env-profile.sh}
            - {name: NCCL_LIB_DIR, value: /usr/local/nvidia/lib64}
            - {name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY, value: /dev/aperture_devices}
          volumeMounts:
            - {name: aperture-devices, mountPath: /dev/aperture_devices}
      volumes:
        - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia/lib64}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: proc-sys, hostPath: {path: /proc/sys}}
        - {name: aperture-devices, hostPath: {path: /dev/aperture_devices}}
