# expect nothing: the pytorch plugin counts only master and worker
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: lark}
spec:
  schedulerName: volcano
  plugins:
    pytorch: [--master=master, --worker=worker]
  policies: [{event: TaskCompleted, action: CompleteJob}]
  tasks:
  - name: master
    replicas: 1
    template:
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: example.com/learn:1
          command: [python, fit.py]
  - name: worker
    replicas: 1
    template:
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: example.com/learn:1
          command: [python, fit.py]
  - name: board
    replicas: 1
    template:
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: example.com/learn:1
          command: [tensorboard, --logdir=/logs]
