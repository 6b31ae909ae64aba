"""Each case makes one change to a clean sample, and lists every rule that must then speak."""

import pytest

from tests.checks.support import CLEAN, edited, findings_in, findings_of, rules
from tests.support import ROOT
from torchgang.checks.rules import RULES

HEAD = "head: train-0.peers"
RANK = "--node-rank=$JOB_COMPLETION_INDEX"
ADDR = "--master-addr=$HEAD"
C10D = (ADDR, "--rdzv-backend=c10d --rdzv-endpoint=$HEAD:29400")
UNPUBLISHED = ("  publishNotReadyAddresses: true\n", "")
ONLY_FIRST = ("{job-name: train}", '{job-name: train, batch.kubernetes.io/job-completion-index: "0"}')
QUEUE = "labels: {kueue.x-k8s.io/queue-name: team}"
POD_LABELS = "metadata: {labels: {app: train}}"
ARGO = (QUEUE, QUEUE + "\n  annotations: {argocd.argoproj.io/sync-wave: '1'}")
JOIN = "metadata: {annotations: {scheduling.k8s.io/group-name: gang}}"
NO_GROUP = [("kind: PodGroup", "kind: Queue"), ("{minMember: 3}", "{}")]
RWO = ("ReadWriteMany", "ReadWriteOnce")
WAIT = "initContainers: [{name: wait, image: busybox, command: [sh, -c, 'until ping train-0.peers; do :; done']}]"
APART = (
    "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:"
    " [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: train}}}]}}"
)
QUEUED_SET, QUEUED_TRAIN = ((f"{{name: {name}}}", f"{{name: {name}, {QUEUE}}}") for name in ("set", "tj"))
EARLY = ("metadata: {name: torch}", "metadata: {name: torch, annotations: {argocd.argoproj.io/sync-wave: '-1'}}")
GRACE = (
    "  trainer:\n",
    "  runtimePatches: [{manager: a.b/c, trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: node,"
    " template: {spec: {template: {spec: {terminationGracePeriodSeconds: 40}}}}}]}}}}]\n  trainer:\n",
)
DEFAULT = "{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: default}}"
CHECKED = ("namespaceSelector: {}", "namespaceSelector: {}\n  admissionChecksStrategy: {admissionChecks: [{name: a}]}")
FLUX = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: a}, spec: {}}"
APPLICATION = "{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: a}}"
BY_SERVICE = [C10D, (HEAD, "head: peers"), ONLY_FIRST, ("      subdomain: peers\n", "")]
ONE_GPU = "resources: {limits: {nvidia.com/gpu: 1}}"
TAINT = "nodeTaints: [{key: a, effect: NoSchedule}]"
MOUNTED = "configMap: {name: settings}"
SLEEPS = ("worker, image: mpi", "worker, image: mpi, command: [sleep, 1d]")


def beside(manifest):
    return "apiVersion:", f"{manifest}\n---\napiVersion:"


def after_the_first(manifest):
    """Several of these go together."""
    return "\n---\n", f"\n---\n{manifest}\n---\n"


def flavor(spec):
    return beside(
        f"{{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {{name: any}}, spec: {{{spec}}}}}"
    )


def of_namespace(kind, spec, version="v1"):
    return after_the_first(
        f"{{apiVersion: {version}, kind: {kind}, metadata: {{name: own, namespace: lab}}, spec: {{{spec}}}}}"
    )


def limited(*items, kind="Container"):
    return of_namespace("LimitRange", f"limits: [{{type: {kind}, {', '.join(items)}}}]")


def policy(spec, selector="matchLabels: {app: train}"):
    return of_namespace("NetworkPolicy", f"podSelector: {{{selector}}}, {spec}", "networking.k8s.io/v1")


def in_pod(field):
    return "subdomain: peers", f"subdomain: peers\n      {field}"


def in_job(field):
    return "backoffLimit: 0", f"backoffLimit: 0\n  {field}"


def plain(variables):
    """The script reads the variables itself."""
    flags = f"exec torchrun --nnodes=4 --nproc-per-node=2 \\\n                {RANK} {ADDR}"
    return [(flags, f"export MASTER_ADDR=$HEAD {variables}; exec python"), ("gpu: 2", "gpu: 1")]


def counting(resource):
    return of_namespace("ResourceQuota", f"hard: {{{resource}: 100}}")


def level(kind, name):
    return (
        POD_LABELS,
        f"metadata: {{labels: {{app: train}}, annotations: {{kueue.x-k8s.io/podset-{kind}-topology: {name}}}}}",
    )


