# A run that has ended has no pod to scrape. `notify` tells of that.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: torchgang
spec:
  groups:
    - name: torchgang
      rules:
        - alert: TorchgangRunStalled
          expr: max by (namespace, run, revision) (torchgang_stalled) == 1
          labels: {severity: warning}
          annotations:
            summary: "No worker of {{ $labels.run }} makes progress."
            description: "Ask `torchgang why {{ $labels.revision }} -n {{ $labels.namespace }}`."
        - alert: TorchgangRunHoldsIdlePods
          expr: max by (namespace, run, revision) (torchgang_state{state=~"training|finishing"}) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} has had pods for 15 minutes, and none trains."
            description: "Ask `torchgang why {{ $labels.revision }} -n {{ $labels.namespace }}`."
        - alert: TorchgangRunKeepsRestarting
          # The count is the run's, so a new pod begins with it.
          expr: |
            max by (namespace, run, revision) (torchgang_restarts_total)
              - min by (namespace, run, revision) (min_over_time(torchgang_restarts_total[30m])) >= 10
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} has restarted {{ $value }} times in half an hour."
            description: "Ask `torchgang why {{ $labels.revision }} -n {{ $labels.namespace }}`."
        - alert: TorchgangCheckpointIsOld
          expr: max by (namespace, run, revision) (torchgang_checkpoint_age_seconds) > 2 * 3600
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} has put no checkpoint on the volume for two hours."
            description: "Losing all its pods would lose that work. Save more often, or use a faster volume."
        - alert: TorchgangGoodputIsLow
          expr: max by (namespace, run, revision) (torchgang_goodput_ratio) < 0.5
          for: 1h
          labels: {severity: info}
          annotations:
            summary: "{{ $labels.run }} has spent under half of its time on steps that count."
            description: "`torchgang status {{ $labels.run }} -n {{ $labels.namespace }}` shows its restarts and repeats."
