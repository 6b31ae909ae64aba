# expect c10d-name-unresolvable?: the endpoint resolves, and rank 0's own host name does not
apiVersion: v1
kind: Service
metadata: {name: ibis}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: ibis, batch.kubernetes.io/job-completion-index: "0"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: ibis}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 50
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/learn:1
        command: [torchrun, --nnodes=2, --rdzv_backend=c10d, "--rdzv_endpoint=ibis:29400", fit.py]
