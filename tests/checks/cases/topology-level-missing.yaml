# expect no-flavor-fits: the pods require a level that the only flavor's Topology lacks, so Kueue never admits them
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: hall}
spec:
  levels: [{nodeLabel: example.com/block}, {nodeLabel: kubernetes.io/hostname}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: a100}
spec: {nodeLabels: {example.com/pool: gpu}, topologyName: hall}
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
          metadata:
            annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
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
