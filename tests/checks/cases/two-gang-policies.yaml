# expect two-gang-policies?: each makes a PodGroup
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: both}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  podGroupPolicy: {coscheduling: {}, volcano: {}}
  template:
    spec:
      replicatedJobs:
      - name: node
        template:
          metadata:
            labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
          spec:
            template:
              spec:
                schedulerName: volcano
                containers:
                - {name: node, image: "example.com/learn:1"}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: plover}
spec:
  runtimeRef: {name: both}
  trainer: {numNodes: 2, command: [torchrun, fit.py]}
