"""What the webhooks of JobSet 0.12, Volcano 1.15 and Trainer 2.3 refuse, beyond what their CRDs do."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from torchgang.kube.catalog import Catalog, Kind
from torchgang.kube.objects import (
    FieldPath,
    Object,
    dig,
    integer,
    kind_of,
    labels_of,
    mapping,
    mappings,
    name_of,
    text,
    texts,
)

from . import jobset, trainjob, volcanojob

Refusals = Iterator[tuple[FieldPath, str]]

_VOLCANO_PLUGINS = {"env", "svc", "ssh", "pytorch", "tensorflow", "mpi", "ray", "hcclrank"}
_INTERNAL_EVENTS = {"PodRunning", "OutOfSync", "CommandIssued"}
_TORCH_VARIABLES = {"PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"}
_MPI_VARIABLES = {
    f"OMPI_MCA_{name}"
    for name in ("orte_default_hostfile", "orte_keep_fqdn_hostnames", "orte_set_default_slots", "plm_rsh_args")
}
# By the ancestor label of a runtime's job, the container that it must have.
_STEP_CONTAINERS = {"trainer": "node"} | {name: name for name in ("dataset-initializer", "model-initializer")}


def refusals(manifest: Object, catalog: Catalog) -> list[tuple[FieldPath, str]]:
    """Each with the path of its field. The lengths of derived names are in the gang."""
    webhook = _WEBHOOKS.get(kind_of(manifest))
    return list(webhook(manifest, catalog)) if webhook else []


def _repeated(items: list[str]) -> list[str]:
    return [item for item, times in Counter(items).items() if item and times > 1]


def _job_set_spec(spec: Object, path: FieldPath) -> Refusals:
    jobs = mappings(spec, "replicatedJobs")
    names = [text(job, "name") for job in jobs]
    yield from (((*path, "replicatedJobs"), f"two replicatedJobs are called {name}") for name in _repeated(names))
    rules = mappings(spec, "failurePolicy", "rules")
    targets = {"successPolicy": [mapping(spec, "successPolicy")], "failurePolicy": rules}
    for policy, holders in targets.items():
        for target in (name for holder in holders for name in texts(holder, "targetReplicatedJobs")):
            if target not in names:
                yield (*path, policy), f"it targets {target}, which is no replicatedJob"
    rule_names = [text(rule, "name") for rule in rules]
    for name in filter(None, rule_names):
        if name in _repeated(rule_names) or not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?", name):
            yield (*path, "failurePolicy"), f"the rule name {name} is repeated, or has a character such as '-'"
    for index, job in enumerate(jobs):
        here = (*path, "replicatedJobs", index)
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name := names[index]):
            yield (*here, "name"), f"{name!r} becomes part of a Job's name, which takes a-z, 0-9 and '-'"
        for awaited in mappings(job, "dependsOn"):
            if text(awaited, "name") not in names[:index]:
                yield (*here, "dependsOn"), f"{text(awaited, 'name')} is no earlier replicatedJob"


def _containers(template: Object) -> list[dict[str, object]]:
    return mappings(template, "spec", "containers") + mappings(template, "spec", "initContainers")


def _volcano_job(job: Object, catalog: Catalog) -> Refusals:
    spec = mapping(job, "spec")
    tasks = mappings(spec, "tasks")
    names = [text(task, "name") for task in tasks]
    if not tasks:
        yield ("spec",), "it has no tasks"
    yield from ((("spec", "tasks"), f"two tasks are called {name}") for name in _repeated(names))
    sizes = [integer(task, "replicas") for task in tasks]
    if None not in sizes and (integer(spec, "minAvailable") or 0) > sum(filter(None, sizes)):
        yield ("spec", "minAvailable"), "it is above the number of pods"
    for plugin in mapping(spec, "plugins").keys() - _VOLCANO_PLUGINS:
        yield ("spec", "plugins", plugin), "there is no such plugin"
    if (
        "mpi" in mapping(spec, "plugins")
        and (master := volcanojob.plugin_option(spec, "mpi", "master", "master")) not in names
    ):
        yield ("spec", "plugins", "mpi"), f"this plugin needs a task called {master}"
    yield from _volcano_policies(spec, ("spec",))
    for index, (task, size) in enumerate(zip(tasks, sizes, strict=True)):
        if size is not None and (integer(task, "minAvailable") or 0) > size:
            yield ("spec", "tasks", index, "minAvailable"), "it is above the task's replicas"
        yield from _volcano_policies(task, ("spec", "tasks", index))


def _volcano_policies(holder: Object, path: FieldPath) -> Refusals:
    here = (*path, "policies")
    events: list[str] = []
    codes = []
    for policy in mappings(holder, "policies"):
        own = {text(policy, "event"), *texts(policy, "events")} - {""}
        code = text(policy, "exitCode")
        if bool(own) == bool(code) or code == "0":
            yield here, "a policy needs either events or one exit code other than 0"
        yield from ((here, f"the event {event} is Volcano's own") for event in sorted(own & _INTERNAL_EVENTS))
        events += own
        codes.append(code)
    yield from ((here, f"{each} has two policies") for each in _repeated(events) + _repeated(codes))
    if "*" in events and len(events) > 1:
        yield here, "* excludes other events"


def _runtime(runtime: Object, catalog: Catalog) -> Refusals:
    path = ("spec", "template", "spec")
    yield from _job_set_spec(mapping(runtime, *path), path)
    for index, job in enumerate(mappings(runtime, *path, "replicatedJobs")):
        names = [text(each, "name") for each in mappings(job, "template", "spec", "template", "spec", "containers")]
        step = labels_of(mapping(job, "template")).get(trainjob.ANCESTOR, "")
        if (needed := _STEP_CONTAINERS.get(step)) and (dig(job, "replicas") not in (None, 1) or needed not in names):
            yield (
                (*path, "replicatedJobs", index),
                f"the {step}'s job needs replicas: 1 and a container called {needed}",
            )


def _initializers(job: Object, runtime: Object) -> Iterator[tuple[FieldPath, str, Object | None]]:
    """For each that the TrainJob asks for, its name and the runtime's container."""
    jobs = {text(each, "name"): each for each in mappings(runtime, "spec", "template", "spec", "replicatedJobs")}
    for key in ("dataset", "model"):
        name = f"{key}-initializer"
        containers = _containers(mapping(jobs, name, "template", "spec", "template"))
        if dig(job, "spec", "initializer", key) is not None:
            yield ("spec", "initializer", key), name, next((one for one in containers if one.get("name") == name), None)


