# expect nothing: its CRD has a pattern that only Go can read
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: wait-for-nodes}
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: big-gpus}
