"""The API server refuses a Job, a StatefulSet or their pods, although the schema allows them: a mount with no volume,
a GPU that is requested with no limit, or a failure policy beside `restartPolicy: OnFailure`, for example. Where a
controller makes the Job or the pods, the workload is accepted and then no pod appears."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context, Place, Target
from torchgang.checks.rule import Fault
from torchgang.checks.validation import containers, fields, jobs, pods, stateful_sets
from torchgang.checks.validation.fields import Refusal
from torchgang.kube.objects import Object, dig, kind_of, mapping, mappings, name_of, text
from torchgang.workloads import statefulset
from torchgang.workloads.gang import ReplicaGroup
from torchgang.workloads.trainjob import TRAIN_JOB


def check_gang(target: Target) -> Iterator[Fault]:
    gang = target.gang
    for refusal in fields.labels(gang.manifest, "metadata", "labels"):
        yield _fault(target.at(*refusal.path), refusal)
    if gang.partial:
        # The runtime may have the limit that goes with a request.
        for refusal in containers.resources(mapping(gang.manifest, "spec", "trainer", "resourcesPerNode")):
            is_open = refusal.path[:1] != ("limits",) and "no limit" in refusal.reason
            yield _fault(target.at("spec", "trainer", "resourcesPerNode", *refusal.path), refusal, not is_open)
        return
    for refusal in stateful_sets.refusals(mapping(gang.manifest, "spec")) if gang.api is statefulset.API else ():
        yield _fault(target.at("spec", *refusal.path), refusal)
    for group in gang.groups:
        for refusal in pods.refusals(_as_validated(target, group), _supplied_volumes(target, group)):
            yield _fault(_place(target, group, refusal), refusal, proven=group.size > 0)
        for refusal in jobs.refusals(mapping(group.job, "spec")):
            yield _fault(target.at_job(group, "spec", *refusal.path), refusal)


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    if kind_of(manifest) == ("", "Pod"):
        # A webhook may complete a pod before it is validated, as none does a Job's template.
        yield from (
            _fault((manifest, each.path), each, "no volume" not in each.reason) for each in pods.refusals(manifest)
        )


def _fault(place: Place, refusal: Refusal, proven: bool = True) -> Fault:
    return Fault(place, f"The API server refuses this: {refusal.reason}.", refusal.fix, proven)


def _as_validated(target: Target, group: ReplicaGroup) -> Object:
    """Without the mounts that a controller adds, which are known here only by their directory."""
    if kind_of(target.gang.manifest) == TRAIN_JOB:
        own = [
            each | {"volumeMounts": [one for one in mappings(each, "volumeMounts") if text(one, "name")[:4] != "mpi-"]}
            for each in mappings(group.pod, "containers")
        ]
        # Trainer replaces a volume that has the name of one of its own.
        volumes = list({text(each, "name"): each for each in mappings(group.pod, "volumes")}.values())
        return {**group.template, "spec": group.pod | {"containers": own, "volumes": volumes}}
    written = mapping(group.source, *group.path)
    # Kubeflow's operators put the replica's policy in place of the template's.
    return (
        written | {"spec": mapping(written, "spec") | {"restartPolicy": None}}
        if target.gang.api.only_trains
        else written
    )


def _supplied_volumes(target: Target, group: ReplicaGroup) -> list[str]:
    policies = mappings(group.source, *group.path[:-5], "volumeClaimPolicies") if group.job else []
    claims = [name_of(claim) for policy in policies for claim in mappings(policy, "templates")]
    return claims + [text(volume, "name") for volume in mappings(group.pod, "volumes")]


def _place(target: Target, group: ReplicaGroup, refusal: Refusal) -> Place:
    path = refusal.path
    if kind_of(target.gang.manifest) != TRAIN_JOB:
        return target.at_template(group, *path)
    if path[1:4] == ("containers", group.container_index, "resources") and group.role != "helper":
        manifest, where = target.at_container(group, "resources")
        return manifest, (*where, *path[4:])
    is_written = dig(group.source, *group.path, *path[:-1]) is not None
    return target.at_template(group, *path) if is_written else target.at("spec", "runtimePatches")
