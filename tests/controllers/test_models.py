"""What `local` and `check` believe of each controller, held to the pods that the real one makes."""

import contextlib
import json
import re
from itertools import chain

import pytest
import yaml

from scripts.combinations import SCHEDULERS, combinations
from tests.checks.support import edited
from tests.controllers.queues import kueue_queue, multikueue, volcano_queue
from tests.controllers.runs import WORKLOADS, apply
from tests.support import wait_until
from torchgang.kube import manifests
from torchgang.kube.objects import annotations_of, kind_of, labels_of
from torchgang.kube.quantities import quantity
from torchgang.kube.resources import pod_requests
from torchgang.workloads import read_gangs
from torchgang.workloads.container import expand, label_or_annotation, with_injected

pytestmark = [pytest.mark.gpus, pytest.mark.ci]
PLENTY = {"cpu": "9000", "memory": "90Ti", "nvidia.com/gpu": "9000"}
UID = "UID"


@pytest.fixture(scope="module", autouse=True)
def _room_for_all(lab):
    """Volcano makes no pods for a gang that the cluster cannot hold. None of these starts: they lack their PVCs."""
    lab.set_gpus(1000)
    yield
    lab.set_gpus(1)


def variables(container, field, made=None):
    env = {}
    for entry in container.get("env", ()):
        source = entry.get("valueFrom", {})
        if key := source.get("configMapKeyRef"):
            env[entry["name"]] = made["ConfigMap", key["name"]]["data"][key["key"]]
        else:
            path = source.get("fieldRef", {}).get("fieldPath", "")
            env[entry["name"]] = field(path) or expand(entry.get("value", ""), env)
    return env


def described(pod, container, env):
    mounts = {mount["mountPath"] for mount in container.get("volumeMounts", ())}
    return {
        "env": env,
        "command": [expand(word, env) for word in [*container.get("command", ()), *container.get("args", ())]],
        "container": [container["name"], container["image"], container.get("workingDir")],
        # Of these, the model has only the directory.
        "mounts": {path.partition("/.ssh")[0] for path in mounts if "/kubernetes.io/" not in path},
        "requests": pod_requests(pod),
        "scheduler": pod.get("schedulerName", "default-scheduler"),
        "grace": pod.get("terminationGracePeriodSeconds", 30),
        "restarts": pod["restartPolicy"],
    }


def real_pod(pod, uids, made):
    def field(path):
        part, _, key = path.removeprefix("metadata.").partition("['")
        return key and pod["metadata"][part].get(key.removesuffix("']"), "")

    text = json.dumps(pod)
    for uid in uids:
        text = text.replace(uid, UID)
    pod = json.loads(text)
    container = pod["spec"]["containers"][0]
    return pod, described(pod["spec"], container, variables(container, field, made))


def modelled_pod(group, index):
    identity = group.identity(index)
    env = variables(group.container, lambda path: label_or_annotation(path, group.template, identity))
    return described(group.pod, group.container, with_injected(env, identity))


def places(gang):
    return [(group, index) for group in gang.groups for index in range(group.size)]


def assert_as_modelled(space, runs):
    """`runs` are lists of objects. Returns each one's real pods, as they are described, in the order of its groups."""
    here = [[each | {"metadata": each["metadata"] | {"namespace": space.name}} for each in run] for run in runs]
    gangs = [read_gangs(objects, uid=UID) for objects in here]
    wanted = sum(gang.size for each in gangs for gang in each)
    wait_until(lambda: len(space.get("pods")) == wanted, f"{wanted} pods", seconds=200, pause=3)
    uids = [each["metadata"]["uid"] for each in space.get("jobs.batch,jobsets,jobs.batch.volcano.sh")]
    made = {(each["kind"], each["metadata"]["name"]): each for each in space.get("services,podgroups,configmaps")}
    pods = {pod["spec"]["hostname"]: real_pod(pod, uids, made) for pod in space.get("pods")}
    for gang in (gang for each in gangs for gang in each):
        for group, index in places(gang):
            identity = group.identity(index)
            pod, description = pods[identity.hostname]
            for part, modelled in modelled_pod(group, index).items():
                assert description[part] == modelled, identity.hostname
            assert (pod["metadata"]["name"] == identity.hostname) == identity.name_is_hostname
            assert group.labels(index).items() <= labels_of(pod).items()
            assert group.annotations(index).items() <= annotations_of(pod).items()
            assert pod["spec"]["subdomain"] == identity.subdomain
            service = made["Service", identity.subdomain]["spec"]
            assert (service["clusterIP"], service["selector"].items() <= labels_of(pod).items()) == (
                "None",
                True,
            )
        for supplied in gang.supplied:
            stem = supplied["metadata"]["name"].removesuffix(UID)
            real = next(
                each for (kind, name), each in made.items() if kind == supplied["kind"] and name.startswith(stem)
            )
            assert lost({key: supplied[key] for key in supplied.keys() & {"spec", "data"}}, real) == []
    return [[pods[g.identity(i).hostname] for gang in each for g, i in places(gang)] for each in gangs]


