# expect launch-flag-invalid: no shell runs, so torchrun looks up the text $HEAD
apiVersion: v1
kind: Service
metadata: {name: teal}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: teal}
---
apiVersion: batch/v1
kind: Job
metadata: {name: teal}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      subdomain: teal
      containers:
      - name: main
        image: example.com/learn:1
        env: [{name: HEAD, value: teal-0.teal}]
        command: [torchrun, --nnodes=2, --node_rank=$(JOB_COMPLETION_INDEX), --master_addr=$HEAD, fit.py]
