"""Finds runs, ours by their labels and anyone's by name, and tells what state each revision is in."""

import contextlib
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from torchgang.errors import InputError, suggest
from torchgang.kube import manifests
from torchgang.kube.catalog import CONFIG_MAP, Catalog
from torchgang.kube.manifests import KUEUE_QUEUE
from torchgang.kube.objects import (
    Object,
    annotations_of,
    created,
    integer,
    is_going,
    kind_of,
    labels_of,
    mappings,
    name_of,
    namespace_of,
    text,
    texts,
    uid_of,
)
from torchgang.kube.trials import SWEEP, describe_trial, in_order, trial_key, trial_of
from torchgang.programs.kubectl import Forbidden, Kubectl
from torchgang.workloads import APIS, read_gang
from torchgang.workloads.builders import MOST_HOSTS
from torchgang.workloads.gang import Gang, ReplicaGroup
from torchgang.workloads.queueing import is_left_to_multikueue
from torchgang_runtime import contract

from .pods import LivePod, live_pod

RunState = Literal["Queued", "Pending", "Running", "Stopping", "Stopped", "Succeeded", "Failed"]

STOPPED = "torchgang.dev/stopped"  # an annotation, which holds the launcher's last event
ENDED = "torchgang.dev/ended"  # likewise, once it has been read from the volume
SUBMITTED = "torchgang.dev/submitted"  # an annotation: the arguments that submit it again, as JSON
OWNER = "torchgang.dev/owner"  # an annotation: who has submitted it
RECORD = "record"  # the role of a ConfigMap that stands for a workload which had to be deleted to stop it
MARGIN_SECONDS = 60
WORKLOADS = [api.resource for api in APIS.values()]
_SHORT_KINDS = {name: api.resource for api in APIS.values() for name in api.short_names}
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)


