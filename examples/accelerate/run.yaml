# `command` runs once per pod. The launcher fills in the {{placeholders}} at each rendezvous.
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata: {name: accelerate}
spec:
  platform: local
  nodes: 2
  code: {dir: src}
  requirements: [accelerate]
  command:
    - accelerate
    - launch
    - --multi_gpu # its name for several processes, also on CPUs
    - --num_machines={{nodes}}
    - --num_processes={{world_size}}
    - --machine_rank={{node_rank}}
    - --main_process_ip={{master_addr}}
    - --main_process_port={{master_port}}
    - train.py
