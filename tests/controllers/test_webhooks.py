"""What `check` believes of each admission webhook, held to the real one's verdict."""

import json
import re
from copy import deepcopy

import pytest

from scripts.combinations import Combination
from tests.controllers.runs import WORKLOADS, apply
from tests.function.runs import render
from tests.support import PLATFORMS, wait_until
from torchgang.checks.engine import check_objects
from torchgang.kube import manifests

pytestmark = [pytest.mark.ci, pytest.mark.xdist_group("webhooks")]
JOBSET, VOLCANO = ("`jobset`", "JobSet"), ("`volcanojob`", "Job")
RUNTIME, TRAINJOB, PATCHED = (
    ("`trainjob`", "TrainingRuntime"),
    ("`trainjob`", "TrainJob"),
    ("`trainjob`, shared runtime", "TrainJob"),
)
JOBS = "spec.replicatedJobs"
POD = f"{JOBS}.0.template.spec.template.spec"
PATCH = "spec.runtimePatches.0.trainingRuntimeSpec.template"
REFUSALS = ("webhook-refuses", "api-server-refuses", "name-invalid", "gang-too-large")
RULE = {"name": "twice", "action": "FailJobSet"}
# An edit, and what we say against it. Nothing means that it is accepted.
EDITS = [
    (JOBSET, "spec.failurePolicy.maxRestarts", 9, ""),
    (JOBSET, "spec.successPolicy.targetReplicatedJobs", ["gone"], "which is no replicatedJob"),
    (JOBSET, "spec.failurePolicy.rules.0.targetReplicatedJobs", ["gone"], "which is no replicatedJob"),
    (JOBSET, "spec.failurePolicy.rules.0.name", "no-use", "the rule name no-use"),
    (JOBSET, "spec.failurePolicy.rules.0.name", "no_use:1", ""),
    (JOBSET, "spec.failurePolicy.rules", [RULE, RULE], "the rule name twice"),
    (JOBSET, f"{JOBS}.0.dependsOn", [{"name": "node", "status": "Ready"}], "no earlier replicatedJob"),
    (VOLCANO, "spec.minAvailable", 2, ""),
    (VOLCANO, "spec.minAvailable", 4, "only 3 pods join it"),
    (VOLCANO, "spec.tasks.0.minAvailable", 4, "above the task's replicas"),
    (VOLCANO, "spec.tasks", [], "no tasks"),
    (VOLCANO, "spec.tasks.0.template.spec.volumes", [], "has no volume"),
    (VOLCANO, "spec.plugins.ssh", [], ""),
    (VOLCANO, "spec.plugins.torch", [], "no such plugin"),
    (VOLCANO, "spec.plugins.mpi", [], "needs a task called master"),
    (VOLCANO, "spec.plugins.mpi", ["--master=worker"], ""),
    (VOLCANO, "spec.policies.0.event", "Unknown", "either events or one exit code"),
    (VOLCANO, "spec.policies.0.exitCode", 0, "either events or one exit code"),
    (VOLCANO, "spec.policies.0.exitCode", 78, "78 has two policies"),
    (VOLCANO, "spec.policies.2.event", "PodFailed", "PodFailed has two policies"),
    (VOLCANO, "spec.policies.2.event", "*", "excludes other events"),
    (VOLCANO, "spec.policies.2.event", "OutOfSync", "Volcano's own"),
    (VOLCANO, "spec.policies.2.event", "TaskFailed", ""),
    (RUNTIME, "spec.mlPolicy.numNodes", 7, ""),
    (RUNTIME, f"spec.template.{JOBS}.0.replicas", 2, "needs replicas: 1"),
    (RUNTIME, f"spec.template.{POD}.containers.0.name", "main", "a container called node"),
    (TRAINJOB, "spec.trainer.env", [{"name": "PET_LOG_DIR"}], ""),
    (TRAINJOB, "spec.trainer.env", [{"name": "PET_NNODES"}], "sets PET_NNODES itself"),
    (TRAINJOB, "spec.initializer", {"dataset": {"storageUri": "hf://a/b"}}, "no replicatedJob dataset-initializer"),
    (TRAINJOB, "spec.initializer", {"model": {"storageUri": "hf://a/b"}}, "no replicatedJob model-initializer"),
    (PATCHED, "spec.runtimePatches.0.manager", "team", "the manager 'team'"),
    (PATCHED, f"{PATCH}.{POD}.nodeSelector", {"a": "b"}, ""),
    (PATCHED, f"{PATCH}.{POD}.containers.0.env", [{"name": "A"}], "belongs in spec.trainer"),
]
# The webhook lets these pass, and the API server then refuses the Job that the controller makes.
LATE_EDITS = [
    (PATCHED, f"{PATCH}.{POD}.containers.0.name", "main", "has no container main"),
    (PATCHED, f"{PATCH}.{JOBS}.0.name", "a", "has no replicatedJob a"),
    (PATCHED, f"{PATCH}.{POD}.containers.0.volumeMounts", [{"name": "a", "mountPath": "/a"}], "has no volume a"),
    (TRAINJOB, "spec.trainer.resourcesPerNode", {"requests": {"example.com/nic": 1}}, "requested with no limit"),
    (JOBSET, f"{POD}.restartPolicy", None, "needs restartPolicy"),
    (JOBSET, f"{POD}.containers.0.name", "a", "is no container"),
    (RUNTIME, "spec.template.spec.successPolicy.targetReplicatedJobs", ["gone"], "which is no replicatedJob"),
]
SCHEDULERS = {
    "none": {"spot": True},
    "volcano": {"volcano": {}, "priorityClassName": "torchgang-high"},
    "kueue": {"kueue": {"priorityClass": "urgent", "topology": {"required": "example.com/rack"}}},
    "flavor": {"kueue": {"placement": "flavor"}},
    "multikueue": {"kueue": {"multiKueue": True}},
}


