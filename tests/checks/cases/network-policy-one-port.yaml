# expect policy-blocks-peers?: the policy admits only the rendezvous port, and NCCL and gloo connect on ports chosen at random
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-rendezvous, namespace: lab}
spec:
  podSelector: {matchLabels: {app: wren}}
  policyTypes: [Ingress]
  ingress:
  - from: [{podSelector: {matchLabels: {app: wren}}}]
    ports: [{port: 29500}]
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
          metadata:
            labels: {app: wren}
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
