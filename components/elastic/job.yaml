apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    # Keeps finalize/ from copying the size into the rule below.
    torchgang.dev/elastic: "true"
spec:
  successPolicy:
    rules:
      # A pod exits 0 only once the run has finished. The Job then removes the others, also those that are Pending.
      - succeededCount: 1
  template:
    spec:
      containers:
        - name: trainer
          env:
            - name: TORCHGANG_MIN_NODES
              value: "1"
            - name: TORCHGANG_SPARES
              value: "0"
            # Any pod may lead, and the others find it at this address.
            - name: TORCHGANG_POD_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