class NoSuchRun(InputError):
    """`name` is set if it can be that of a run which has been deleted."""

    def __init__(self, message: str, name: str | None) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Revision:
    run: str
    name: str
    gangs: tuple[Gang, ...]  # more than one if its node groups are Jobs of their own
    records: tuple[Object, ...] = ()

    @property
    def workloads(self) -> list[Object]:
        return [gang.manifest for gang in self.gangs]

    @property
    def experiment(self) -> str | None:
        """Unknown with the plain overlays, where the launcher names it."""
        return labels_of(self.workloads[0]).get(manifests.EXPERIMENT)

    @property
    def trial(self) -> dict[str, Any]:
        """Its values by path, if it is part of a sweep."""
        return trial_of(self.workloads[0])

    @property
    def title(self) -> str:
        return f"{self.name} ({describe_trial(self.trial)})" if self.trial else self.name

    @property
    def sweep(self) -> str | None:
        """The same for all the trials of one sweep."""
        return annotations_of(self.workloads[0]).get(SWEEP)

    @property
    def owner(self) -> str | None:
        """Unknown if it came by another route than `submit` and `run`."""
        return annotations_of(self.workloads[0]).get(OWNER)

    @property
    def submitted_with(self) -> list[str]:
        """The arguments that submit it again, or none if it came by another route."""
        try:
            words = texts(json.loads(annotations_of(self.workloads[0]).get(SUBMITTED, "[]")))
        except ValueError:
            return []
        return words if "".join(words).isprintable() else []

    def again(self, flags: str) -> str:
        """What follows "submit it" in advice: with the command, if that is known. `flags` are kubectl's."""
        words = self.submitted_with
        return f"again with `torchgang {shlex.join(words)}{flags}`" if words else "again"

    @property
    def is_ours(self) -> bool:
        return manifests.ROLE in labels_of(self.workloads[0])

    @property
    def trains_elsewhere(self) -> bool:
        """On a worker cluster of MultiKueue, whose volumes are seldom this cluster's."""
        return is_left_to_multikueue(self.workloads[0])

    @property
    def pod_groups(self) -> list[tuple[str, ReplicaGroup]]:
        return [(group.name or self._short(gang), group) for gang in self.gangs for group in gang.groups]

    @property
    def pod_labels(self) -> dict[int, str]:
        """By the launcher's number for each pod, which counts through all groups."""
        labels: dict[int, str] = {}
        for name, group in self.pod_groups:
            env = {text(each, "name"): each for each in mappings(group.container, "env")}
            first = integer(env, contract.FIRST_POD, "value") or 0
            prefix = f"{name}-" if len(self.pod_groups) > 1 else ""
            labels |= {first + index: f"{prefix}{index}" for index in range(min(group.size, MOST_HOSTS))}
        return labels

    @property
    def size(self) -> int:
        """The pods that train, and should all be there at once."""
        groups = (group for gang in self.gangs for group in gang.groups if group.role != "helper")
        return sum(min(group.size, group.at_once) for group in groups)

    def variable(self, name: str) -> str:
        """As it is written for the first pod."""
        found = (each for _, group in self.pod_groups[:1] for each in mappings(group.container, "env"))
        return next((text(each, "value") for each in found if text(each, "name") == name), "")

    @property
    def is_elastic(self) -> bool:
        return self.gangs[0].minimum is not None

    @property
    def minimum(self) -> int:
        """The fewest pods that can train."""
        return self.gangs[0].minimum or self.size

    @property
    def created(self) -> datetime:
        return min(map(created, self.workloads))

    @property
    def grace_seconds(self) -> int:
        # A runtime that we cannot read may be one of ours, with 120 s.
        pods = ((group.pod, 120 if gang.partial else 30) for gang in self.gangs for group in gang.groups)
        graces = (integer(pod, "terminationGracePeriodSeconds") or default for pod, default in pods)
        return max(graces, default=0)

    @property
    def seconds_to_end(self) -> int:
        """How long its pods may take to go once they are told to."""
        return self.grace_seconds + MARGIN_SECONDS

    @property
    def is_queued(self) -> bool:
        return any(KUEUE_QUEUE in labels_of(workload) for workload in self.workloads)

    @property
    def is_suspended(self) -> bool:
        return any(gang.live.is_suspended for gang in self.gangs)

    @property
    def failure(self) -> Object | None:
        """The controller's reason and message."""
        return next(filter(None, (gang.live.failure for gang in self.gangs)), None)

    @property
    def has_succeeded(self) -> bool:
        return all(gang.live.has_succeeded for gang in self.gangs)

    @property
    def is_stopped(self) -> bool:
        aborted = any(gang.live.is_aborted for gang in self.gangs)
        marked = any(STOPPED in annotations_of(each) for each in self.workloads)
        going = any(map(is_going, self.workloads))
        return bool(self.records) or aborted or going or (self.is_suspended and (marked or not self.is_queued))

    @property
    def is_over(self) -> bool:
        return self.has_succeeded or self.failure is not None or self.is_stopped

    def state(self, pods: Sequence[LivePod]) -> RunState:
        # An elastic run's pod exits 0 only at the end. Its controller may still wait for one on a lost node.
        if self.has_succeeded or (self.is_elastic and any(pod.phase == "Succeeded" for pod in pods)):
            return "Succeeded"
        if self.failure:
            return "Failed"
        if self.is_stopped:
            return "Stopping" if not all(pod.has_ended for pod in pods) else "Stopped"
        if self.is_suspended:
            return "Queued"
        there = {pod.label for pod in pods if pod.phase == "Succeeded" or (pod.is_active and pod.phase == "Running")}
        # With MultiKueue the pods are on another cluster.
        elsewhere = all(is_left_to_multikueue(gang.manifest) and gang.live.is_ready for gang in self.gangs)
        return "Running" if len(there) >= self.minimum or elsewhere else "Pending"

    def pods_among(self, candidates: Sequence[Object]) -> list[LivePod]:
        """By group and index, and at one index the oldest first."""
        order = [name for name, _ in self.pod_groups]
        pods = [
            live_pod(pod, gang.api, default_group=self._short(gang), has_groups=len(order) > 1)
            for gang in self.gangs
            for pod in candidates
            if gang.pod_labels and gang.pod_labels.items() <= labels_of(pod).items() and created(pod) >= self.created
        ]
        rank = {name: number for number, name in enumerate(order)}
        return sorted(pods, key=lambda pod: (rank.get(pod.group, 0), pod.group, pod.index or 0, created(pod.manifest)))

    def read_pods(self, kubectl: Kubectl) -> list[LivePod]:
        selectors = [",".join(map("=".join, gang.pod_labels.items())) for gang in self.gangs]
        return self.pods_among([pod for each in selectors for pod in kubectl.get("pods", f"--selector={each}")])

    def _short(self, gang: Gang) -> str:
        return gang.name.removeprefix(f"{self.name}-")


def check_name(name: str) -> str:
    """It goes into label selectors and names a directory."""
    if not _LABEL_VALUE.fullmatch(name):
        raise InputError(f"{name!r} cannot be a run's name. `torchgang status` lists the runs.")
    return name


def _listed(kubectl: Kubectl, selector: str | None, *flags: str) -> list[Object]:
    terms = filter(None, [f"{manifests.ROLE} in (gang,{RECORD})", selector])
    return kubectl.get_permitted([*WORKLOADS, "configmaps"], f"--selector={','.join(terms)}", *flags)


def namespaces_with_runs(kubectl: Kubectl) -> list[str]:
    return sorted(set(map(namespace_of, _listed(kubectl, None, "--all-namespaces"))))


def all_revisions(kubectl: Kubectl, selector: str | None = None) -> list[Revision]:
    """Those of our runs, the oldest first."""
    found = _listed(kubectl, selector)
    records = {
        name_of(each): each for each in found if kind_of(each) == CONFIG_MAP and "workload" in each.get("data", {})
    }
    workloads = [each for each in found if kind_of(each) in APIS and not _is_child(each)]
    present = set(map(name_of, workloads))
    kept = [json.loads(record["data"]["workload"]) for record in records.values()]
    workloads += [each for each in kept if name_of(each) not in present]

    by_name = by_revision(_read(kubectl, workloads))

    def own_records(gangs: list[Gang]) -> tuple[Object, ...]:
        names = (record_name(gang.manifest) for gang in gangs if gang.name not in present)
        return tuple(records[name] for name in names if name in records)

    revisions = (Revision(*key, tuple(gangs), own_records(gangs)) for key, gangs in by_name.items())
    return sorted(revisions, key=lambda revision: (revision.created, not revision.is_over))


