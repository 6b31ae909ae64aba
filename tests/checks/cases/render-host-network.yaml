# expect nothing: rendering adds the dnsPolicy
apiVersion: torchgang.dev/v1alpha1
kind: Run
metadata: {name: kite}
spec:
  platform: onprem
  nodes: 2
  podPatch:
    spec: {hostNetwork: true}
