"""Applies a run's objects, and starts afresh a revision that has failed or was stopped."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgang.cluster.model.experiments import Experiment, newest_finished, to_go_on_in
from torchgang.cluster.model.queues import KUEUE_WORKLOADS, never_starts
from torchgang.cluster.model.revisions import MARGIN_SECONDS, SUBMITTED, Revision, all_revisions, by_revision, current
from torchgang.cluster.model.status import read_event
from torchgang.errors import InputError
from torchgang.format import nothing_trained
from torchgang.kube import manifests
from torchgang.kube.catalog import PVC, Catalog
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import Object, annotations_of, dig, kind_of, labels_of, name_of, namespace_of
from torchgang.kube.trials import in_order
from torchgang.programs.kubectl import Kubectl
from torchgang.render.sendable import first_weights
from torchgang.workloads import APIS, read_gangs
from torchgang.workloads.trainjob import runtime_of
from torchgang_runtime import contract

from .delete import delete_workloads
from .experiments import experiments_on_volume
from .helper_pod import NoVolume, volume_of

# Server-side, since the client's copy in an annotation would overflow for a large ConfigMap.
_APPLY = ("apply", "--server-side", "--force-conflicts", "--field-manager=torchgang")
_NOTHING_TO_LOSE_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class PlannedRevision:
    wanted: Revision  # as the manifests have it
    existing: Revision | None
    restarts: bool

    @property
    def action(self) -> str:
        return "resumed" if self.restarts else "unchanged" if self.existing else "submitted"


@dataclass(frozen=True, kw_only=True)
class Plan:
    run: str
    revisions: list[PlannedRevision]  # one, or one for each trial of a sweep
    objects: list[Object]
    kept_pvcs: list[str]  # that exist, and differ from the manifests
    older: list[Revision]  # that still run or wait
    other_trials: list[Revision]  # likewise, of the same sweep, with values that the manifests do not list
    left_behind: list[Revision]  # the last ones, if they are unfinished and these begin new experiments
    predecessor: Revision | None  # one of the last ones, finished or not, if these begin new experiments
    skips_its_queue: bool
    touched: list[Revision]  # those that it replaces, restarts or may stop
    pvcs: list[Object]  # as they are, or will be
    output_pvc: Object | None  # likewise

    @property
    def restarted(self) -> list[Revision]:
        return [each.existing for each in self.revisions if each.existing and each.restarts]

    @property
    def needs_its_code(self) -> bool:
        return not all(each.existing and each.existing.has_succeeded for each in self.revisions)

    def in_the_way(self, *, continues: bool, stop_older: bool | None) -> tuple[list[Revision], list[Revision]]:
        """The revisions that are stopped unasked, and those that are the user's to decide on."""
        # One of the same experiment would be superseded anyway, and may hold the GPUs that this one needs.
        taken_over = {each.wanted.experiment for each in self.revisions if continues and stop_older is None}
        others = [each for each in self.older if each.experiment not in taken_over]
        return [each for each in self.older if each not in others], others + (self.other_trials if stop_older else [])


def in_own_namespace(kubectl: Kubectl, objects: Sequence[Object]) -> Kubectl:
    written = sorted(set(filter(None, map(namespace_of, objects))))
    if len(written) > 1:
        raise InputError(f"the manifests are for several namespaces: {', '.join(written)}. Submit one run at a time.")
    if written and kubectl.given_namespace not in (None, written[0]):
        raise InputError(
            f"the manifests are for the namespace {written[0]}, not {kubectl.given_namespace}. Leave out -n."
        )
    return kubectl.within(written[0]) if written else kubectl


def earlier_experiments(
    kubectl: Kubectl, say: Callable[[str], None], run: str, objects: list[Manifest]
) -> Iterator[list[tuple[str, dict[str, Any]]]]:
    kubectl = in_own_namespace(kubectl, objects)
    revisions = [each for each in all_revisions(kubectl) if each.run == run]
    # Only the volume tells whether one that has failed had saved anything.
    if not any(each.failure for each in current(revisions)):
        yield [(each.experiment, each.trial) for each in revisions if each.experiment]
    # A deleted run's experiments are still on its volume, if that exists.
    yield to_go_on_in(_experiments_beside(kubectl, say, run, objects))


def finished_on_volume(kubectl: Kubectl, say: Callable[[str], None], run: str, objects: list[Manifest]) -> str:
    return newest_finished(run, _experiments_beside(kubectl, say, run, objects))


