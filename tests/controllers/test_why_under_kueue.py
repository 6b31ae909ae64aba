"""Each way of waiting under the real Kueue, and the runs that would hold quota for nothing."""

import pytest

from tests.controllers.queues import KUEUE, kueue_queue, manifest
from tests.controllers.runs import APIS, RESERVED, Run, patch
from tests.support import wait_until
from torchgang.checks.engine import check_objects

CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "approval"}]}}
IN_RACKS = {"flavor": {"nodeLabels": {"pool": "open"}, "topologyName": "racks"}}
ONE_RACK = {"topology": {"required": "rack"}}


def asking(**requests):
    return {"resources": {"requests": {"cpu": "10m", "memory": "64Mi"} | requests}}


# The queue, the run, and the answer.
WAITS = {
    "no LocalQueue": ({}, {"kueue": {"queue": "other"}}, "queue-missing", "The LocalQueue other does not exist."),
    "on hold": ({"stopPolicy": "Hold", "active": False}, {}, "queue-inactive", "is stopped"),
    "no Topology": (
        {"flavor": IN_RACKS["flavor"] | {"topologyName": "rows"}, "active": False},
        {},
        "queue-inactive",
        'there is no Topology "rows"',
    ),
    "another namespace": (
        {"namespaceSelector": {"matchLabels": {"team": "a"}}},
        {},
        "queue-inactive",
        "does not admit the namespace test-",
    ),
    "not covered": (
        {},
        {"resources": {"limits": {"example.com/rdma": 1}}},
        "resource-not-covered",
        "The pods request example.com/rdma",
    ),
    "above the quota": ({"quota": {"cpu": "15m"}}, {}, "over-quota", "The run needs 0.02 CPUs, and the whole quota"),
    "a flavor's taint": ({"flavor": {"nodeTaints": [RESERVED]}}, {}, "no-flavor", "untolerated taint"),
    "a flavor's labels": (
        {"flavor": {"nodeLabels": {"rack": "a"}}},
        {"nodeSelector": {"rack": "b"}},
        "no-flavor",
        "doesn't match node affinity",
    ),
    "a flavor with no topology": ({}, {"kueue": ONE_RACK}, "no-flavor", "does not support TopologyAwareScheduling"),
    "no rack is large enough": (IN_RACKS, {"kueue": ONE_RACK, "nodes": 250}, "topology", 'topology "racks" allows to'),
    "no priority class": ({}, {"kueue": {"priorityClass": "vip"}}, "priority-class-missing", "vip does not exist"),
    "an admission check": (CHECKED, {}, "admission-check", "waits for the admission check approval"),
    "admitted, with no node": ({}, {"nodeSelector": {"rack": "c"}}, "node-selector", "has rack=c"),
}
FORESEEN = {
    "not covered": "resource-not-covered",
    "above the quota": "over-quota",
    "a flavor's taint": "no-flavor-fits",
    "a flavor's labels": "no-flavor-fits",
    "a flavor with no topology": "no-flavor-fits",
}


@pytest.fixture(scope="module", autouse=True)
def _topology_and_check(lab):
    """The check's controller is nobody, so it stays pending."""
    levels = [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]
    check = manifest(KUEUE, "AdmissionCheck", "approval", spec={"controllerName": "example.com/approver"})
    lab.apply([manifest(KUEUE, "Topology", "racks", spec={"levels": levels}), check])
    active = {
        "type": "Active",
        "status": "True",
        "reason": "Active",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    patch(lab, "admissioncheck/approval", {"status": {"conditions": [active]}}, "--subresource=status")


@pytest.mark.parametrize("wait", WAITS)
def test_why_gives_the_true_cause(space, wait):
    queue, spec, reason, cause = WAITS[wait]
    kueue_queue(space, **queue)

    run = Run(space, idle=True, **{"kueue": {}} | spec).submit()

    assert run.why(reason, cause)["fix"]
    # `check` foresees it from the same queues, and blames no other wait on them.
    queues = [each for kind in ("localqueues", "clusterqueues", "resourceflavors") for each in space.get(kind)]
    found = {each.rule for each in check_objects([*run.objects, *queues], "live").findings}
    assert found & {*FORESEEN.values()} == {FORESEEN.get(wait)} - {None}


def test_a_missing_cluster_queue_is_named(lab, space):
    lab.kubectl("delete", "clusterqueue", name := kueue_queue(space))

    Run(space, idle=True, kueue={}).submit().why("queue-missing", f"The ClusterQueue {name} does not exist.")


def test_a_run_behind_another_and_a_deactivated_one_are_told_so(space):
    kueue_queue(space, quota={"cpu": "30m"}, queueingStrategy="StrictFIFO")
    first = Run(space, "first", idle=True, kueue={}).submit()
    wait_until(first.pods, "the first run to be admitted", pause=1)
    Run(space, "second", idle=True, kueue={}).submit().why("queued", "until 0.01 CPUs more")

    Run(space, "small", idle=True, nodes=1, kueue={}).submit().why("queued", "behind others")

    (workload,) = (each for each in space.get("workloads") if "-first-" in each["metadata"]["name"])
    patch(space, f"workload/{workload['metadata']['name']}", {"spec": {"active": False}})
    first.why("stopped", "deactivated")


def test_a_rejected_admission_check_is_named(space):
    kueue_queue(space, **CHECKED)
    run = Run(space, idle=True, kueue={}).submit()
    run.why("admission-check")

    (workload,) = space.get("workloads")
    rejected = workload["status"]["admissionChecks"][0] | {"state": "Rejected", "message": "no budget"}
    status = {"status": {"admissionChecks": [rejected]}}
    patch(space, f"workload/{workload['metadata']['name']}", status, "--subresource=status")

    run.why("evicted", "no budget")


@pytest.mark.parametrize(
    ("queue", "spec", "cause"),
    [
        ("default", APIS["stock-runtime"], "Kueue drops this TrainJob's grace period"),
        ("torchgang", {"kueue": {"multiKueue": True}}, "has no MultiKueue admission check"),
    ],
)
def test_a_run_that_would_hold_quota_and_never_start_is_refused_and_explained(space, queue, spec, cause):
    kueue_queue(space, queue)
    run = Run(space, idle=True, **spec)

    assert cause in run.user("submit", run.file, status=1).stderr
    assert space.get("workloads") == []

    run.apply("--server-side")
    wait_until(lambda: space.get("workloads"), "Kueue's Workload")
    space.kubectl("wait", "--for=condition=Admitted", "workloads", "--all")
    run.why("never-starts", cause)
    assert run.pods() == []
