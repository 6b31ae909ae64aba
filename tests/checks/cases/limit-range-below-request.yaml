# expect namespace-refuses-pods: the namespace's default CPU limit is below the pods' request, so the API server refuses every pod
apiVersion: v1
kind: LimitRange
metadata: {name: defaults, namespace: lab}
spec:
  limits: [{type: Container, default: {cpu: 500m}}]
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: wren
  namespace: lab
spec:
  failurePolicy:
    maxRestarts: 3
    rules: [{action: RestartJobSetAndIgnoreMaxRestarts, onJobFailureReasons: [PodFailurePolicy]}]
  replicatedJobs:
  - name: node
    template:
      spec:
        parallelism: 2
        completions: 2
        backoffLimit: 0
        podFailurePolicy:
          rules: [{action: FailJob, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
        template:
          spec:
            restartPolicy: Never
            containers:
            - name: main
              image: example.com/learn:1
              command:
              - torchrun
              - --nnodes=2
              - --nproc-per-node=1
              - --node-rank=$(INDEX)
              - --master-addr=wren-node-0-0.wren
              - --master-port=29500
              - fit.py
              env:
              - name: INDEX
                valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
              resources: {requests: {cpu: 8}, limits: {nvidia.com/gpu: 1}}
              volumeMounts: [{name: shm, mountPath: /dev/shm}]
            volumes: [{name: shm, emptyDir: {medium: Memory}}]