def absent_sources(kubectl: Kubectl, say: Callable[[str], None], objects: list[Manifest]) -> Iterator[str]:
    """The experiments that `initFrom` names, and that neither a workload nor the volume has."""
    sources = set() if revisions_in(objects)[0].trains_elsewhere else first_weights(objects)
    unknown = sources and sources - {f"{each.run}/{each.experiment}" for each in all_revisions(kubectl)}
    for run in sorted({each.partition("/")[0] for each in unknown}):
        with contextlib.suppress(InputError):  # the launcher will know
            stored = {f"{run}/{each.name}" for each in _experiments_beside(kubectl, say, run, objects)}
            yield from sorted(each for each in unknown - stored if each.startswith(f"{run}/"))


def _experiments_beside(
    kubectl: Kubectl, say: Callable[[str], None], run: str, objects: list[Manifest]
) -> list[Experiment]:
    """Those of `run`, on the output volume of these objects."""
    kubectl, own = in_own_namespace(kubectl, objects), revisions_in(objects)[0]
    # What a helper pod needs of a revision, such as its ServiceAccount, is there only once that has been applied.
    source = volume_of(own, "output").source
    applied = [
        each for each in all_revisions(kubectl) if each.run == run and volume_of(each, "output").source == source
    ]
    with contextlib.suppress(NoVolume):
        return experiments_on_volume(kubectl, run, applied or [own], say)
    return []


def remembering(
    objects: list[Manifest], path: Path, overrides: Sequence[str], *, continues: bool, pins_source: bool = False
) -> list[Manifest]:
    """The objects, with the arguments that submit them again noted on the workloads, for advice to quote.

    Those hold from any directory, and whichever experiment is the newest by then.
    """
    experiments = sorted({labels_of(each).get(manifests.EXPERIMENT, "") for each in objects} - {""})
    if continues and len(experiments) == 1 and not any(each.startswith("experiment=") for each in overrides):
        overrides = [*overrides, f"experiment={experiments[0]}"]
    # The run that `initFrom` names may finish another experiment.
    if len(sources := first_weights(objects)) == 1 and pins_source:
        overrides = [*overrides, f"initFrom={sources.pop()}"]
    flags = [word for override in overrides for word in ("--set", override)]
    arguments = ["submit", str(path.resolve()), *flags, *["--continue"] * continues]

    return noting(objects, SUBMITTED, json.dumps(arguments))


def noting(objects: list[Manifest], key: str, value: str) -> list[Manifest]:
    """With that annotation on the workloads."""

    def noted(workload: Manifest) -> Manifest:
        return {**workload, "metadata": workload["metadata"] | {"annotations": annotations_of(workload) | {key: value}}}

    return [noted(each) if kind_of(each) in APIS and manifests.ROLE in labels_of(each) else each for each in objects]


def revisions_in(objects: Sequence[Object]) -> list[Revision]:
    """Of the one run that the manifests hold, before it is applied."""
    gangs = [gang for gang in read_gangs(objects, uid="") if manifests.ROLE in labels_of(gang.manifest)]
    revisions = [Revision(*key, tuple(own)) for key, own in by_revision(gangs).items()]
    if len({each.run for each in revisions}) != 1:
        raise InputError("the manifests must hold exactly one torchgang run. Apply others with kubectl.")
    return sorted(revisions, key=lambda each: in_order(each.trial))


