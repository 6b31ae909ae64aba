# Four L40S on spot capacity, on nodes that Auto Mode makes.
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata: {name: cifar, namespace: research}
spec:
  platform: eks-auto
  nodes: 4
  gpu: {count: 1, type: l40s}
  spot: true