def by_revision(gangs: Sequence[Gang]) -> dict[tuple[str, str], list[Gang]]:
    """By the names of their run and their revision."""
    grouped: dict[tuple[str, str], list[Gang]] = {}
    for gang in gangs:
        marks = labels_of(gang.groups[0].template if gang.groups else {}) | labels_of(gang.manifest)
        key = marks.get(manifests.RUN, gang.name), marks.get(manifests.REVISION, gang.name)
        grouped.setdefault(key, []).append(gang)
    return grouped


def current(revisions: Sequence[Revision]) -> list[Revision]:
    """Of one run's revisions, those that its name stands for: the newest, or all the trials of its sweep."""
    if not revisions or not revisions[-1].trial:
        return list(revisions[-1:])
    newest = {trial_key(each.trial): each for each in revisions if each.sweep == revisions[-1].sweep}
    return sorted(newest.values(), key=lambda each: in_order(each.trial))


def older(revisions: Sequence[Revision]) -> list[Revision]:
    """Of one run's revisions, those that are not current."""
    names = {each.name for each in current(revisions)}
    return [each for each in revisions if each.name not in names]


def record_name(workload: Object) -> str:
    return f"{name_of(workload)}-stopped"


def find(kubectl: Kubectl, name: str) -> Revision:
    return find_all(kubectl, name)[-1]


def find_all(kubectl: Kubectl, name: str) -> list[Revision]:
    """A run's current revisions, a revision, or anyone's workload, as NAME or KIND/NAME."""
    kind, _, bare = name.rpartition("/")
    check_name(bare)
    ours = [] if kind else all_revisions(kubectl)
    if found := [each for each in ours if bare == each.run] or [each for each in ours if bare == each.name]:
        return current(found)
    resources = _resources_for(kubectl, kind.lower()) if kind else WORKLOADS
    named = kubectl.get_permitted(resources, f"--field-selector=metadata.name={bare}")
    # A TrainJob's JobSet has its name.
    workloads = [each for each in named if not _is_child(each)] or named
    if not workloads:
        hint = suggest(bare, {each.run: None for each in ours}) if ours else "Choose another namespace with -n."
        message = f"there is no run or workload {name} in the namespace {kubectl.namespace}. {hint}"
        raise NoSuchRun(message, None if kind else bare)
    if len(workloads) > 1:
        choices = " or ".join(f"{APIS[kind_of(each)].resource}/{bare}" for each in workloads)
        raise InputError(f"several workloads are called {bare}. Name one: {choices}.")
    return [Revision(bare, bare, tuple(_read(kubectl, workloads)))]


def refreshed(kubectl: Kubectl, revision: Revision) -> Revision | None:
    """None once it has been deleted."""
    live = [kubectl.get_named(gang.api.resource, gang.name) for gang in revision.gangs]
    workloads = [each for each in live if each]
    return Revision(revision.run, revision.name, tuple(_read(kubectl, workloads))) if workloads else None


def _resources_for(kubectl: Kubectl, kind: str) -> list[str]:
    word, _, group = _SHORT_KINDS.get(kind, kind).partition(".")
    plural = f"{word.removesuffix('s')}s"
    wanted = [each for each in WORKLOADS if (each == f"{plural}.{group}" if group else each.startswith(f"{plural}."))]
    if not wanted:
        raise InputError(f"{kind} is not a kind of workload. {suggest(kind, WORKLOADS)}")
    if not kubectl.resources & set(wanted):
        raise InputError(
            f"this cluster has no CRD for {wanted[0]}, so no such workload can exist. Install its controller."
        )
    return wanted


def _is_child(workload: Object) -> bool:
    return any(kind_of(owner) in APIS for owner in mappings(workload, "metadata", "ownerReferences"))


def _read(kubectl: Kubectl, workloads: Sequence[Object]) -> list[Gang]:
    referenced: list[Object] = []
    if references := sorted({resource for each in workloads for resource in APIS[kind_of(each)].references}):
        with contextlib.suppress(Forbidden):
            referenced = kubectl.get_permitted(references)
    catalog = Catalog(referenced)
    return [read_gang(workload, catalog, uid=uid_of(workload)) for workload in workloads]


def named(kubectl: Kubectl, revisions: Sequence[Revision], name: str) -> list[Revision]:
    """All the revisions of a run, or the one of that name."""
    found = [each for each in revisions if each.run == name] or [each for each in revisions if each.name == name]
    if not found:
        hint = suggest(name, {each.run: None for each in revisions}) if revisions else "Choose another with -n."
        raise InputError(f"there is no run {name} in the namespace {kubectl.namespace}. {hint}")
    return found
