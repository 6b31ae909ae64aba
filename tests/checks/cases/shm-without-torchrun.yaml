# expect no-shared-memory?: a plain script with eight loader workers
apiVersion: batch/v1
kind: Job
metadata: {name: sparrow}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/learn:1
        command: [python, train.py, --num-workers, "8"]
        resources: {limits: {nvidia.com/gpu: 1}}
