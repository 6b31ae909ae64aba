apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: torchgang-high
value: 1000
description: Training runs that go ahead of others. Volcano preempts for them only if its actions have `preempt` and not `enqueue`.
