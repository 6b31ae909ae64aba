# expect nothing: the MPI policy sizes the job called node, with or without the label
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: ring}
spec:
  mlPolicy:
    mpi: {mpiImplementation: OpenMPI, numProcPerNode: 1, sshAuthMountPath: /root/.ssh}
  template:
    spec:
      successPolicy: {operator: All, targetReplicatedJobs: [launcher]}
      replicatedJobs:
      - name: launcher
        template:
          spec:
            template:
              spec:
                containers:
                - name: node
                  image: example.com/mpi:1
                  command: [mpirun, ./allreduce]
      - name: node
        template:
          spec:
            template:
              spec:
                containers:
                - name: node
                  image: example.com/mpi:1
                  command: [/usr/sbin/sshd, -D]
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: ring-test}
spec:
  runtimeRef: {name: ring}
  trainer: {numNodes: 4}
