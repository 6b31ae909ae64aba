"""Deletes some revisions' workloads, and chooses the objects that go with them. A PVC is never among them."""

import json
import re
from collections.abc import Callable, Mapping, Sequence

from torchgang.cluster.model.revisions import MARGIN_SECONDS, RECORD, Revision
from torchgang.kube import manifests
from torchgang.kube.objects import Object, labels_of, name_of, owners_of, uid_of
from torchgang.programs.kubectl import Kubectl
from torchgang.workloads.trainjob import RUNTIMES

_DEPENDENTS = (
    "configmaps",
    "secrets",
    "services",
    "serviceaccounts",
    "networkpolicies.networking.k8s.io",
    "roles.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
    "podgroups.scheduling.k8s.io",
    "workloads.scheduling.k8s.io",
    "podgroups.scheduling.volcano.sh",
    RUNTIMES[0],
)


def delete_workloads(kubectl: Kubectl, revisions: Sequence[Revision]) -> list[Object]:
    """Returns them once they and their pods have gone."""
    seconds = max((revision.seconds_to_end for revision in revisions), default=MARGIN_SECONDS)
    # Without its runtime a TrainJob cannot lose a finalizer. This kind of deletion sets none, and drops an earlier one.
    orphaned = [revision for revision in revisions if revision.gangs[0].partial]
    pods = [pod.manifest for revision in orphaned for pod in revision.read_pods(kubectl)]
    kubectl.delete(
        [each for revision in orphaned for each in revision.workloads], seconds=seconds, cascade="background"
    )
    # One that is known only from its record has no uid.
    workloads = [workload for revision in revisions for workload in revision.workloads if uid_of(workload)]
    kubectl.delete([*workloads, *pods], seconds=seconds)
    return workloads


def dependents(kubectl: Kubectl, doomed: Mapping[str, Sequence[Revision]], kept: Sequence[Revision]) -> list[Object]:
    """What belongs to one of the runs or to its doomed revisions, and no kept revision of any run uses."""
    candidates = kubectl.get_permitted(_DEPENDENTS, f"--selector={manifests.ROLE}")
    tests = [_goes_with(run, revisions, kept) for run, revisions in doomed.items()]
    return [manifest for manifest in candidates if any(is_doomed(manifest) for is_doomed in tests)]


def _goes_with(run: str, doomed: Sequence[Revision], kept: Sequence[Revision]) -> Callable[[Object], bool]:
    used, needed = _names_in(doomed), _names_in(kept)
    goes_whole = not any(revision.run == run for revision in kept)

    def is_doomed(manifest: Object) -> bool:
        name, owner = name_of(manifest), labels_of(manifest).get(manifests.RUN)
        if labels_of(manifest).get(manifests.ROLE) == RECORD:
            return any(name == name_of(record) for revision in doomed for record in revision.records)
        if name in needed or owners_of(manifest) or owner not in (None, run):
            return False
        # Plain Kustomize does not put the run's label on everything.
        named_after = any(name.startswith(f"{revision.name}-") for revision in doomed)
        return name in used or (owner == run and (goes_whole or named_after))

    return is_doomed


def _names_in(revisions: Sequence[Revision]) -> set[str]:
    gangs = [gang for revision in revisions for gang in revision.gangs]
    written = json.dumps([[gang.name, gang.manifest["spec"], [group.pod for group in gang.groups]] for gang in gangs])
    return {*re.findall(r'"([a-z0-9.-]+)"', written), *(revision.name for revision in revisions)}
