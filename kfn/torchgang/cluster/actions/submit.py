"""Applies a run's objects, and starts afresh a revision that has failed or was stopped."""

from collections.abc import Sequence
from dataclasses import dataclass

from torchgang.cluster.model.queues import KUEUE_WORKLOADS, never_starts
from torchgang.cluster.model.revisions import MARGIN_SECONDS, Revision, all_revisions
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.catalog import PVC, Catalog
from torchgang.kube.objects import Object, dig, kind_of, labels_of, name_of, namespace_of
from torchgang.programs.kubectl import Kubectl
from torchgang.workloads import APIS, read_gangs
from torchgang.workloads.trainjob import runtime_of

from .delete import delete_workloads

# Server-side, since the client's copy in an annotation would overflow for a large ConfigMap.
_APPLY = ("apply", "--server-side", "--force-conflicts", "--field-manager=torchgang")


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str  # of one of its workloads
    run: str
    objects: list[Object]
    kept_pvcs: list[str]  # that exist, and differ from the manifests
    existing: Revision | None
    restarts: bool
    older: list[Revision]  # that still run or wait
    left_behind: Revision | None  # the last one, if it is unfinished and this one begins a new experiment
    skips_its_queue: bool


def in_own_namespace(kubectl: Kubectl, objects: Sequence[Object]) -> Kubectl:
    written = sorted(set(filter(None, map(namespace_of, objects))))
    if len(written) > 1:
        raise InputError(f"the manifests are for several namespaces: {', '.join(written)}. Submit one run at a time.")
    if written and kubectl.given_namespace not in (None, written[0]):
        raise InputError(
            f"the manifests are for the namespace {written[0]}, not {kubectl.given_namespace}. Leave out -n."
        )
    return kubectl.within(written[0]) if written else kubectl


def plan(kubectl: Kubectl, objects: Sequence[Object]) -> Plan:
    gangs = [gang for gang in read_gangs(objects, uid="") if manifests.ROLE in labels_of(gang.manifest)]
    runs = {(labels_of(gang.groups[0].template) | labels_of(gang.manifest)).get(manifests.RUN) for gang in gangs}
    if len(runs) != 1 or not (run := runs.pop()):
        raise InputError("the manifests must hold exactly one torchgang run. Apply others with kubectl.")
    if refusal := never_starts(kubectl, gangs[0]):
        raise InputError(f"nothing was submitted. {' '.join(refusal)}")
    names = {gang.name for gang in gangs}
    revisions = [revision for revision in all_revisions(kubectl) if revision.run == run]
    existing = next((each for each in revisions if names & {gang.name for gang in each.gangs}), None)
    stays_suspended = (
        existing and existing.is_suspended and all(dig(gang.manifest, "spec", "suspend") for gang in gangs)
    )
    restarts = bool(existing and existing.is_over and not existing.has_succeeded and not stays_suspended)

    # Other runs share the PVCs, and almost nothing in a bound PVC can change.
    pvcs = {name_of(pvc): pvc for pvc in kubectl.get("persistentvolumeclaims")}
    bound = [each for each in objects if kind_of(each) == PVC and name_of(each) in pvcs]
    differing = [name_of(each) for each in bound if not each["spec"].items() <= pvcs[name_of(each)]["spec"].items()]
    # Kueue has edited an admitted workload's template, and undoing that would be refused.
    admitted = [gang.manifest for gang in gangs] if existing and existing.is_queued and not restarts else []
    labels = labels_of(gangs[0].manifest)
    is_new = labels.get(manifests.EXPERIMENT) not in (None, *(each.experiment for each in revisions))
    unfinished = [each for each in revisions[-1:] if each.experiment and not each.has_succeeded]
    return Plan(
        name=gangs[0].name,
        run=run,
        objects=[each for each in objects if each not in bound and each not in admitted],
        kept_pvcs=differing,
        existing=existing,
        restarts=restarts,
        older=[each for each in revisions if each is not existing and not each.is_over],
        left_behind=unfinished[0] if unfinished and is_new else None,
        skips_its_queue=manifests.KUEUE_QUEUE in labels and KUEUE_WORKLOADS not in kubectl.resources,
    )


def dry_run(kubectl: Kubectl, plan: Plan) -> None:
    """Has the server validate the objects, and changes nothing."""
    catalog = Catalog(plan.objects)
    # One that is made anew was accepted before, and Kubeflow refuses a TrainJob until its runtime exists.
    checked = [
        each for each in plan.objects if not (kind_of(each) in APIS and (plan.restarts or runtime_of(each, catalog)))
    ]
    if checked:
        kubectl.run(*_APPLY, "--dry-run=server", objects=checked)


def carry_out(kubectl: Kubectl, plan: Plan) -> None:
    if plan.existing and plan.restarts:
        delete_workloads(kubectl, [plan.existing])
        kubectl.delete(plan.existing.records, seconds=MARGIN_SECONDS)
    # The workloads go last, and not at all if something that they need was refused.
    for are_workloads in (False, True):
        if objects := [each for each in plan.objects if (kind_of(each) in APIS) == are_workloads]:
            kubectl.run(*_APPLY, objects=objects)
