"""Kubeflow Trainer's TrainJob, which makes a JobSet from its runtime."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torchgang.kube.catalog import Catalog
from torchgang.kube.manifests import VOLCANO_GROUP, VOLCANO_QUEUE
from torchgang.kube.objects import (
    FieldPath,
    Object,
    count,
    dig,
    integer,
    kind_of,
    labels_of,
    mapping,
    mappings,
    name_of,
    namespace_of,
    text,
    texts,
    uid_of,
)
from torchgang.kube.patch import merged
from torchgang.kube.resources import gpus_of, requests_of
from torchgang_runtime import contract

from . import jobset
from .api import WorkloadApi, by_conditions
from .builders import config_map, hostfile, indexes, volcano_pod_group, with_volume
from .gang import Gang, PodIdentity, ReplicaGroup, Role

GROUP = "trainer.kubeflow.org"
TRAIN_JOB = (GROUP, "TrainJob")
RUNTIMES = (f"trainingruntimes.{GROUP}", f"clustertrainingruntimes.{GROUP}")
# Trainer 2.3 added it to runtimePatches. Kueue 0.19 rewrites those with the types of Trainer 2.2.
GRACE = "terminationGracePeriodSeconds"
ANCESTOR = f"{GROUP}/trainjob-ancestor-step"
# The least that every runtime has. It stands in for one that is defined elsewhere.
_ANY_JOB = {
    "name": "node",
    "template": {
        "metadata": {"labels": {ANCESTOR: "trainer"}},
        "spec": {"template": {"spec": {"containers": [{"name": "node"}]}}},
    },
}


def _container_field(train_job: Object, key: str, partial: bool) -> FieldPath | None:
    own = {"resources": "resourcesPerNode"}.get(key, key)
    return ("spec", "trainer", own) if partial or own in mapping(train_job, "spec", "trainer") else None


API = WorkloadApi(
    name="TrainJob",
    kind=TRAIN_JOB,
    resource=f"trainjobs.{GROUP}",
    references=RUNTIMES,
    live_state=lambda train_job: by_conditions(train_job, "Complete", jobs="jobsStatus"),
    stops_by_suspending=True,
    group_label=jobset.API.group_label,
    index_label=jobset.API.index_label,
    replica_of=jobset.API.replica_of,
    has_child_jobs=True,
    only_trains=True,
    minimum_field="runtimeRef",
    container_field=_container_field,
    is_queued_whole=True,
)


def runtime_of(train_job: Object, catalog: Catalog) -> Object | None:
    reference = mapping(train_job, "spec", "runtimeRef")
    kind = text(reference, "kind") or "ClusterTrainingRuntime"
    return catalog.find((GROUP, kind), text(reference, "name"), namespace_of(train_job))


def is_runtime(manifest: Object) -> bool:
    return kind_of(manifest) in ((GROUP, "TrainingRuntime"), (GROUP, "ClusterTrainingRuntime"))


def is_trainer(replicated: Object) -> bool:
    return labels_of(mapping(replicated, "template")).get(ANCESTOR) == "trainer"


def dropped_by_kueue(train_job: Object) -> list[FieldPath]:
    jobs = ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")
    field = ("template", "spec", "template", "spec", GRACE)
    return [
        ("spec", "runtimePatches", number, *jobs, index, *field)
        for number, patch in enumerate(mappings(train_job, "spec", "runtimePatches"))
        for index, job in enumerate(mappings(patch, *jobs))
        if dig(job, *field) is not None
    ]


def has_lost_grace(gang: Gang, get: Callable[[str, str], Object | None]) -> bool:
    """Whether a live TrainJob's JobSet stays suspended, with another grace period than the TrainJob now gives."""
    is_admitted = uid_of(gang.manifest) and not dig(gang.manifest, "spec", "suspend")
    job_set = get(jobset.API.resource, gang.name) if gang.api is API and is_admitted and not gang.partial else None
    pod = mapping(job_set, "spec", "replicatedJobs", 0, "template", "spec", "template", "spec")
    return bool(dig(job_set, "spec", "suspend")) and pod.get(GRACE) != gang.groups[0].pod.get(GRACE)


