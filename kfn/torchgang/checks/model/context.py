"""What a rule is shown: one workload, and the other objects around it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from torchgang.checks.inputs.stream import LinesDown
from torchgang.checks.unknown import is_known
from torchgang.kube.catalog import Catalog, Kind
from torchgang.kube.objects import FieldPath, Object, mappings, name_of, namespace_of, text, texts
from torchgang.workloads.gang import Gang, ReplicaGroup

from .launch import Launch
from .pod import Pod

Place = tuple[Object, FieldPath]

_SERVERS = {"tensorboard", "jupyter", "jupyter-lab", "etcd", "redis-server", "mlflow"}
_BENCHMARK = re.compile(
    r"(?<![a-z])(bench|[nr]ccl[-_]?tests?|all[-_]?reduce|osu_|synthetic|hpl\b|hpcg|fi_info)|_perf$", re.IGNORECASE
)
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|0\.0\.0\.0|::1?")


@dataclass
class Index:
    """What ties workloads together, counted over all the input."""

    members: Counter[tuple[Kind, str]] = field(default_factory=Counter)  # pods, by the pod group that they join
    callers: dict[str, set[str]] = field(default_factory=dict)  # workloads, by the first part of their head's address
    syncs: list[Object] = field(default_factory=list)  # Argo CD's Applications and Flux's Kustomizations
    hosts: set[str] = field(default_factory=set)  # the names of bare Pods, and of the first pod of each group


@dataclass
class Context:
    """The objects of one file or kustomization."""

    catalog: Catalog
    index: Index
    under_gitops: bool
    is_template: bool = False  # so a $NAME may be filled in before it is applied
    gangs: list[Gang] = field(default_factory=list)
    complete: Collection[Kind] = ()  # the kinds of which the cluster has no more than these


def is_loopback(host: str) -> bool:
    return _LOOPBACK.fullmatch(host) is not None


class Target:
    def __init__(self, gang: Gang, context: Context) -> None:
        self.gang, self.context = gang, context
        self.catalog = Catalog(gang.supplied, context.catalog)
        firsts = [Pod(gang, group, 0, self.catalog) for group in gang.groups if group.size]
        self.firsts = [
            Pod(gang, replace(pod.group, role="helper"), 0, self.catalog) if _is_no_rank(pod, firsts) else pod
            for pod in firsts
        ]
        self.groups = [pod.group for pod in self.firsts]
        # Pods of a group differ only in their number, so these three show what all would.
        self.pods = [
            Pod(gang, pod.group, index, self.catalog) if index else pod
            for pod in self.firsts
            for index in sorted({0, min(1, pod.group.size - 1), pod.group.size - 1})
        ]

    def find(self, kind: Kind, name: str) -> Object | None:
        return self.catalog.find(kind, name, namespace_of(self.gang.manifest))

    def is_supplied(self, manifest: Object) -> bool:
        return any(manifest is each for each in self.gang.supplied)

    @cached_property
    def launches(self) -> list[tuple[Pod, Launch]]:
        return [(pod, pod.launch) for pod in self.pods if pod.launch and pod.group.role != "helper"]

    @cached_property
    def peers(self) -> list[tuple[Pod, Launch]]:
        """The pods that find each other at a head's address, as MPI's do not."""
        return [(pod, launch) for pod, launch in self.launches if not launch.over_ssh]

    @cached_property
    def nodes(self) -> int:
        return sum(pod.group.size for pod, _ in self.peers if pod.index == 0)

    @cached_property
    def heads(self) -> set[str]:
        hosts = (launch.host for _, launch in self.peers if not launch.standalone)
        return {host for host in hosts if host and is_known(host) and not is_loopback(host)}

    @cached_property
    def trains_together(self) -> bool:
        """Whether the pods are meant to train as one, and are not a sweep of runs on one node each."""
        if any(launch.over_ssh for _, launch in self.launches) or self.gang.api.only_trains:
            return True
        addresses = [launch.host or pod.env.get("MASTER_ADDR") for pod, launch in self.peers if not launch.standalone]
        counts = [launch.node_range for _, launch in self.peers if not launch.standalone]
        named = {address for address in addresses if address and not is_loopback(address)}
        # Pods that each name themselves have no rendezvous.
        own = {pod.identity.hostname for pod, _ in self.peers}
        shared = bool(named) and (len(own) < 2 or not own <= {address.partition(".")[0] for address in named})
        return shared or any(bounds and bounds[1] > 1 for bounds in counts) or self.is_tensorflow

    @cached_property
    def is_tensorflow(self) -> bool:
        return any("TF_CONFIG" in env for pod in self.firsts for env in (pod.env, *(one.env for one in pod.commands)))

    @cached_property
    def needs_its_peers(self) -> bool:
        return self.trains_together or self.supervised

    @cached_property
    def trains(self) -> bool:
        return bool(self.launches) or self.needs_its_peers

    @cached_property
    def is_benchmark(self) -> bool:
        """It measures the machines, and has nothing to save."""
        words = [word for pod in self.firsts for word in pod.words if " " not in word and "=" not in word]
        names = [self.gang.name, *(word.rpartition("/")[2] for word in words if "cudnn" not in word)]
        return not self.supervised and any(map(_BENCHMARK.search, names))

    @cached_property
    def supervised(self) -> bool:
        return any(pod.supervised for pod in self.firsts)

    @cached_property
    def has_outside_peers(self) -> bool:
        """Whether another workload of the input gathers at the same head."""
        return any(len(self.context.index.callers.get(head.partition(".")[0], ())) > 1 for head in self.heads)

    def at(self, *path: str | int) -> Place:
        return self.gang.manifest, path

    def at_template(self, group: ReplicaGroup, *path: str | int) -> Place:
        return group.source, (*group.path, *path)

    def at_job(self, group: ReplicaGroup, *path: str | int) -> Place:
        """In the batch Job, or the Job template, that makes the group's pods."""
        return group.source, (*group.path[:-2], *path)

    def at_container(self, group: ReplicaGroup, key: str, *path: str | int) -> Place:
        if elsewhere := self.gang.api.container_field(self.gang.manifest, key, self.gang.partial):
            return self.at(*elsewhere)
        return self.at_template(group, "spec", "containers", group.container_index, key, *path)

    def at_setting(self, pod: Pod, *names: str) -> Place:
        """The word or the variable that mentions the first name that any does, or else the command."""
        container = pod.group.container
        keys = [key for key in ("command", "args") if container.get(key)]
        for name in names:
            pattern = re.compile(re.escape(name).replace("_", "[-_]"), re.IGNORECASE)
            for key in keys:
                for number, word in enumerate(texts(container, key)):
                    if found := pattern.search(word):
                        below = word.count("\n", 0, found.start())
                        return self.at_container(pod.group, key, number, *[LinesDown(below)] * bool(below))
            for number, variable in enumerate(mappings(container, "env")):
                if pattern.search(f"{text(variable, 'name')}={text(variable, 'value')}"):
                    return self.at_container(pod.group, "env", number)
        return self.at_container(pod.group, keys[-1] if keys else "name")


def _is_no_rank(pod: Pod, firsts: list[Pod]) -> bool:
    """A dashboard or a store beside the ranks, which gets some of their variables from the controller."""
    if (
        len(firsts) < 2
        or pod.group.role != "worker"
        or (pod.launch and pod.launch.command and pod.launch.tool != "variables")
    ):
        return False
    is_left_out = "RANK" not in pod.env and any("RANK" in other.identity.env for other in firsts)
    return is_left_out or (bool(pod.commands) and pod.commands[-1].program in _SERVERS)


def describe(manifest: Object) -> str:
    return f"{text(manifest, 'kind')}/{text(manifest, 'metadata', 'generateName') or name_of(manifest)}"


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))