NO_QUEUE = (QUEUE, "labels: {}")
CPUS = ("resources: {limits:", "resources: {requests: {cpu: 4}, limits:"), NO_QUEUE
HALL = after_the_first(
    "{apiVersion: kueue.x-k8s.io/v1beta2, kind: Topology, metadata: {name: hall}, spec: {levels: [{nodeLabel: rack}]}}"
)
IN_HALL = flavor("topologyName: hall, nodeLabels: {a: b}")
WEB = "{podSelector: {matchLabels: {app: web}}}"
CASES = {
    "bare pod name": ("job", [(HEAD, "head: train-0")], "head-unresolvable"),
    "no subdomain": ("job", [("      subdomain: peers\n", "")], "head-unresolvable"),
    "another subdomain": ("job", [("subdomain: peers", "subdomain: other")], "head-unresolvable"),
    "no such pod": ("job", [(HEAD, "head: trainer-0.peers")], "head-unresolvable"),
    "a pod past the last": ("job", [(HEAD, "head: train-4.peers")], "head-unresolvable"),
    "another namespace": ("job", [(HEAD, "head: train-0.peers.default.svc.cluster.local")], "head-unresolvable"),
    "loopback": ("job", [(HEAD, "head: localhost")], "head-unresolvable"),
    "no address": ("job", [(ADDR, "")], "head-unresolvable"),
    "a JobSet's name without the Job's index": ("jobset", [("set-node-0-0", "set-node-0")], "head-unresolvable"),
    "a runtime's job of another name": ("trainjob", [("- name: node", "- name: workers")], "head-unresolvable"),
    "another serviceName": ("statefulset", [("serviceName: ring", "serviceName: rung")], "head-unresolvable"),
    "full address": ("job", [(HEAD, "head: train-0.peers.lab.svc.cluster.local")], ""),
    "an outside address": ("job", [(HEAD, "head: head.example.com")], ""),
    "an address from elsewhere": ("job", [("name: settings, key", "name: theirs, key")], ""),
    "the head uses its loopback": (
        "job",
        [("set -e", 'if [ "$JOB_COMPLETION_INDEX" = 0 ]; then HEAD=localhost; fi')],
        "",
    ),
    "a cluster IP": ("job", [("  clusterIP: None\n", "")], "no-headless-service"),
    "a Service of another name": ("job", [("name: peers", "name: pears")], "no-headless-service"),
    "a Service that may be elsewhere": (
        "job",
        [("name: peers", "name: web"), ("job-name: train", "app: web")],
        "no-headless-service?",
    ),
    "a wrong selector": ("job", [("job-name: train", "job-name: trainer")], "service-selects-no-pod"),
    "the Service of all pods": ("job", [(HEAD, "head: peers")], "head-ambiguous"),
    "the Service of the first pod": ("job", [(HEAD, "head: peers.lab.svc"), ONLY_FIRST], ""),
    "c10d": ("job", [C10D], ""),
    "c10d at a cluster IP": (
        "job",
        [C10D, (HEAD, "head: peers"), ONLY_FIRST, ("  clusterIP: None\n", "")],
        "c10d-host-unrecognised",
    ),
    "c10d before its record": ("job", [C10D, UNPUBLISHED], "c10d-host-unrecognised?"),
    "waiting for oneself": ("job", [UNPUBLISHED, in_pod(WAIT)], "record-needs-readiness"),
    "waiting for a published record": ("job", [in_pod(WAIT)], ""),
    "too few nodes": ("job", [("--nnodes=4", "--nnodes 2")], "nodes-mismatch"),
    "too many nodes": ("job", [("--nnodes=4", "--nnodes=$((4 * 2))")], "nodes-mismatch"),
    "no nodes": ("job", [("--nnodes=4", "")], "nodes-mismatch"),
    "nodes after the script": (
        "job",
        [("--nnodes=4", ""), ("train.py", "train.py --nnodes=4")],
        "nodes-mismatch launch-flag-invalid?",
    ),
    "nodes in a variable": ("job", [("--nnodes=4", "$FLAGS"), ("set -e", 'FLAGS="--nnodes 5"')], "nodes-mismatch"),
    "nodes in an array": ("job", [("--nnodes=4", '"${F[@]}"'), ("set -e", "F=(--nnodes 5)")], "nodes-mismatch"),
    "nodes in a mounted script": (
        "job",
        [("set -e", "exec bash /etc/run/start.sh"), ("exec torchrun", "echo")],
        "nodes-mismatch",
    ),
    "nodes in PET_NNODES": ("jobset", [('value: "3"', 'value: "4"')], "nodes-mismatch"),
    "nodes against a TrainJob": ("trainjob", [("[torchrun,", "[torchrun, --nnodes=3,")], "nodes-mismatch"),
    "machines": ("volcanojob", [("machines=$(WORLD_SIZE)", "machines=1")], "nodes-mismatch"),
    "flags from the image": ("job", [("--nnodes=4", "$FLAGS")], ""),
    "flags from a sourced file": ("job", [("--nnodes=4", ""), ("set -e", "source /opt/cluster.env")], ""),
    "nodes under a condition": (
        "job",
        [("--nnodes=4", "--nnodes=$N"), ("set -e", "N=4; if [ -e /x ]; then N=2; fi")],
        "",
    ),
    "torchrun in a here-document": (
        "job",
        [("set -e", "cat <<END\n              torchrun --nnodes=9 a.py\n              END")],
        "",
    ),
    "a sweep": ("job", [("--nnodes=4", "--standalone"), (RANK, ""), (ADDR, "")], ""),
    "a world that fits": ("job", plain("WORLD_SIZE=4 RANK=$JOB_COMPLETION_INDEX"), ""),
    "a world too large": ("job", plain("WORLD_SIZE=8 RANK=$JOB_COMPLETION_INDEX"), "world-size-mismatch"),
    "a world too small": ("job", plain("WORLD_SIZE=2 RANK=$JOB_COMPLETION_INDEX"), "world-size-mismatch"),
    "processes of one machine": ("volcanojob", [('"3"', '"1"')], "world-size-mismatch"),
    "two at a time": ("job", [("parallelism: 4", "parallelism: 2")], "parallelism-mismatch"),
    "not Indexed": ("job", [("  completionMode: Indexed\n", "")], "job-not-indexed"),
    "one rank for all": ("job", [(RANK, "--node-rank=0")], "rank-invalid"),
    "no rank": ("job", [(RANK, "")], "rank-invalid"),
    "a name for a rank": ("job", [(RANK, "--node-rank=$HOSTNAME")], "rank-invalid"),
    "ranks from 1": ("job", [(RANK, "--node-rank=$((JOB_COMPLETION_INDEX + 1))")], "rank-invalid"),
    "a rank that no shell expands": (
        "volcanojob",
        [("rank=$(RANK)", "rank=$RANK")],
        "rank-invalid variable-not-expanded?",
    ),
    "a variable that no shell expands": (
        "trainjob",
        [("train.py", "train.py, '--out=${HOME}/a'")],
        "variable-not-expanded?",
    ),
    "a variable that Kubernetes expands": ("trainjob", [("train.py", "train.py, --out=$(HOME)/a")], ""),
    "a reference of Hydra's": ("trainjob", [("train.py", "train.py, 'out=${model.name}'")], ""),
    "a variable for the image's entrypoint": (
        "trainjob",
        [("command: [", "args: ["), ("train.py", "train.py, $HOME")],
        "",
    ),
    "a rank declared too early": ("jobset", [("valueFrom: {", "value: $(JOB_COMPLETION_INDEX) #")], "rank-invalid"),
    "more processes than GPUs": ("job", [("per-node=2", "per-node=8")], "processes-mismatch"),
    "fewer processes than GPUs": ("job", [("--nproc-per-node=2", "")], "processes-mismatch?"),
    "no GPUs": ("jobset", [('value: "1"', "value: gpu")], "gpus-not-requested"),
    "plain Python": ("trainjob", [("[torchrun,", "[python,")], "no-process-launcher?"),
    "auto on CPUs": ("jobset", [('value: "1"', "value: auto")], "auto-processes?"),
    "too few slots": ("mpijob", [('"4"', '"8"')], "mpi-slots-mismatch"),
    "oversubscribed": ("mpijob", [('"4"', '"8", --oversubscribe')], ""),
    "a fixed elastic job": ("pytorchjob", [("[torchrun,", "[torchrun, --nnodes=3,")], "elastic-range-overridden?"),
    "no ancestor": ("trainjob", [("step: trainer", "step: other")], "runtime-not-wired"),
    "a small PodGroup": ("jobset", [("minMember: 3", "minMember: 2")], "gang-too-small"),
    "a small minAvailable": ("volcanojob", [("minAvailable: 3", "minAvailable: 1")], "gang-too-small"),
    "Volcano's default": ("job", [in_pod("schedulerName: volcano")], "gang-too-small?"),
    "a large PodGroup": ("jobset", [("minMember: 3", "minMember: 6")], "gang-too-large"),
    "a large minAvailable": ("volcanojob", [("minAvailable: 3", "minAvailable: 4")], "gang-too-large"),
    "a dependency in the gang": (
        "volcanojob",
        [("replicas: 1", "replicas: 1\n      dependsOn: {name: [worker]}")],
        "gang-deadlock",
    ),
    "a group that nobody joins": ("jobset", [(JOIN, "metadata: {}")], "pod-group-unused gang-too-small?"),
    "no scheduler for a group": ("jobset", [("schedulerName: volcano", "")], "gang-without-scheduler"),
    "no scheduler for a policy": ("trainjob", [("schedulerName: volcano", "")], "gang-without-scheduler"),
    "the minimum on the pod": (
        "jobset",
        [*NO_GROUP, ("k8s.io/group-name: gang", 'volcano.sh/group-min-member: "3"')],
        "misplaced-annotation gang-too-small?",
    ),
    "an uncovered resource": ("job", [("gpu: 2}", "gpu: 2, memory: 1Gi}")], "resource-not-covered"),
    "a small quota": ("job", [("nominalQuota: 8", "nominalQuota: 7")], "over-quota"),
    "a small quota in a cohort": (
        "job",
        [("nominalQuota: 8", "nominalQuota: 7"), ("  namespaceSelector", "  cohortName: all\n  namespaceSelector")],
        "",
    ),
    "no namespaces": ("job", [("  namespaceSelector: {}\n", "")], "queue-admits-no-namespace"),
    "the queue as an annotation": ("job", [("labels: {kueue", "annotations: {kueue")], "misplaced-queue-label?"),
    "the queue on the pod": ("job", [(QUEUE, ""), (POD_LABELS, f"metadata: {{{QUEUE}}}")], "misplaced-queue-label"),
    "checkpoints in the container": ("job", [("/work/out", "/workspace/out")], "checkpoint-not-on-volume"),
    "weights from the image": ("job", [("--checkpoint-dir /work/out", "--load-checkpoint-path /opt/base")], ""),
    "no exec": ("job", [("exec torchrun", "torchrun")], "sigterm-swallowed?"),
    "a short grace period": ("job", [in_pod("terminationGracePeriodSeconds: 5")], "grace-period-mismatch?"),
    "an unused grace period": ("job", [in_pod("terminationGracePeriodSeconds: 300")], "grace-period-mismatch?"),
    "evictions that count": ("job", [("action: Ignore", "action: Count")], "evictions-spend-retries?"),
    "a lone retry": ("job", [("backoffLimit: 0", "backoffLimit: 3")], "pod-restarts-alone?"),
    "no restartPolicy": ("volcanojob", [("restartPolicy: Never", "")], "restart-always"),
    "workers that always restart": ("tfjob", [("restartPolicy: Never", "restartPolicy: Always")], "restart-always"),
    "a StatefulSet that trains again": ("statefulset", [("sleep infinity", "")], "restart-always?"),
    "a parameter server": (
        "volcanojob",
        [("pytorch: []", "tensorflow: []"), ("name: master", "name: ps"), ("[accelerate, launch,", "[python,")],
        "server-never-ends?",
    ),
    "Istio": ("job", [("{app: train}", '{sidecar.istio.io/inject: "true"}')], "mesh-sidecar?"),
    "a TTL": ("job", [in_job("ttlSecondsAfterFinished: 60")], ""),
    "a TTL under Argo CD": ("job", [in_job("ttlSecondsAfterFinished: 60"), ARGO], "gitops-ttl"),
    "suspend": ("job", [in_job("suspend: true")], "suspend-reapplied?"),
    "suspend under Argo CD": ("job", [in_job("suspend: true"), ARGO], "suspend-reapplied"),
    "a queued JobSet": ("jobset", [QUEUED_SET], "client-side-apply?"),
    "a queued JobSet under Flux": ("jobset", [QUEUED_SET, beside(FLUX)], ""),
    "a flavor's tolerations": ("job", [flavor("tolerations: [{key: a}]")], ""),
    "a flavor's tolerations and the pod's": (
        "job",
        [flavor("tolerations: [{key: a}]"), in_pod("tolerations: [{key: b}]")],
        "flavor-tolerations?",
    ),
    "a flavor's tolerations in the pod": (
        "job",
        [flavor("tolerations: [{key: a}]"), in_pod("tolerations: [{key: a}]")],
        "",
    ),
    "a patched grace period": ("trainjob", [GRACE], "client-side-apply?"),
    "a patched grace period beside the default queue": (
        "trainjob",
        [GRACE, beside(DEFAULT)],
        "kueue-drops-field client-side-apply?",
    ),
    "MultiKueue on an ordinary queue": (
        "job",
        [in_job("managedBy: kueue.x-k8s.io/multikueue")],
        "multikueue-without-check?",
    ),
    "MultiKueue with a check": ("job", [in_job("managedBy: kueue.x-k8s.io/multikueue"), CHECKED], ""),
    "a patched grace period in a queue": ("trainjob", [GRACE, QUEUED_TRAIN], "kueue-drops-field client-side-apply?"),
    "a runtime under Flux": ("trainjob", [beside(FLUX)], "runtime-order?"),
    "a runtime that Flux syncs first": ("trainjob", [beside(FLUX.replace("{}", "{dependsOn: [{name: b}]}"))], ""),
    "a runtime under Argo CD": ("trainjob", [beside(APPLICATION)], "runtime-order?"),
    "a runtime in an earlier wave": ("trainjob", [beside(APPLICATION), EARLY], ""),
    "no shared memory": ("job", [("mountPath: /dev/shm", "mountPath: /shm")], "no-shared-memory?"),
    "a PVC for one node": ("job", [RWO], "claim-on-one-node?"),
    "a PVC for one node, and pods apart": ("job", [RWO, in_pod(APART)], "claim-on-one-node"),
    "the longest name": ("trainjob", [("name: tj", f"name: {'t' * 48}")], ""),
    "a name too long": ("trainjob", [("name: tj", f"name: {'t' * 49}")], "name-too-long"),
    "a removed field": ("trainjob", [("  trainer:\n", "  podSpecOverrides: []\n  trainer:\n")], "removed-api?"),
    "a removed version": ("pytorchjob", [("org/v1", "org/v1beta2")], "removed-api"),
    "an older MPI operator's version": ("mpijob", [("v2beta1", "v1alpha2")], "removed-api?"),
    "a kind in the wrong case": ("pytorchjob", [("PyTorchJob", "PytorchJob")], "kind-misspelt"),
    "another kind of that group": ("pytorchjob", [("PyTorchJob", "JAXJob")], ""),
    "an unknown plugin": ("volcanojob", [("plugins: {", "plugins: {typo: [], ")], "webhook-refuses"),
    "a rule that the webhook names": (
        "jobset",
        [("maxRestarts: 50", "maxRestarts: 50, rules: [{action: RestartJobSet}]")],
        "",
    ),
    "an underscore in a name": ("tfjob", [("name: tf}", "name: my_tf}")], "name-invalid"),
    "a misspelt kind": ("mpijob", [("kubeflow.org/v2beta1", "batch/v1")], "schema"),
    "the node's DNS": ("job", [in_pod("hostNetwork: true")], "head-unresolvable"),
    "the cluster's DNS": ("job", [in_pod("hostNetwork: true"), in_pod("dnsPolicy: ClusterFirstWithHostNet")], ""),
    "no env plugin": ("volcanojob", [("rank=$(RANK)", "rank=$(VC_TASK_INDEX)")], "rank-invalid"),
    "another controller's index": ("job", [(RANK, "--node-rank=$VC_TASK_INDEX")], "rank-invalid"),
    "no completions": ("job", [("  completions: 4\n", "")], "parallelism-mismatch"),
    "a TTL beside an Application": (
        "job",
        [
            in_job("ttlSecondsAfterFinished: 60"),
            ("---", "---\n{apiVersion: argoproj.io/v1alpha1, kind: Application}\n---"),
        ],
        "gitops-ttl?",
    ),
    "a misspelt field": ("job", [in_job("activeDeadline: 5")], "schema"),
    "a placeholder for the size": ("job", [("parallelism: 4", "parallelism: ${NODES}")], "unrendered?"),
    "a GPU with no limit": ("job", [("limits: {nvidia", "requests: {nvidia")], "api-server-refuses"),
    "c10d with no subdomain": ("job", [*BY_SERVICE], "c10d-name-unresolvable?"),
    "c10d with the pod's address": ("job", [*BY_SERVICE, ("--nnodes=4", "--nnodes=4 --local-addr=$IP")], ""),
    "a port for each pod": ("job", [(RANK, f"{RANK} --master-port=2950$JOB_COMPLETION_INDEX")], "rendezvous-mismatch"),
    "an id for each pod": ("job", [C10D, (RANK, "--rdzv-id=$HOSTNAME")], "rendezvous-mismatch"),
    "a port that the Service lacks": (
        "job",
        [(HEAD, "head: peers"), ONLY_FIRST, ("clusterIP: None", "ports: [{port: 23456}]")],
        "rendezvous-mismatch",
    ),
    "EFA with no device": ("job", [("set -e", "export FI_PROVIDER=efa")], "network-not-requested?"),
    "NCCL on the loopback": ("job", [("set -e", "export NCCL_SOCKET_IFNAME=lo")], "network-not-requested?"),
    "Lightning's own size": ("job", [("train.py", "a.py trainer.num_nodes=2 trainer.devices=2")], "lightning-mismatch"),
    "two gang policies": ("trainjob", [("{volcano: {}}", "{volcano: {}, coscheduling: {}}")], "two-gang-policies?"),
    "the other kind of runtime": (
        "trainjob",
        [("ClusterTrainingRuntime", "TrainingRuntime")],
        "reference-out-of-reach?",
    ),
    "a queue of another namespace": (
        "job",
        [("team, namespace: lab", "team, namespace: b")],
        "reference-out-of-reach?",
    ),
    "a command as one word": ("pytorchjob", [("torchrun, train.py", "torchrun train.py")], "command-not-runnable"),
    "a script as several words": ("pytorchjob", [("[torchrun", "[sh, -c, torchrun")], "command-not-runnable"),
    "shell syntax with no shell": ("pytorchjob", [("train.py", "train.py, '&&', ls")], "command-not-runnable?"),
    "a script too long for Linux": ("job", [("set -e", f"# {'x' * 2**17}")], "command-not-runnable"),
    "a flag and its value as one word": ("pytorchjob", [("torchrun,", "torchrun, --tee 3,")], "launch-flag-invalid"),
    "another launcher's flag": ("pytorchjob", [("torchrun,", "torchrun, --num_gpus=1,")], "launch-flag-invalid"),
    "an unknown flag": ("pytorchjob", [("torchrun,", "torchrun, --epochs=1,")], "launch-flag-invalid?"),
    "a backslash before a space": ("job", [(ADDR, f"{ADDR} \\ --tee=3")], "launch-flag-invalid"),
    "the same after the script": ("job", [("train.py", "train.py \\ --lr=1")], "command-not-runnable?"),
    "an address declared too early": (
        "jobset",
        [("set-node-0-0.set}", "$(HEAD)}\n                    - {name: HEAD, value: set-node-0-0.set}")],
        "launch-flag-invalid",
    ),
    "memory in thousandths": ("jobset", [("cpu: 2", "cpu: 2, memory: 512m")], "memory-too-small"),
    "a key in the manifest": (
        "jobset",
        [("env:", f"env:\n{' ' * 20}- {{name: HF_TOKEN, value: a1b2c3}}")],
        "secret-in-env?",
    ),
    "a key among the arguments": ("jobset", [("train.py]", "train.py, --hub_token, hf_a1b2c3d4]")], "secret-in-env?"),
    "a model's token among them": ("jobset", [("train.py]", "train.py, --eos_token=endoftext]")], ""),
    "a benchmark": ("job", [("exec ", ""), ("train.py", "allreduce_bench.py"), ("/work/out", "/tmp/out")], ""),
    "more ranks than GPUs": (
        "mpijob",
        [("worker, image: mpi", f"worker, image: mpi, {ONE_GPU}")],
        "mpi-slots-mismatch?",
    ),
    "a flavor of other nodes": (
        "job",
        [flavor("nodeLabels: {a: b}"), in_pod("nodeSelector: {a: c}")],
        "no-flavor-fits",
    ),
    "a flavor with other labels": ("job", [flavor("nodeLabels: {a: b}"), in_pod("nodeSelector: {c: d}")], ""),
    "a flavor under another name": ("job", [flavor(""), ("[{name: any,", "[{name: ani,")], "flavor-missing?"),
    "a topology under another name": (
        "job",
        [flavor("topologyName: hal, nodeLabels: {a: b}"), HALL],
        "flavor-missing?",
    ),
    "a level that the topology has": ("job", [IN_HALL, HALL, level("required", "rack")], ""),
    "a level that it lacks": ("job", [IN_HALL, HALL, level("preferred", "row")], "no-flavor-fits"),
    "a level and no topology": ("job", [flavor(""), level("required", "rack")], "no-flavor-fits"),
    "a default limit below the request": ("job", [*CPUS, limited("default: {cpu: 1}")], "namespace-refuses-pods"),
    "a default limit above it": ("job", [*CPUS, limited("default: {cpu: 8}")], ""),
    "a maximum that is the default": ("job", [*CPUS, limited("max: {cpu: 2}")], "namespace-refuses-pods"),
    "too many GPUs for a container": ("job", [limited("max: {nvidia.com/gpu: 1}")], "namespace-refuses-pods"),
    "too many for a pod": ("job", [limited("max: {nvidia.com/gpu: 1}", kind="Pod")], "namespace-refuses-pods"),
    "a minimum": ("job", [*CPUS, limited("min: {cpu: 5}")], "namespace-refuses-pods"),
    "a ratio": (
        "job",
        [*CPUS, limited("default: {cpu: 9}", "maxLimitRequestRatio: {cpu: 2}")],
        "namespace-refuses-pods",
    ),
    "a quota of what is not stated": ("job", [counting("limits.cpu")], "namespace-refuses-pods?"),
    "a quota of bare cpu": ("job", [counting("cpu")], "namespace-refuses-pods?"),
    "a quota of what is stated": ("job", [*CPUS, counting("requests.cpu")], ""),
    "a quota and a default": ("job", [counting("limits.cpu"), limited("default: {cpu: 1}")], ""),
    "a quota and another default": (
        "job",
        [counting("cpu"), limited("default: {memory: 9Gi}")],
        "namespace-refuses-pods",
    ),
    "a quota of limits": ("job", [NO_QUEUE, counting("limits.cpu"), ("gpu: 2}", "gpu: 2, cpu: 30}")], "over-quota"),
    "a policy that denies all": ("job", [policy("policyTypes: [Ingress]", "")], "policy-blocks-peers?"),
    "a policy for other pods": ("job", [policy("policyTypes: [Ingress]", "matchLabels: {app: web}")], ""),
    "a policy that admits the peers": ("job", [policy("ingress: [{from: [{podSelector: {}}]}]")], ""),
    "a policy that admits others": ("job", [policy(f"ingress: [{{from: [{WEB}]}}]")], "policy-blocks-peers?"),
    "a range of ports": ("job", [policy("ingress: [{ports: [{port: 1024, endPort: 65535}]}]")], ""),
    "egress only for DNS": ("job", [policy("ingress: [{}], egress: [{ports: [{port: 53}]}]")], "policy-blocks-peers?"),
    "two values of mpirun as one": ("mpijob", [("btl, tcp", "btl tcp")], "launch-flag-invalid"),
    "a flag of mpirun with its value": ("mpijob", [("-x, PATH", "-x PATH")], "launch-flag-invalid"),
    "a value of mpirun with a space": ("mpijob", [("btl, tcp", "plm_rsh_args, -p 22")], ""),
    "a variable with a space": ("mpijob", [("-x, PATH", "-genv, ARGS, -o Attempts=10")], ""),
    "an argument of the program": ("mpijob", [("./train]", "./train, --extra, --lr 3, last]")], ""),
    "a flavor's taint": ("job", [flavor(TAINT)], "no-flavor-fits"),
    "a taint that the flavor tolerates": ("job", [flavor(f"{TAINT}, tolerations: [{{key: a, operator: Exists}}]")], ""),
    "a ClusterQueue in the label": ("job", [("queue-name: team", "queue-name: shared")], "reference-out-of-reach?"),
    "a misspelt key": ("job", [("key: head", "key: heed")], "config-map-mismatch"),
    "an optional key": ("job", [("key: head", "key: heed, optional: true")], ""),
    "a misspelt item": (
        "job",
        [(MOUNTED, "configMap: {name: settings, items: [{key: a, path: a}]}")],
        "config-map-mismatch",
    ),
    "a script that is not mounted": ("job", [("train.py", "/etc/run/train.py")], "config-map-mismatch"),
    "a script with no mode": ("job", [("[bash, -c]", "[/etc/run/start.sh]")], "config-map-mismatch"),
    "a script with its mode": (
        "job",
        [("[bash, -c]", "[/etc/run/start.sh]"), (MOUNTED, "configMap: {name: settings, defaultMode: 0755}")],
        "",
    ),
    "root that may not be": ("job", [in_pod("securityContext: {runAsNonRoot: true, runAsUser: 0}")], "kubelet-refuses"),
    "capitals in an image": ("job", [("pytorch/pytorch", "lab/Train")], "kubelet-refuses?"),
    "capitals in its tag": ("job", [("pytorch/pytorch", "lab/train:Big")], ""),
    "workers with no sshd": ("mpijob", [SLEEPS], "mpi-workers-unreachable?"),
    "workers that need none": ("mpijob", [SLEEPS, ("v2beta1", "v1")], ""),
    "another task's hosts": ("volcanojob", [("train.py", "train.py, /etc/volcano/a.host")], "mpi-workers-unreachable?"),
    "a task's hosts": ("volcanojob", [("train.py", "train.py, /etc/volcano/worker.host")], ""),
    "python as the script": ("pytorchjob", [("torchrun,", "torchrun, python,")], "launch-flag-invalid"),
    "a shell script": ("pytorchjob", [("train.py", "train.sh")], "launch-flag-invalid"),
    "one that is said to be": ("pytorchjob", [("train.py", "--no-python, train.sh")], ""),
    "no script": ("pytorchjob", [("train.py", "--tee=3")], "launch-flag-invalid"),
    "a port in the address": ("job", [(ADDR, f"{ADDR}:29500")], "launch-flag-invalid"),
    "gloo as the rendezvous": ("pytorchjob", [("torchrun,", "torchrun, --rdzv-backend=gloo,")], "launch-flag-invalid"),
    "a flag after the script": ("job", [("train.py", "train.py --rdzv-id=1")], "launch-flag-invalid?"),
    "a line that is not continued": ("job", [("train.py", f"train.py\n{' ' * 16}")], "command-not-runnable?"),
    "a shell with no -c": ("pytorchjob", [("torchrun, train.py", "sh, torchrun train.py")], "command-not-runnable"),
    "a random id": ("job", [C10D, (RANK, "--rdzv-id=$RANDOM")], "rendezvous-mismatch?"),
    "GPUs by the node's numbers": ("job", [("set -e", "export CUDA_VISIBLE_DEVICES=1,2")], "processes-mismatch?"),
    "a renamed JobSet": ("jobset", [("set-node-0-0.set}", "old-node-0-0.old}")], "head-unresolvable?"),
    "results on a read-only mount": (
        "job",
        [("--checkpoint-dir", "--output-dir"), ("mountPath: /work", "mountPath: /work, readOnly: true")],
        "checkpoint-not-on-volume?",
    ),
    "a repeated key": ("job", [in_job("backoffLimit: 0")], "duplicate-key?"),
}