def read(train_job: Object, uid: str, catalog: Catalog) -> Gang:
    name, trainer = name_of(train_job), mapping(train_job, "spec", "trainer")
    runtime = runtime_of(train_job, catalog)
    policy = mapping(runtime, "spec", "mlPolicy")
    if runtime is None and contract.LAUNCHER in texts(trainer, "command"):
        policy = {"torch": {}}  # all that we render against a shared runtime counts on it
    template = copy.deepcopy(mapping(runtime, "spec", "template")) or {"spec": {"replicatedJobs": [_ANY_JOB]}}
    for patch in mappings(train_job, "spec", "runtimePatches"):
        template = merged(template, mapping(patch, "trainingRuntimeSpec", "template"), _merge_key)
    nodes = count(trainer, "numNodes", default=count(policy, "numNodes", default=1))
    jobs = [_shaped(each, train_job, policy, nodes) for each in mappings(template, "spec", "replicatedJobs")]
    metadata = {"name": name, "namespace": namespace_of(train_job)}
    gang = jobset.read(
        {"metadata": metadata, "spec": mapping(template, "spec") | {"replicatedJobs": jobs}}, uid, catalog
    )

    supplied, slots, notes = list(gang.supplied), None, {}
    if "volcano" in mapping(runtime, "spec", "podGroupPolicy"):
        queue = text(template, "metadata", "annotations", VOLCANO_QUEUE)
        supplied.append(volcano_pod_group(name, gang.size, queue))
        notes = {VOLCANO_GROUP: name}
    if "mpi" in policy:
        hosting = ["launcher", "node"] if dig(policy, "mpi", "runLauncherAsNode") else ["node"]
        hosts = [(group, index) for group in gang.groups if group.name in hosting for index in indexes(group.size)]
        each = integer(trainer, "numProcPerNode") or integer(policy, "mpi", "numProcPerNode") or 1
        if each == 1 and "numProcPerNode" not in trainer and hosts:
            each = gpus_of({"resources": trainer.get("resourcesPerNode")}) or gpus_of(hosts[-1][0].container) or 1
        names = [f"{group.identity(index).hostname}.{name}" for group, index in hosts]
        supplied.append(config_map(f"{name}-mpi-hostfile", hostfile(names, each)))
        slots = each * len(hosts)

    def finish(group: ReplicaGroup, replicated: Object) -> ReplicaGroup:
        trains = is_trainer(replicated)
        has_torch = trains and "torch" in policy and "trainer" in mapping(train_job, "spec")

        def identity(index: int) -> PodIdentity:
            own = group.identity(index)
            env = _torch_env(name, trainer, group, index) if has_torch else {}
            return replace(own, env={**own.env, **env}, env_wins=bool(env), annotations={**own.annotations, **notes})

        is_ours = contract.LAUNCHER in texts(group.container, "command")
        role: Role = "worker" if trains or group.name == "node" or is_ours else "helper"
        return replace(
            group,
            identity=identity,
            role="launcher" if "mpi" in policy and group.name == "launcher" else role,
            source=runtime or train_job,
            path=("spec", "template", *group.path) if runtime else ("spec", "trainer"),
        )

    return replace(
        gang,
        api=API,
        manifest=train_job,
        groups=tuple(map(finish, gang.groups, jobs)),
        deadline_seconds=integer(train_job, "spec", "activeDeadlineSeconds") or gang.deadline_seconds,
        supplied=tuple(supplied),
        slots=slots,
        partial=runtime is None,
    )


def _shaped(replicated: Object, train_job: Object, policy: Object, nodes: int) -> dict[str, Any]:
    name, trainer = text(replicated, "name"), mapping(train_job, "spec", "trainer")
    spec = mapping(replicated, "template", "spec")
    size = nodes if is_trainer(replicated) else count(spec, "parallelism", default=1)
    fields = {"image": "image", "command": "command", "args": "args", "env": "env", "resources": "resourcesPerNode"}
    taken = list(fields) if is_trainer(replicated) else []
    if "mpi" in policy and name in ("launcher", "node"):
        as_node = bool(dig(policy, "mpi", "runLauncherAsNode"))
        size = 1 if name == "launcher" else max(nodes - as_node, 1)
        taken = taken or (["env", "resources"] if as_node and name == "node" else [])

    template = mapping(spec, "template")
    given = {field: trainer[fields[field]] for field in taken if trainer.get(fields[field])}
    if any(text(container, "name") == "node" for container in mappings(template, "spec", "containers")):
        template = merged(template, {"spec": {"containers": [{"name": "node", **given}]}}, _merge_key)
    if "mpi" in policy and name in ("launcher", "node"):
        keys = {"name": "mpi-ssh-auth", "secret": {"secretName": f"{name_of(train_job)}-mpi-ssh-auth"}}
        template = with_volume(template, keys, text(policy, "mpi", "sshAuthMountPath") or "/root/.ssh")
        if name == "launcher":
            hosts = {"name": "mpi-hostfile", "configMap": {"name": f"{name_of(train_job)}-mpi-hostfile"}}
            template = with_volume(template, hosts, "/etc/mpi")
    spec = spec | {"parallelism": size, "completions": size, "template": template}
    return {**replicated, "template": mapping(replicated, "template") | {"spec": spec}}


def _torch_env(name: str, trainer: Object, group: ReplicaGroup, index: int) -> dict[str, str]:
    requests = requests_of(group.container)
    automatic = "auto" if any("gpu" in each for each in requests) else str(max(math.ceil(requests.get("cpu", 1)), 1))
    return {
        "PET_NNODES": str(group.size),
        "PET_NPROC_PER_NODE": text(trainer, "numProcPerNode") or automatic,
        "PET_NODE_RANK": str(index),
        "PET_MASTER_ADDR": f"{name}-node-0-0.{name}",  # whatever the replicatedJob and the subdomain are called
        "PET_MASTER_PORT": "29500",
    }


def _merge_key(path: tuple[str, ...]) -> str:
    return "mountPath" if path[-1:] == ("volumeMounts",) else "name"
