"""Edits to a valid Job, and whether the API server takes each. tests/controllers/test_validation.py asks a real one."""

import yaml

JOB = """
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      volumes: [{name: data, emptyDir: {}}]
      containers: [{name: main, image: learn}]
"""
POD = "spec.template.spec"
MAIN = f"{POD}.containers.0"
NODES = f"{POD}.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
APART = f"{POD}.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution"
RULES = "spec.podFailurePolicy.rules"
EVICTED = "onPodConditions: [{type: DisruptionTarget, status: 'True'}]"
# The Job made into a StatefulSet.
STATEFUL = (
    *("apiVersion", "apps/v1", "kind", "StatefulSet", "spec"),
    "{serviceName: a, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}},"
    " spec: {containers: [{name: main, image: learn}]}}}",
)

# Each is a field and its value, or several pairs of them.
REFUSED = [
    (*STATEFUL, f"{POD}.restartPolicy", "OnFailure"),
    (*STATEFUL, f"{POD}.activeDeadlineSeconds", "5"),
    (*STATEFUL, "spec.podManagementPolicy", "parallel"),
    (*STATEFUL, "spec.selector.matchLabels", "{app: b}"),
    ("metadata.name", "a.b"),
    ("metadata.labels", "{owner: Ann Lee}"),
    ("metadata.labels", "{a/b/c: d}"),
    ("spec.completionMode", "indexed"),
    ("spec.backoffLimit", "-1"),
    ("spec.selector", "{matchLabels: {app: a}}", "spec.template.metadata.labels", "{app: a}"),
    ("spec.completionMode", "NonIndexed", "spec.backoffLimitPerIndex", "1"),
    ("spec.completionMode", "NonIndexed", "spec.successPolicy", "{rules: [{succeededCount: 1}]}"),
    ("spec.maxFailedIndexes", "1"),
    ("spec.maxFailedIndexes", "3", "spec.backoffLimitPerIndex", "1"),
    ("spec.podReplacementPolicy", "Never"),
    (RULES, f"[{{action: Ignore, {EVICTED}}}]", f"{POD}.restartPolicy", "OnFailure"),
    (RULES, f"[{{action: Ignore, {EVICTED}}}]", "spec.podReplacementPolicy", "TerminatingOrFailed"),
    (RULES, f"[{{action: Retry, {EVICTED}}}]"),
    (RULES, f"[{{action: FailIndex, {EVICTED}}}]"),
    (RULES, "[{action: Ignore}]"),
    (RULES, f"[{{action: Ignore, onExitCodes: {{operator: In, values: [1]}}, {EVICTED}}}]"),
    (RULES, "[{action: Ignore, onExitCodes: {operator: In, values: [143, 137]}}]"),
    (RULES, "[{action: Ignore, onExitCodes: {operator: In, values: [0, 1]}}]"),
    (RULES, "[{action: Ignore, onExitCodes: {operator: Is, values: [1]}}]"),
    (RULES, "[{action: Ignore, onExitCodes: {containerName: trainer, operator: In, values: [1]}}]"),
    ("spec.template.metadata.labels", "{model: meta/llama}"),
    (f"{POD}.containers", "[]"),
    (f"{POD}.initContainers", "[{name: main, image: a}]"),
    (f"{POD}.restartPolicy", "ExitCode"),
    (f"{POD}.dnsPolicy", "ClusterFirstWithHostNetwork"),
    (f"{POD}.dnsPolicy", "None"),
    (f"{POD}.subdomain", "peers.lab"),
    (f"{POD}.hostname", "my_head"),
    (f"{POD}.nodeSelector", "{gpu: a100 80g}"),
    (f"{POD}.volumes", "[{name: a, emptyDir: {}}, {name: a, emptyDir: {}}]"),
    (f"{POD}.volumes", "[{name: my_data, emptyDir: {}}]"),
    (f"{POD}.volumes", "[{name: a, emptyDir: {}, hostPath: {path: /a}}]"),
    (f"{POD}.volumes", "[{name: a, hostPath: {path: /a, type: Dir}}]"),
    (f"{POD}.volumes", "[{name: a, configMap: {name: a, defaultMode: 755}}]"),
    (f"{POD}.tolerations", "[{key: a, operator: Exists, value: b}]"),
    (f"{POD}.tolerations", "[{effect: NoSchedule}]"),
    (f"{POD}.tolerations", "[{key: a, effect: NoSchedule, tolerationSeconds: 5}]"),
    (f"{POD}.tolerations", "[{key: a, operator: Equals, value: b}]"),
    (f"{POD}.tolerations", "[{key: a, effect: noSchedule}]"),
    (NODES, "[{matchExpressions: [{key: a, operator: In}]}]"),
    (NODES, "[{matchExpressions: [{key: a, operator: Exists, values: [b]}]}]"),
    (NODES, "[{matchExpressions: [{key: a, operator: Equal, values: [b]}]}]"),
    (APART, "[{topologyKey: '', labelSelector: {}}]"),
    (f"{MAIN}.name", "Main"),
    (f"{MAIN}.image", "''"),
    (f"{MAIN}.imagePullPolicy", "always"),
    (f"{MAIN}.resources", "{requests: {nvidia.com/gpu: 1}}"),
    (f"{MAIN}.resources", "{requests: {nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: 2}}"),
    (f"{MAIN}.resources", "{limits: {nvidia.com/gpu: 0.5}}"),
    (f"{MAIN}.resources", "{limits: {gpu: 1}}"),
    (f"{MAIN}.resources", "{limits: {memory: 16GB}}"),
    (f"{MAIN}.resources", "{requests: {memory: 2Gi}, limits: {memory: 2G}}"),
    (f"{MAIN}.resources", "{requests: {hugepages-2Mi: 2Gi, memory: 1Gi}}"),
    (f"{MAIN}.resources", "{limits: {hugepages-2Mi: 2Gi}}"),
    (f"{MAIN}.resources", "{claims: [{name: gpus}]}"),
    (f"{MAIN}.env", "[{name: A=1}]"),
    (f"{MAIN}.env", "[{name: A, value: b, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"),
    (f"{MAIN}.env", "[{name: A, valueFrom: {fieldRef: {fieldPath: spec.hostname}}}]"),
    (f"{MAIN}.env", "[{name: A, valueFrom: {fieldRef: {fieldPath: 'metadata.labels[\"a\"]'}}}]"),
    (f"{MAIN}.volumeMounts", "[{name: shm, mountPath: /dev/shm}]"),
    (f"{MAIN}.volumeMounts", "[{name: data, mountPath: /a}, {name: data, mountPath: /a}]"),
    (f"{MAIN}.volumeMounts", "[{name: data, mountPath: /a, subPath: /b}]"),
    (f"{MAIN}.ports", "[{containerPort: 295000}]"),
    (f"{MAIN}.ports", "[{containerPort: 1, name: torch-rendezvous}]"),
    (f"{MAIN}.ports", "[{containerPort: 1, name: a}, {containerPort: 2, name: a}]"),
    (f"{MAIN}.ports", "[{containerPort: 1, protocol: tcp}]"),
    (f"{MAIN}.ports", "[{containerPort: 1, hostPort: 2}]", f"{POD}.hostNetwork", "true"),
    (f"{MAIN}.readinessProbe", "{periodSeconds: 5}"),
    (f"{MAIN}.securityContext", "{privileged: true, allowPrivilegeEscalation: false}"),
]
ACCEPTED = [
    (*STATEFUL, "spec.podManagementPolicy", "Parallel"),
    ("metadata.labels", "{example.com/Owner: Ann_Lee.2, empty: ''}"),
    ("metadata.name", "a.b", "spec.completionMode", "NonIndexed"),
    ("metadata.name", "7b-model"),
    ("spec.maxFailedIndexes", "2", "spec.backoffLimitPerIndex", "1"),
    (
        "spec.selector",
        "{matchLabels: {a: b}}",
        "spec.template.metadata.labels",
        "{a: b}",
        "spec.manualSelector",
        "true",
    ),
    (RULES, "[{action: FailJob, onExitCodes: {containerName: main, operator: NotIn, values: [0, 143]}}]"),
    (RULES, f"[{{action: FailIndex, {EVICTED}}}]", "spec.backoffLimitPerIndex", "1"),
    (f"{POD}.dnsPolicy", "None", f"{POD}.dnsConfig", "{nameservers: [192.0.2.1]}"),
    (f"{POD}.volumes", "[{name: a}, {name: b, configMap: {name: b, defaultMode: 0755}}]"),
    (f"{POD}.tolerations", "[{operator: Exists}, {key: a, effect: NoExecute, tolerationSeconds: 5}]"),
    (NODES, "[{matchExpressions: [{key: a, operator: Gt, values: ['1']}, {key: b, operator: DoesNotExist}]}]"),
    (f"{MAIN}.resources", "{limits: {nvidia.com/gpu: 8, rdma/hca: 1000m}}"),
    (f"{MAIN}.resources", "{requests: {cpu: 500m, memory: 1e9, ephemeral-storage: 1Ti}, limits: {cpu: 0.5}}"),
    (f"{MAIN}.resources", "{requests: {nvidia.com/gpu: '8'}, limits: {nvidia.com/gpu: 8}}"),
    (f"{MAIN}.resources", "{limits: {hugepages-2Mi: 2Gi}, requests: {cpu: 1}}"),
    (f"{MAIN}.env", "[{name: A, value: '', valueFrom: {fieldRef: {fieldPath: \"metadata.annotations['a/b']\"}}}]"),
    (f"{MAIN}.env", "[{name: a.b, value: '1'}, {name: a.b, value: '2'}]"),
    (f"{MAIN}.volumeMounts", "[{name: data, mountPath: /a}, {name: data, mountPath: /a/b, subPath: b..c}]"),
    (f"{MAIN}.ports", "[{containerPort: 1, name: pytorchjob-port}, {containerPort: 2}, {containerPort: 3}]"),
    (f"{MAIN}.ports", "[{containerPort: 1, hostPort: 1}]", f"{POD}.hostNetwork", "true"),
]


def edited_job(edit):
    job = yaml.safe_load(JOB)
    for path, value in zip(edit[::2], edit[1::2], strict=True):
        *parents, last = path.split(".")
        holder = job
        for key in parents:
            holder = holder[int(key)] if key.isdecimal() else holder.setdefault(key, {})
        holder[last] = yaml.safe_load(value)
    return job
