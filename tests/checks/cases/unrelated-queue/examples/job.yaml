# expect over-quota?: the Queue is a fixture of another directory
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: ant}
spec:
  schedulerName: volcano
  minAvailable: 4
  plugins: {svc: []}
  tasks:
  - name: node
    replicas: 4
    template:
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: example.com/learn:1
          resources: {requests: {cpu: 2}}
          command: [python, fit.py]
