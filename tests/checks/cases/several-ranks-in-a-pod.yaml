# expect no error: pod 0 starts two ranks and pod 1 one, which makes the 3 of WORLD_SIZE
apiVersion: v1
kind: Service
metadata: {name: finch}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: finch}
---
apiVersion: batch/v1
kind: Job
metadata: {name: finch}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      subdomain: finch
      containers:
      - name: main
        image: example.com/learn:1
        command:
        - bash
        - -c
        - |
          export MASTER_ADDR=finch-0.finch MASTER_PORT=29500 WORLD_SIZE=3
          if [ "$JOB_COMPLETION_INDEX" = 0 ]; then
            python coordinator.py --rank 0 &
            python stage.py --rank 1
          else
            python stage.py --rank 2
          fi
        resources: {limits: {nvidia.com/gpu: 1}}