def _reserved(job: Object, runtime: Object, policy: str, names: set[str]) -> Refusals:
    variables = {text(entry, "name") for entry in mappings(job, "spec", "trainer", "env")}
    for name in sorted(variables & names) if policy in mapping(runtime, "spec", "mlPolicy") else ():
        yield ("spec", "trainer", "env"), f"Trainer sets {name} itself"


def newer_refusals(manifest: Object, catalog: Catalog) -> Refusals:
    """What Trainer refuses only since 2.3."""
    runtime = trainjob.runtime_of(manifest, catalog) if kind_of(manifest) == trainjob.TRAIN_JOB else None
    if runtime is None:
        return
    yield from _reserved(manifest, runtime, "mpi", _MPI_VARIABLES)
    is_patched = "initializer" in repr(dig(manifest, "spec", "runtimePatches"))
    for path, name, container in _initializers(manifest, runtime):
        mounts = [text(mount, "name") for mount in mappings(container, "volumeMounts")]
        if container and not is_patched and "initializer" not in mounts:
            yield path, f"{name} in {name_of(runtime)} mounts no volume called initializer"


def _train_job(job: Object, catalog: Catalog) -> Refusals:
    for index, patch in enumerate(mappings(job, "spec", "runtimePatches")):
        if not re.fullmatch(r"[a-z0-9.-]+/\S+", manager := text(patch, "manager")):
            yield ("spec", "runtimePatches", index, "manager"), f"the manager {manager!r} is not as in example.com/team"
    runtime = trainjob.runtime_of(job, catalog)
    if runtime is None:
        return
    for path, name, found in _initializers(job, runtime):
        if found is None:
            yield path, f"{name_of(runtime)} has no replicatedJob {name} with a container of that name"
    yield from _reserved(job, runtime, "torch", _TORCH_VARIABLES)
    known = {text(each, "name"): each for each in mappings(runtime, "spec", "template", "spec", "replicatedJobs")}
    for index, patch in enumerate(mappings(job, "spec", "runtimePatches")):
        # A patch adds what the runtime lacks, with no image. That surfaces only when the child Job is created.
        here = ("spec", "runtimePatches", index)
        for patched in mappings(patch, "trainingRuntimeSpec", "template", "spec", "replicatedJobs"):
            original = known.get(text(patched, "name"))
            if original is None:
                yield here, f"{name_of(runtime)} has no replicatedJob {text(patched, 'name')}"
                continue
            present = [text(each, "name") for each in _containers(mapping(original, "template", "spec", "template"))]
            for container in _containers(mapping(patched, "template", "spec", "template")):
                if (name := text(container, "name")) not in present:
                    yield here, f"{name_of(runtime)} has no container {name}"
                elif name in _STEP_CONTAINERS.values() and container.get("env"):
                    home = "trainer" if name == "node" else "initializer"
                    yield (
                        here,
                        f"the env of the container {name} belongs in spec.{home}",
                    )


_WEBHOOKS: dict[Kind, Callable[[Object, Catalog], Refusals]] = {
    jobset.JOB_SET: lambda job_set, _: _job_set_spec(mapping(job_set, "spec"), ("spec",)),
    volcanojob.API.kind: _volcano_job,
    (trainjob.GROUP, "TrainingRuntime"): _runtime,
    (trainjob.GROUP, "ClusterTrainingRuntime"): _runtime,
    trainjob.TRAIN_JOB: _train_job,
}
