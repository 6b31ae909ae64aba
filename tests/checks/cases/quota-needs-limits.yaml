# expect namespace-refuses-pods?: the quota counts memory limits and the init container has none, so with no LimitRange every pod is refused
apiVersion: v1
kind: ResourceQuota
metadata: {name: budget, namespace: lab}
spec:
  hard: {limits.memory: 500Gi, requests.nvidia.com/gpu: 8}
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
            initContainers:
            - {name: unpack, image: example.com/learn:1, command: [python, unpack.py]}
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
              resources: {limits: {memory: 32Gi, nvidia.com/gpu: 1}}
              volumeMounts: [{name: shm, mountPath: /dev/shm}]
            volumes: [{name: shm, emptyDir: {medium: Memory}}]
