# expect nothing: a test's assertion is never applied
apiVersion: apps/v1
kind: Deployment
metadata: {name: queue-controller, namespace: tools}
status:
  (availableReplicas > `0`): true
