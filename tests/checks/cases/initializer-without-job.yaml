# expect webhook-refuses: the runtime has no dataset-initializer
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: bare}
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
metadata: {name: quail}
spec:
  runtimeRef: {name: bare}
  initializer:
    dataset: {storageUri: "hf://someone/words"}
  trainer: {numNodes: 2, command: [torchrun, fit.py]}