@pytest.fixture(scope="module")
def space(lab):
    with lab.namespace(workloads=WORKLOADS) as namespace:
        yield namespace


def edited(which, path, value):
    """The objects, the edited one among them, and what we say against that."""
    api, kind = which
    objects = deepcopy([each for each in Combination(api, "None", "PyTorch").render() if each["kind"] != "ConfigMap"])
    if api == PATCHED[0]:
        # Other tests have their own runtime of that name.
        objects[-2]["metadata"]["name"] = objects[-1]["spec"]["runtimeRef"]["name"] = "webhooks"
    holder = changed = next(each for each in objects if each["kind"] == kind)
    *parents, last = path.split(".")
    for key in parents:
        holder = holder[int(key) if key.isdecimal() else key]
    holder[last] = value
    findings = check_objects(objects, "edited").findings
    return objects, changed, " ".join(each.message for each in findings if each.rule in REFUSALS)


@pytest.mark.parametrize(("which", "path", "value", "said"), EDITS)
def test_we_refuse_what_the_webhook_refuses_and_nothing_else(space, which, path, value, said):
    objects, changed, ours = edited(which, path, value)

    def ask():
        words = ["kubectl", f"--namespace={space.name}", "create", "--dry-run=server", "--filename=-"]
        real = space.lab.run(*words, stdin=json.dumps(changed), check=False)
        # A webhook learns of a new runtime a moment after it is made.
        return not re.search(r'(?i)runtime\S* "\S+" not found', real.stderr) and real

    if changed["kind"] == "TrainJob":
        space.kubectl("apply", "--server-side", "--filename=-", stdin=json.dumps(objects[-2]))
    else:
        changed["metadata"]["name"] = "edited"
    real = wait_until(ask, "the webhook to see the runtime", seconds=20, pause=0.5)

    assert (bool(ours), said in ours) == (bool(said), True)
    assert bool(real.returncode) == bool(said), real.stderr


@pytest.mark.parametrize(("which", "path", "value", "said"), LATE_EDITS)
def test_we_refuse_what_would_be_accepted_and_then_fail(lab, which, path, value, said):
    objects, _, ours = edited(which, path, value)
    with lab.namespace(workloads=WORKLOADS) as space:
        apply(space, objects, "--server-side")

        wait_until(lambda: "CreationFailed" in space.kubectl("get", "events"), "the controller to give up", pause=1)

        assert said in ours


def test_the_server_and_its_webhooks_take_every_platform_with_every_scheduler(lab, space, tmp_path):
    objects = []
    for platform in PLATFORMS:
        for name, spec in SCHEDULERS.items():
            objects += render(tmp_path, {"name": f"{platform}-{name}"}, platform=platform, nodes=3, **spec)
    objects += render(tmp_path, {"name": f"9.{'long' * 60}"}, nodes=100_000)

    # A warning would be Pod Security's, about pods that it is going to refuse.
    lab.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/warn=restricted")
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    said = space.kubectl("create", *flags, stdin=manifests.dump(objects))

    assert said.count("created (server dry run)") == len(objects)
