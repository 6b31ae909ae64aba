# expect api-server-refuses: a podFailurePolicy needs restartPolicy Never
apiVersion: v1
kind: Service
metadata: {name: owl}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: owl}
---
apiVersion: batch/v1
kind: Job
metadata: {name: owl}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      restartPolicy: OnFailure
      subdomain: owl
      containers:
      - name: main
        image: example.com/learn:1
        command: [torchrun, --nnodes=2, --node_rank=$(JOB_COMPLETION_INDEX), --master_addr=owl-0.owl, fit.py]
