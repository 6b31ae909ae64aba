# Scrapes the pods of every Run that has `metrics`, in all namespaces.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: torchgang
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: torchgang.dev/run, operator: Exists}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_torchgang_dev_run], targetLabel: run}
        - {sourceLabels: [__meta_kubernetes_pod_label_torchgang_dev_revision], targetLabel: revision}
