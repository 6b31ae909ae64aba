# expect nothing: Volcano's webhook sets the dnsPolicy
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: tern}
spec:
  schedulerName: volcano
  plugins:
    pytorch: []
  tasks:
  - name: master
    replicas: 1
    template:
      spec:
        restartPolicy: Never
        hostNetwork: true
        containers:
        - name: main
          image: example.com/learn:1
          command: [python, fit.py]
  - name: worker
    replicas: 1
    template:
      spec:
        restartPolicy: Never
        hostNetwork: true
        containers:
        - name: main
          image: example.com/learn:1
          command: [python, fit.py]
