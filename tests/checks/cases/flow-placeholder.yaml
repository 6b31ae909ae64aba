# expect unrendered?: a placeholder inside braces is a template, as it is in block style
apiVersion: batch/v1
kind: Job
metadata: {name: heron}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      subdomain: heron
      containers:
      - name: main
        image: example.com/learn:1
        command: [torchrun, --nnodes=2, --node_rank=$(JOB_COMPLETION_INDEX), --master_addr=heron-0.heron, fit.py]
        env:
        - {name: DATA, value: ${DATA_ROOT}/shards}
