# What Karpenter demands of a pod. No build reads this: tests/function/test_cloud_rules.py holds every variant to it.
# From pkg/apis/v1/labels.go in kubernetes-sigs/karpenter and in aws/karpenter-provider-aws.
knownLabels:
  - karpenter.sh/capacity-type
  - kubernetes.io/arch
  - kubernetes.io/os
  - node.kubernetes.io/instance-type
# Karpenter passes over an alternative that names one of these, and takes the next.
otherLabels: [eks.amazonaws.com/capacityType]
# It adds no node for any other resource, huge pages among them.
knownResources: [cpu, memory, ephemeral-storage, nvidia.com/gpu, amd.com/gpu, vpc.amazonaws.com/efa]
# It prefers spot where a NodePool allows both, and puts no taint on it.
spotUnlessExcluded: karpenter.sh/capacity-type