def lost(written, live, path=""):
    """The paths of what was written and is no longer there. What a controller adds does not count."""
    if isinstance(written, dict) and isinstance(live, dict):
        return [each for key, value in written.items() for each in lost(value, live.get(key), f"{path}.{key}")]
    if isinstance(written, list) and isinstance(live, list) and len(written) <= len(live):
        return [each for number, value in enumerate(written) for each in lost(value, live[number], f"{path}[{number}]")]
    is_same = written == live or (written is False and live is None)
    return [] if is_same or (quantity(written) is not None and quantity(written) == quantity(live)) else [path]


def applicable(combination):
    objects = combination.render(resources={"requests": {"cpu": "1m", "memory": "1Mi"}})
    if isinstance(objects, str):
        return []
    # This cluster is too old for a native gang: it has no such kind, and drops the field by which pods join one.
    return [
        each
        for each in objects
        if manifests.role(each) in ("gang", "runtime") and kind_of(each)[0] != "scheduling.k8s.io"
    ]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_every_combination_makes_the_pods_of_our_model(lab, space, scheduler):
    runs = {each: objects for each in combinations() if each.scheduler == scheduler and (objects := applicable(each))}
    objects = [each for run in runs.values() for each in run]
    workloads = list(filter(manifests.is_workload, objects))
    validation = "--validate=ignore" if scheduler.startswith("Native") else "--validate=strict"
    with contextlib.ExitStack() as stack:
        front = space
        if scheduler == "Volcano":
            volcano_queue(space, "research", **PLENTY)
            lab.kubectl("apply", "--filename=-", stdin=HIGH)
        elif scheduler == "Kueue":
            kueue_queue(space, "research", quota=PLENTY)
        elif scheduler == "MultiKueue":
            front = stack.enter_context(multikueue(space, quota=PLENTY))
        for place in {space, front}:
            rest = [each for each in objects if each not in workloads]
            place.kubectl("apply", "--server-side", "--filename=-", stdin=manifests.dump(rest))
        front.kubectl("create", validation, "--filename=-", stdin=manifests.dump(workloads))

        for combination, pods in zip(runs, assert_as_modelled(space, runs.values()), strict=True):
            assert_they_can_rendezvous(pods, combination)

        if not scheduler.startswith("Native"):
            live = json.loads(front.kubectl("get", "--filename=-", "--output=json", stdin=manifests.dump(objects)))
            assert lost(objects, live["items"]) == []


HIGH = "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10}"


def assert_they_can_rendezvous(pods, combination):
    slots = {"TensorFlow": "111", "PyTorch": "444", "PyTorch elastic": "444", "PyTorch groups": "442", "MPI": "0442"}[
        combination.kind
    ]
    envs, head = [description["env"] for _, description in pods], pods[0][0]["spec"]
    numbers = [int(env["PET_NODE_RANK"]) + int(env.get("TORCHGANG_FIRST_POD", 0)) for env in envs]

    assert numbers == list(range(len(slots))), combination
    assert "".join(env["PET_NPROC_PER_NODE"] for env in envs) == slots, combination
    for env in envs:
        assert env["PET_MASTER_ADDR"] == f"{head['hostname']}.{head['subdomain']}", combination
        assert (env["PET_NNODES"], env["TORCHGANG_JOB_UID"].endswith(UID)) == (str(len(slots)), True), combination


def volcano_job(name, plugins):
    job = yaml.safe_load(edited("volcanojob"))
    job["metadata"]["name"] = name
    job["spec"] |= {"queue": "default", "plugins": plugins}
    return [job]


def test_other_peoples_manifests_make_the_pods_of_our_model(lab):
    """With the plugins and defaults that we never render."""
    runs = [
        manifests.load(
            edited("jobset", ("- name: node", "- name: node\n      replicas: 2"), ("{cpu: 2}", "{cpu: 1m}"))
        ),
        manifests.load(edited("trainjob")),
        volcano_job("pytorch", {"pytorch": ["--port=1234"], "env": []}),
        volcano_job("headless", {"pytorch": ["--master=absent"]}),
        volcano_job("tensorflow", {"tensorflow": ["--chief=master"]}),
        volcano_job("mpi", {"mpi": []}),
    ]
    with lab.namespace("privileged", workloads=WORKLOADS) as space:
        # So that no pod starts.
        text = re.sub(r"(?m)^( +)containers:$", r"\1nodeSelector: {pool: none}\n\g<0>", manifests.dump(chain(*runs)))
        apply(space, manifests.load(text), "--server-side")

        assert len(assert_as_modelled(space, runs)) == len(runs)
