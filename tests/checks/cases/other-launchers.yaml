# expect rank-invalid: deepspeed without ssh is told that every pod is node 0
apiVersion: v1
kind: Service
metadata: {name: petrel}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: petrel}
---
apiVersion: batch/v1
kind: Job
metadata: {name: petrel}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      subdomain: petrel
      containers:
      - name: main
        image: example.com/learn:1
        command: [deepspeed, --no_ssh, --hostfile=/job/hosts, --num_nodes=2, --node_rank=0, --master_addr=petrel-0.petrel, fit.py]