def plan(kubectl: Kubectl, objects: Sequence[Object]) -> Plan:
    wanted = revisions_in(objects)
    run = wanted[0].run
    # Once for each API and queue, however many trials there are.
    for gang in {
        (each.gangs[0].api.name, labels_of(each.workloads[0]).get(manifests.KUEUE_QUEUE)): each.gangs[0]
        for each in wanted
    }.values():
        if refusal := never_starts(kubectl, gang):
            raise InputError(f"nothing was submitted. {' '.join(refusal)}")
    revisions = [revision for revision in all_revisions(kubectl) if revision.run == run]
    for each in wanted:
        _refuse_idle_change(each, revisions)
    by_workload = {gang.name: revision for revision in revisions for gang in revision.gangs}
    existing = [
        next((by_workload[gang.name] for gang in each.gangs if gang.name in by_workload), None) for each in wanted
    ]
    planned = [
        PlannedRevision(wanted=each, existing=old, restarts=_restarts(each, old, adds_trials=None in existing))
        for each, old in zip(wanted, existing, strict=True)
    ]

    # Other runs share the PVCs, and almost nothing in a bound PVC can change.
    pvcs = {name_of(pvc): pvc for pvc in kubectl.get("persistentvolumeclaims")}
    bound = [each for each in objects if kind_of(each) == PVC and name_of(each) in pvcs]
    differing = [name_of(each) for each in bound if not each["spec"].items() <= pvcs[name_of(each)]["spec"].items()]
    # A bucket's volume is there if its PVC is bound, and few users may touch it.
    volumes = {dig(pvc, "spec", "volumeName") for pvc in pvcs.values() if dig(pvc, "status", "phase") == "Bound"}
    bound += [each for each in objects if each["kind"] == "PersistentVolume" and name_of(each) in volumes]
    # Kueue has edited an admitted workload's template, and undoing that would be refused.
    admitted = [
        workload
        for each in planned
        if each.existing and each.existing.is_queued and not each.restarts
        for workload in each.wanted.workloads
    ]
    known = {None, *(each.experiment for each in revisions)}
    afresh = [each.trial for each in wanted if each.experiment not in known]
    replaced = [each for each in current(revisions) if each.experiment and each.trial in afresh]
    same, listed = {each.name for each in existing if each}, [each.trial for each in wanted]
    going = [each for each in revisions if each.name not in same and not each.is_over]
    other_trials = [each for each in going if each.sweep and each.sweep == wanted[0].sweep and each.trial not in listed]
    own_pvcs = {name_of(each): pvcs.get(name_of(each), each) for each in objects if kind_of(each) == PVC}
    return Plan(
        run=run,
        revisions=planned,
        objects=[each for each in objects if each not in bound and each not in admitted],
        kept_pvcs=differing,
        older=[each for each in going if each not in other_trials],
        other_trials=other_trials,
        touched=[*current(revisions), *filter(None, existing), *going],
        pvcs=list(own_pvcs.values()),
        output_pvc=(pvcs | own_pvcs).get(volume_of(wanted[0], "output").claim),
        left_behind=[each for each in replaced if not each.has_succeeded and _may_have_saved(kubectl, each)],
        predecessor=next(iter(replaced), None),
        skips_its_queue=wanted[0].is_queued and KUEUE_WORKLOADS not in kubectl.resources,
    )


def _may_have_saved(kubectl: Kubectl, revision: Revision) -> bool:
    event = read_event(kubectl, revision, revision.read_pods(kubectl)) if revision.failure else None
    if event is None or event.progress:
        return event is None or bool(event.progress.saved)
    # A script that reports no steps saves where it likes.
    return event.cost.seconds > _NOTHING_TO_LOSE_SECONDS or bool(event.generation and not event.cost)


def _refuse_idle_change(wanted: Revision, revisions: list[Revision]) -> None:
    """`env` is no part of an experiment's name, so a change of it would end at once, and look like a success."""
    same = [each for each in revisions if each.experiment == wanted.experiment]
    if not (wanted.experiment and same and same[-1].has_succeeded) or wanted.variable(contract.REOPEN):
        return
    before, now = (json.loads(each.variable(contract.ENV_DIGESTS) or "{}") for each in (same[-1], wanted))
    # A revision of 0.2 has no digests, so there its values decide.
    names = (name for name in {*before, *now} if before.get(name) != now.get(name))
    if changed := sorted(name for name in names if before or same[-1].variable(name) != wanted.variable(name)):
        raise InputError(nothing_trained((f"env.{name}" for name in changed), wanted.experiment))


def _restarts(wanted: Revision, existing: Revision | None, *, adds_trials: bool) -> bool:
    """A value that is added to a sweep is no reason to try its failed trials again."""
    if existing is None or not existing.is_over or existing.has_succeeded or (adds_trials and existing.failure):
        return False
    return not (existing.is_suspended and all(dig(workload, "spec", "suspend") for workload in wanted.workloads))


def dry_run(kubectl: Kubectl, plan: Plan) -> None:
    """Has the server validate the objects, and changes nothing."""
    catalog = Catalog(plan.objects)
    # One that is made anew was accepted before, and Kubeflow refuses a TrainJob until its runtime exists.
    anew = {gang.name for revision in plan.restarted for gang in revision.gangs}
    checked = [
        each
        for each in plan.objects
        if not (kind_of(each) in APIS and (name_of(each) in anew or runtime_of(each, catalog)))
    ]
    if checked:
        kubectl.run(*_APPLY, "--dry-run=server", objects=checked)


def carry_out(kubectl: Kubectl, plan: Plan) -> None:
    delete_workloads(kubectl, plan.restarted)
    kubectl.delete([record for revision in plan.restarted for record in revision.records], seconds=MARGIN_SECONDS)
    # The workloads go last, and not at all if something that they need was refused.
    for are_workloads in (False, True):
        if objects := [each for each in plan.objects if (kind_of(each) in APIS) == are_workloads]:
            kubectl.run(*_APPLY, objects=objects)
