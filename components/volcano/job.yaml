# From this Volcano makes the PodGroup itself, with the pods' summed resources as its minimum and their priority
# class. The Job owns that group. One written by hand would outlive the Job, and go on holding quota with no pods.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    # Read from the Job only. Without it the gang's minimum is one pod.
    scheduling.volcano.sh/group-min-member: "2" # size
spec:
  template:
    metadata:
      annotations:
        # Read from the pod only.
        scheduling.volcano.sh/queue-name: torchgang
    spec:
      schedulerName: volcano
