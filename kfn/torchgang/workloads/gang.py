"""What every workload API comes down to: groups of pods that train together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from torchgang.kube.objects import FieldPath, Object, annotations_of, integer, labels_of, mapping, mappings, text
from torchgang.kube.resources import gpus_of
from torchgang_runtime import contract

from .api import LiveState, WorkloadApi

FailureAction = Literal["ignore", "count", "fail"]
# A worker takes part in training. A launcher starts the workers' processes over ssh, and may be one of them.
# A helper, such as a download, is none of the ranks.
Role = Literal["worker", "launcher", "helper"]

# What Kubeflow's controllers and our base call the container that trains.
_MAIN_NAMES = ("trainer", "node", "pytorch", "tensorflow")


def container_that_trains(pod: Object) -> int:
    """The position of the first with GPUs or a customary name, or else of the first."""
    ranked = [(not gpus_of(each), text(each, "name") not in _MAIN_NAMES) for each in mappings(pod, "containers")]
    return ranked.index(min(ranked)) if ranked else 0


@dataclass(frozen=True, kw_only=True)
class PodIdentity:
    """What a controller adds to the template to make pod i."""

    hostname: str
    subdomain: str | None
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    env: Mapping[str, str]  # comes after the template's, so $(NAME) finds it only in command and args
    env_wins: bool = False  # over a variable of the same name in the template
    name_is_hostname: bool = False  # a Job's pod has a random suffix


@dataclass(frozen=True, kw_only=True)
class ReplicaGroup:
    name: str = ""
    template: Mapping[str, Any]  # with the controller's defaults, volumes and mounts
    size: int
    at_once: int  # how many of its pods the controller runs at the same time
    identity: Callable[[int], PodIdentity]
    role: Role = "worker"
    indexed: bool = True  # whether its pods have stable numbers and names
    depends_on: tuple[str, ...] = ()  # the groups that must be ready or complete before its pods are made
    job: Object | None = None  # metadata and spec of the batch Job that makes its pods
    source: Object  # the object in which the template is written,
    path: FieldPath  # and where

    @property
    def pod(self) -> dict[str, Any]:
        return mapping(self.template, "spec")

    @cached_property
    def container_index(self) -> int:
        return container_that_trains(self.pod)

    @property
    def container(self) -> dict[str, Any]:
        return mapping(self.pod, "containers", self.container_index)

    def labels(self, index: int) -> dict[str, str]:
        return {**labels_of(self.template), **self.identity(index).labels}

    def annotations(self, index: int) -> dict[str, str]:
        return {**annotations_of(self.template), **self.identity(index).annotations}


@dataclass(frozen=True, kw_only=True)
class Gang:
    api: WorkloadApi
    manifest: Object
    name: str
    namespace: str
    groups: tuple[ReplicaGroup, ...]
    pod_labels: Mapping[str, str]  # all its pods have these, and no others do
    # What the controller makes of a failed pod, given its exit status and whether it was evicted.
    failure_policy: Callable[[int, bool], FailureAction]
    retries: int
    retries_are_per_pod: bool
    deadline_seconds: int | None
    restarts_together: bool = False  # a failed pod makes the controller replace all of them
    ends_with: tuple[str, ...] = ()  # the groups whose success ends it; with none, all must succeed
    ends_early: bool = False  # once some of its pods have succeeded, of whatever group
    supplied: tuple[Object, ...] = ()  # the Services, ConfigMaps and PodGroups that the controller makes
    # By what it is, each name that the controller derives and that must fit 63 characters.
    derived_names: Mapping[str, str] = field(default_factory=dict)
    slots: int | None = None  # in the MPI hostfile that the controller writes
    partial: bool = False  # its runtime is defined elsewhere, so most of each pod is unknown

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)

    @cached_property
    def minimum(self) -> int | None:
        """The fewest pods that our launcher goes on with, if it is told that it may do without some."""
        variables = (each for group in self.groups[:1] for each in mappings(group.container, "env"))
        return next((integer(each, "value") for each in variables if text(each, "name") == contract.MIN_NODES), None)

    @property
    def live(self) -> LiveState:
        return self.api.live_state(self.manifest)
