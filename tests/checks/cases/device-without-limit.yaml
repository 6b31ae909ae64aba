# expect api-server-refuses: a GPU under requests needs the same limit
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: plain}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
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
                containers:
                - {name: node, image: "example.com/learn:1"}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: robin}
spec:
  runtimeRef: {name: plain}
  trainer:
    numNodes: 2
    command: [torchrun, fit.py]
    resourcesPerNode:
      requests: {nvidia.com/gpu: 1}
