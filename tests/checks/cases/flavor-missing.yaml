# expect flavor-missing?: the ClusterQueue names the flavor a100, the file defines a100-flavor, and so the queue stays inactive
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: a100-flavor}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: shared}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - {name: a100, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: team, namespace: lab}
spec: {clusterQueue: shared}
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: wren
  namespace: lab
  labels: {kueue.x-k8s.io/queue-name: team}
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
              resources: {limits: {nvidia.com/gpu: 1}}
              volumeMounts: [{name: shm, mountPath: /dev/shm}]
            volumes: [{name: shm, emptyDir: {medium: Memory}}]
