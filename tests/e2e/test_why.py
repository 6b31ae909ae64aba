"""Causes each fault on the real cluster, nearly all at once, and asks why."""

import json
import re

import pytest
import yaml

from tests.cluster.user import User, rendered, write_run
from tests.support import wait_until

IMAGE = "lab.invalid/pause:1"
GPU = "nvidia.com/gpu"
SLEEP = ["/busybox", "sleep", "900"]
CRASH = (
    "import os, sys, time\nif os.environ['JOB_COMPLETION_INDEX'] == '1': raise ValueError('bad shard')\ntime.sleep(900)"
)


def job(name, *, pods=1, command=SLEEP, limits=None, container=None, spec=None, labels=None, **pod):
    """Anyone's Job, with none of our labels."""
    main = {"name": "main", "image": IMAGE, "command": command, "resources": {"limits": limits or {}}} | (
        container or {}
    )
    template = {"spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [main]} | pod}
    size = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    metadata = {"name": name, "labels": labels or {}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": size | {"template": template} | (spec or {}),
    }


def pvc(name, **spec):
    spec |= {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def mounting(name, **source):
    return job(name, volumes=[{"name": "v", **source}], container={"volumeMounts": [{"name": "v", "mountPath": "/v"}]})


def create(space, *objects):
    space.kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


ONCE = {"backoffLimit": 0}
NODE1 = {"kubernetes.io/hostname": "node1"}
# Each with the reason and the cause that an administrator is told.
FAULTS = [
    (job("large", limits={GPU: 8}), "node-too-small", "Each pod needs 8 GPUs, and the largest matching node has 4."),
    (
        job("selective", nodeSelector={"gpu": "h100"}),
        "node-selector",
        "None of the 2 nodes has gpu=h100; they have l4.",
    ),
    (
        job("fragments", limits={GPU: 2}),
        "fragmented",
        "Each pod needs 2 GPUs on one node. 2 are free, but spread over 2 nodes, with at most 1 on one.",
    ),
    (job("busy", limits={GPU: 4}), "nodes-busy", "The waiting pod needs 4 GPUs, and the matching nodes have 2 free."),
    (
        job("many", pods=3, limits={GPU: 3}),
        "too-few-nodes",
        "The run needs 3 pods with 3 GPUs each, and the 2 matching nodes can hold 2.",
    ),
    (
        mounting("unclaimed", persistentVolumeClaim={"claimName": "absent"}),
        "claim-missing",
        "the PVC absent, which does not exist",
    ),
    (
        mounting("classless", persistentVolumeClaim={"claimName": "fast"}),
        "storage-class-missing",
        "the storage class lustre, which does not exist",
    ),
    (
        mounting("unbound", persistentVolumeClaim={"claimName": "plain"}),
        "claim-unbound",
        "The PVC plain is not bound",
    ),
    (
        mounting("unconfigured", configMap={"name": "script"}),
        "config-missing",
        "the ConfigMap script, which does not exist",
    ),
    (
        job("keyless", container={"envFrom": [{"secretRef": {"name": "token"}}]}),
        "config-missing",
        "the Secret token, which does not exist",
    ),
    (
        job("imageless", container={"image": "lab.invalid/none:1"}),
        "image-pull",
        "The image lab.invalid/none:1 cannot be pulled",
    ),
    (job("accountless", serviceAccountName="robot"), "pods-refused", 'serviceaccount "robot" not found'),
    (job("no-volcano", schedulerName="volcano"), "scheduler-missing", "this cluster has no Volcano"),
    (job("gated", schedulingGates=[{"name": "example.com/wait"}]), "scheduling-gate", "example.com/wait"),
    (job("no-kueue", labels={"kueue.x-k8s.io/queue-name": "q"}, spec={"suspend": True}), "crd-missing", "no Kueue"),
    (job("typo", command=["torchrunn"], spec=ONCE), "command-not-found", "torchrunn"),
    (
        job("crash", pods=2, command=["python3", "-c", CRASH], spec=ONCE),
        "crashed",
        "Pod 1 failed first, with status 1: ValueError: bad shard.",
    ),
    (
        job("greedy", command=["python3", "-c", "b'x' * 2**28"], limits={"memory": "32Mi"}, spec=ONCE),
        "out-of-memory",
        "Pod 0 ran out of memory (the limit is 32Mi).",
    ),
    (job("late", spec={"activeDeadlineSeconds": 1}), "deadline", "The run passed its deadline of 1 s."),
    (job("done", command=["/busybox", "true"]), "finished", "The run has finished."),
    (
        job("no-scheduler", schedulerName="yunikorn"),
        "scheduler-missing",
        "The scheduler yunikorn has not looked at pod 0",
    ),
]


@pytest.fixture(scope="module")
def admin(lab):
    lab.dress_nodes({"gpu": "l4"}, gpus=4)
    with lab.namespace("privileged") as space:
        lab.kubectl("create", "priorityclass", "urgent", "--value=1000")
        holders = [
            job(f"holder{n}", limits={GPU: 3}, nodeSelector={"kubernetes.io/hostname": f"node{n}"}) for n in (1, 2)
        ]
        create(space, *holders, pvc("fast", storageClassName="lustre"), pvc("plain"))
        space.kubectl("wait", "--for=jsonpath={.status.ready}=1", "jobs", "--all")
        create(space, *(manifest for manifest, _, _ in FAULTS))
        yield User(space)
    lab.kubectl("delete", "priorityclass", "urgent")


@pytest.fixture(scope="module")
def editor(admin):
    return User.editor(admin.space)


@pytest.mark.parametrize(("manifest", "reason", "cause"), FAULTS, ids=[each[0]["metadata"]["name"] for each in FAULTS])
def test_each_fault_of_anyones_job_is_named(admin, manifest, reason, cause):
    answer = admin.why(manifest["metadata"]["name"], reason, cause)
    assert answer["unread"] == []
    assert bool(answer["fix"]) == (reason != "finished")


@pytest.mark.parametrize(
    ("name", "reason", "cause", "unread"),
    [
        (
            "large",
            "insufficient-resources",
            "Each pod needs 8 GPUs, and none of the 2 matching nodes has that much free.",
            ["nodes"],
        ),
        ("selective", "node-selector", "gpu=h100", ["nodes"]),
        ("classless", "storage-class-missing", "lustre", ["storageclasses"]),
        ("crash", "crashed", "ValueError: bad shard", []),
    ],
)
def test_with_only_the_edit_role_it_works_from_events_and_says_so(editor, name, reason, cause, unread):
    assert editor.why(name, reason, cause)["unread"] == unread


def test_the_text_is_the_cause_then_the_fix(editor):
    cause, fix, unread = editor("why", "job/large").stdout.splitlines()
    assert cause.startswith("Each pod needs 8 GPUs")
    assert fix.startswith("Ask for less")
    assert unread == "You may not read nodes, so this answer does without them."


def test_a_running_job_is_healthy(admin):
    admin.why("holder1", "healthy", "its pod runs")


def test_what_cannot_be_found_is_one_line(admin):
    assert "no run or workload nothing" in admin("why", "nothing", status=1).stderr
    assert "no CRD for pytorchjobs.kubeflow.org" in admin("why", "pytorchjob/nothing", status=1).stderr


def test_the_back_off_tells_how_long_is_left(admin):
    create(admin.space, job("flaky", pods=3, command=["/busybox", "sh", "-c", "echo no data; exit 3"]))
    cause = admin.why("flaky", "crashed", "After 3 failures the Job backs off for 40 s")["cause"]
    assert "status 3, after printing: no data" in cause
    assert 0 <= int(re.search(r"with (\d+) s left", cause)[1]) <= 40


def test_preemption_is_named(admin):
    admin.space.kubectl("delete", "jobs", "fragments", "busy", "many", "--cascade=foreground")
    create(admin.space, job("boss", limits={GPU: 4}, nodeSelector=NODE1, priorityClassName="urgent"))
    admin.why("holder1", "preempted", "Pod 0 was preempted")


def test_a_taint_is_named(lab, admin, editor):
    lab.kubectl("taint", "nodes", "--all", "team=vision:NoSchedule")
    try:
        create(admin.space, job("intolerant"))
        admin.why("intolerant", "taint", "team=vision:NoSchedule")
        editor.why("intolerant", "taint")
    finally:
        lab.kubectl("taint", "nodes", "--all", "team-")


def test_pod_security_and_a_quota_that_refuse_pods_are_named(lab):
    with lab.namespace("baseline") as space:
        space.kubectl("create", "quota", "gpus", f"--hard=requests.{GPU}=2")
        wait_until(lambda: space.get("resourcequota", "gpus")["status"].get("used"), "the quota to count")
        create(space, job("rooted", hostNetwork=True), job("grasping", limits={GPU: 3}))
        User(space).why("rooted", "pod-security", "level, baseline, refuses the pods for: host namespaces.")
        User(space).why("grasping", "resource-quota", f"it needs 3 of requests.{GPU}, and 0 of 2 are in use")
        create(space, job("many", pods=3, limits={GPU: 1}))
        assert "The run alone needs more" in User(space).why("many", "resource-quota", "2 of 2 are in use")["fix"]
        create(space, job("late", pods=2, limits={GPU: 1}))
        assert "end other runs" in User(space).why("late", "resource-quota", "2 of 2 are in use")["fix"]


def test_the_launchers_missing_peers_and_first_crash_are_named(lab, tmp_path):
    with lab.namespace() as space:
        apart = yaml.safe_load_all(rendered(write_run(tmp_path, "apart", "import time; time.sleep(900)")))
        space.apply(yaml.safe_dump_all(manifest for manifest in apart if manifest["kind"] != "Service"))
        script = CRASH.replace("JOB_COMPLETION_INDEX", "PET_NODE_RANK")
        space.apply(rendered(write_run(tmp_path, "broken", script, launcher={"maxRestarts": 0})))
        User(space).why("apart", "peers-missing", "the launcher is waiting for pod 1 of apart-")
        assert "pod 1 failed first: ValueError: bad shard" in User(space).why("broken", "crashed", "Giving up")["cause"]
