"""What `why` and the helper pod make of the autoscalers' events and of the kubelet's evictions."""

import json
from datetime import UTC, datetime

import pytest

from tests.cluster.recorded import Recorded
from torchgang import package
from torchgang.cluster.actions import helper_pod
from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.revisions import find
from torchgang.errors import InputError
from torchgang.programs.kubectl import ClusterError

NO_ROOM = "0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector."
UNPLACED = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "message": NO_ROOM}]}
RUNNING = {"phase": "Running", "containerStatuses": [{"name": "trainer", "state": {"running": {}}}]}
ADDING = ("TriggeredScaleUp", "pod triggered scale-up: [{gpu-pool 0->2 (max: 4)}]")
NO_QUOTA = ("FailedScaleUp", "Node scale up in zones us-central1-a failed: GCE quota exceeded.")
BACKING_OFF = ("NotTriggerScaleUp", "pod didn't trigger scale-up: 1 in backoff after failed scale-up")
NO_POOL = ("FailedScheduling", "Failed to schedule pod, incompatible requirements, key kubernetes.io/arch")
RESERVED = ("FailedScheduling", "Failed to schedule pod, using label eks.amazonaws.com/capacityType is not allowed as")
SCHEDULER = ("FailedScheduling", NO_ROOM)


def at(minute):
    return f"2026-01-01T00:{minute:02}:00Z"


def events_of(uid, *events):
    involved = {"apiVersion": "v1", "kind": "Event", "involvedObject": {"uid": uid}}
    return [
        involved | {"reason": reason, "message": message, "lastTimestamp": at(minute)}
        for minute, (reason, message) in enumerate(events)
    ]


def why(statuses, events=(), now=datetime(2026, 1, 1, 0, 30, tzinfo=UTC), log=""):
    """Each status is of a pod, and the first two indexes take them in turn."""
    job = package.read("base/job.yaml")
    job["metadata"] |= {"uid": "job", "creationTimestamp": at(0)}
    pods = []
    for number, status in enumerate(statuses):
        labels = {"batch.kubernetes.io/job-name": "train", "batch.kubernetes.io/job-completion-index": str(number % 2)}
        metadata = {"name": f"p{number}", "uid": f"p{number}", "labels": labels, "creationTimestamp": at(number)}
        spec = {"containers": [{"name": "trainer"}], "nodeSelector": {"gpu": "l4"}}
        spec |= {} if status is UNPLACED else {"nodeName": "node"}
        pods.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
    cluster = Recorded([job, *pods, *events], forbidden=["nodes"], log=log)
    return diagnose(Evidence(cluster, find(cluster, "job/train"), now))


@pytest.mark.parametrize(
    ("events", "reason", "cause", "fix"),
    [
        ([SCHEDULER], "node-selector", "has gpu=l4.", "Correct the selector"),
        ([ADDING, SCHEDULER], "scaling-up", "gpu-pool 0->2", "Wait."),
        ([ADDING, NO_QUOTA, SCHEDULER], "not-scaling-up", "adds no node: Node scale up in zones", "more quota"),
        ([ADDING, NO_QUOTA, BACKING_OFF], "not-scaling-up", "scale-up. An earlier try failed: Node", "more quota"),
        ([NO_QUOTA, BACKING_OFF, ADDING], "scaling-up", "GCE quota exceeded", "more quota"),
        ([NO_POOL, SCHEDULER], "not-scaling-up", "incompatible requirements", "Add a node pool"),
        ([RESERVED], "not-scaling-up", "is not allowed", "the platform eks-auto"),
    ],
)
def test_the_autoscalers_newest_verdict_is_quoted(events, reason, cause, fix):
    answer = why([UNPLACED, UNPLACED], events_of("p0", *events))
    assert answer.reason == reason
    assert cause in answer.cause
    assert fix in answer.fix


def test_one_pod_that_gets_no_node_holds_up_the_gang():
    assert why([UNPLACED, UNPLACED], events_of("p0", ADDING) + events_of("p1", NO_QUOTA)).reason == "not-scaling-up"


def evicted(message, *conditions):
    end = {"name": "trainer", "state": {"terminated": {"exitCode": 143, "finishedAt": at(5)}}}
    status = {"phase": "Failed", "reason": "Evicted", "message": message, "containerStatuses": [end]}
    return status | {"conditions": list(conditions)}


def test_an_eviction_over_the_disk_limit_is_named_also_once_the_pod_is_replaced():
    pod = evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ")
    for statuses in ([pod, RUNNING], [pod, RUNNING, RUNNING]):
        answer = why(statuses)
        assert (answer.reason, "ephemeral-storage" in answer.fix) == ("disk-limit", True)
        assert answer.cause.startswith("The kubelet evicted pod 0: Pod ephemeral local storage usage exceeds")
    assert why([pod, RUNNING, RUNNING], now=datetime(2026, 1, 2, tzinfo=UTC)).reason == "healthy"


def test_an_eviction_for_the_nodes_sake_is_named():
    pod = evicted("The node was low on resource: memory.", {"type": "DisruptionTarget", "status": "True"})
    assert why([pod, RUNNING]).cause.startswith("The kubelet evicted pod 0: The node was low on resource: memory.")


class Autopilot(Recorded):
    """Has no node for a new pod until it has been asked for it three times."""

    looks = 0

    def run(self, *arguments, objects=None):
        if arguments[0] == "create":
            self.made = objects[0]["spec"]
            if "nvidia.com/gpu" in json.dumps(self.made):
                raise ClusterError("the cluster refused: GKE Warden rejected the request")
        return json.dumps({"metadata": {"name": "helper"}})

    def get_named(self, resource, name):
        self.looks += 1
        return {"status": {"conditions": [{"type": "Ready", "status": "True"}]} if self.looks > 3 else UNPLACED}


@pytest.mark.parametrize("event", [ADDING, NO_QUOTA])
def test_the_helper_pod_suits_autopilot_and_waits_only_for_a_node_that_is_coming(monkeypatch, event):
    monkeypatch.setattr(helper_pod, "_UNPLACED_SECONDS", -1)
    monkeypatch.setattr(helper_pod.time, "sleep", lambda seconds: None)
    template = package.read("overlays/aks/job.yaml")["spec"]["template"]
    output = helper_pod.RunVolume(template=template, container={}, volume={}, mount={}, root="/", nodes=[])
    cluster = Autopilot(events_of("helper", event))
    started = helper_pod.helper_pod(cluster, output, {"name": "files"}, writes=False, hours=1)

    if event is ADDING:
        assert started.__enter__() == "helper"
    else:
        with pytest.raises(InputError, match="did not start: 0/3 nodes"):
            started.__enter__()
    assert [each["key"] for each in cluster.made["tolerations"]] == ["sku"]
    assert cluster.made["nodeSelector"] == {"kubernetes.io/arch": "amd64"}
