"""The queues that we ship, under a name that no other test uses, and changed as an administrator would."""

import contextlib
import json

from tests.controllers.runs import WORKLOADS
from tests.lab import addons
from tests.support import ROOT, wait_until
from torchgang.programs import kustomize

KUEUE = "kueue.x-k8s.io/v1beta2"


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def kueue_queue(space, name="torchgang", *, quota=None, flavor=None, active=True, **spec):
    """The LocalQueue is called `name`. Returns the name of its ClusterQueue and flavor."""
    unique = f"{space.name}-{name}"
    text = json.dumps(kustomize.build(ROOT / "components/kueue/queue")).replace('"torchgang"', f'"{unique}"')
    objects = {each["kind"]: each for each in json.loads(text)}
    objects["LocalQueue"]["metadata"] |= {"name": name, "namespace": space.name}
    objects["ResourceFlavor"]["spec"] = flavor or {}
    for resource in objects["ClusterQueue"]["spec"]["resourceGroups"][0]["flavors"][0]["resources"]:
        resource["nominalQuota"] = (quota or {}).get(resource["name"], resource["nominalQuota"])
    objects["ClusterQueue"]["spec"] |= spec
    space.lab.apply(objects.values())
    if active:
        wait_until(lambda: _holds(space, f"localqueue/{name}", "condition=Active"), "the queue to be active", pause=0.5)
    return unique


@contextlib.contextmanager
def multikueue(space, **settings):
    """The namespace of the same name on a manager, whose queue sends its runs to this cluster."""
    manager = space.lab.manager()
    addons.start(manager, "kueue")
    secret = manifest("v1", "Secret", "worker", stringData={"kubeconfig": space.lab.kubeconfig.read_text()})
    secret["metadata"]["namespace"] = "kueue-system"
    source = {"clusterSource": {"kubeConfig": {"locationType": "Secret", "location": "worker"}}}
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "workers"}
    check = {"controllerName": "kueue.x-k8s.io/multikueue", "parameters": parameters}
    manager.apply(
        [
            secret,
            manifest(KUEUE, "MultiKueueCluster", "worker", spec=source),
            manifest(KUEUE, "MultiKueueConfig", "workers", spec={"clusters": ["worker"]}),
            manifest(KUEUE, "AdmissionCheck", "multikueue", spec=check),
        ]
    )
    kueue_queue(space, **settings)
    with manager.namespace(name=space.name, workloads=WORKLOADS) as front:
        kueue_queue(front, admissionChecksStrategy={"admissionChecks": [{"name": "multikueue"}]}, **settings)
        yield front


def volcano_queue(space, name=None, **capability):
    """Returns its name. The priority class torchgang-high comes with it."""
    objects = kustomize.build(ROOT / "components/volcano/queue")
    queue = next(each for each in objects if each["kind"] == "Queue")
    queue["metadata"]["name"] = name = name or space.name
    queue["spec"]["capability"] |= capability
    space.lab.apply(objects)
    assert _holds(space, f"queues.scheduling.volcano.sh/{name}", "jsonpath={.status.state}=Open")
    return name


def _holds(space, reference, condition):
    return "condition met" in space.kubectl("wait", reference, f"--for={condition}", "--timeout=60s", check=False)
