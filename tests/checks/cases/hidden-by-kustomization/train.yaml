# expect nodes-mismatch: the kustomization beside it does not list it
apiVersion: v1
kind: Service
metadata: {name: moth}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: moth}
---
apiVersion: batch/v1
kind: Job
metadata: {name: moth}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      subdomain: moth
      containers:
      - name: main
        image: example.com/learn:1
        command: [torchrun, --nnodes=5, --node_rank=$(JOB_COMPLETION_INDEX), --master_addr=moth-0.moth, fit.py]