@pytest.mark.parametrize("sample", sorted(CLEAN.iterdir()), ids=lambda path: path.stem)
def test_the_samples_are_clean(sample):
    assert findings_of(sample) == []


@pytest.mark.parametrize("case", CASES)
def test_a_change_gives_these_findings_and_no_others(tmp_path, case):
    sample, edits, expected = CASES[case]
    findings = findings_in(tmp_path, edited(sample, *edits))
    assert rules(findings) == set(expected.split()), findings
    for finding in findings:
        assert finding.line and finding.message.endswith(".") and finding.fix.endswith((".", "?"))


def test_every_rule_has_a_case_and_a_place_in_the_table():
    tested = {name.rstrip("?") for _, _, expected in CASES.values() for name in expected.split()}
    files = {path.stem.replace("_", "-") for path in (ROOT / "kfn/torchgang/checks/rules").glob("*/[a-z]*.py")}
    assert {rule.name for rule in RULES} == files <= tested


def test_a_finding_points_at_its_line_inside_a_script(tmp_path):
    text = edited("job", (RANK, "--node-rank=0"))
    (finding,) = findings_in(tmp_path, text)
    assert "--node-rank=0" in text.splitlines()[finding.line - 1]
    assert (finding.resource, finding.field) == ("Job/train", "spec.template.spec.containers[0].args[0]")


def test_a_head_and_its_workers_may_be_two_jobs_in_two_files(tmp_path):
    (tmp_path / "head.yaml").write_text(edited("job", ("--nnodes=4", "--nnodes=8")))
    assert rules(findings_of(tmp_path)) == {"nodes-mismatch"}
    workers = edited(
        "job",
        ("--nnodes=4", "--nnodes=8"),
        ("  name: train", "  name: more"),
        (RANK, "--node-rank=$((JOB_COMPLETION_INDEX + 4))"),
    )
    (tmp_path / "workers.yaml").write_text(workers.split("---")[1])
    assert findings_of(tmp_path) == []


def test_a_rule_can_be_silenced_for_one_object(tmp_path):
    faults = [("exec torchrun", "torchrun"), ("per-node=2", "per-node=8")]
    ignore = (QUEUE, QUEUE + "\n  annotations: {torchgang.dev/ignore: 'processes-mismatch, gitops-ttl'}")
    assert rules(findings_in(tmp_path, edited("job", *faults, ignore))) == {"sigterm-swallowed?"}
