# What node auto-provisioning demands of a pod. No build reads this: tests/function/test_cloud_rules.py holds every
# variant to it. From pkg/apis/v1beta1/labels.go in Azure/karpenter-provider-azure.
knownLabels:
  - karpenter.sh/capacity-type
  - kubernetes.azure.com/priority
  - kubernetes.azure.com/scalesetpriority
  - kubernetes.io/arch
  - kubernetes.io/os
  - node.kubernetes.io/instance-type
spotUnlessExcluded: karpenter.sh/capacity-type
