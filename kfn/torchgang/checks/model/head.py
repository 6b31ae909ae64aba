"""What the cluster's DNS would answer for the address at which the pods gather."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from torchgang.checks.unknown import UNKNOWN, is_known
from torchgang.kube.catalog import SERVICE
from torchgang.kube.objects import Object, dig, mappings, namespace_of, text, text_map
from torchgang.workloads.gang import ReplicaGroup

from .context import Place, Target, is_loopback
from .launch import Launch
from .pod import Pod

PodPosition = tuple[ReplicaGroup, int]
ADDRESS_NAMES = ("master_addr", "rdzv_endpoint", "main_process_ip", "main_address")


@dataclass(frozen=True, kw_only=True)
class Head:
    address: str
    target: Target
    caller: Pod
    launch: Launch
    hostname: str | None  # None if the address is a Service's
    member: PodPosition | None  # the pod of this gang that has that host name
    service_name: str | None  # None if the address is a bare host name
    service: Object | None
    namespace: str | None
    is_full: bool  # in the form that a pod's /etc/hosts has for the pod itself

    @property
    def place(self) -> Place:
        name = self.hostname or self.service_name or ""
        return self.target.at_setting(self.caller, f"{name}.", *ADDRESS_NAMES, name)


@lru_cache(maxsize=1)
def heads(target: Target) -> list[Head]:
    return list(_heads(target))


def _heads(target: Target) -> Iterator[Head]:
    """Each known address once. Not one outside the cluster, or one that a pod resolves by other means."""
    seen = set()
    for pod, launch in target.peers:
        address, spec = launch.host, pod.group.pod
        if not address or address in seen or is_loopback(address) or launch.standalone or target.gang.partial:
            continue
        if (
            dig(spec, "hostAliases")
            or dig(spec, "dnsConfig", "searches")
            or target.nodes < 2
            or not target.trains_together
        ):
            continue
        seen.add(address)
        if head := _read(target, pod, launch, address):
            yield head


def _read(target: Target, pod: Pod, launch: Launch, address: str) -> Head | None:
    name, is_qualified, domain = f"{address.lower().rstrip('.')}.".partition(".svc.")
    parts = name.rstrip(".").split(".")
    namespace = None
    if (
        is_qualified
        or len(parts) == 3
        or (len(parts) == 2 and parts[1] == target.gang.namespace and not is_subdomain(target, parts[1]))
    ):
        namespace = parts.pop()
    if not 1 <= len(parts) <= 2 or not all(re.fullmatch(r"[a-z][a-z0-9-]*", part) for part in parts):
        return None
    if not is_known(address.partition(".")[0].replace(UNKNOWN, "$x")):
        return None
    member = member_named(target, parts[0])
    names_service = target.catalog.has(SERVICE, parts[0]) and not (len(parts) == 2 and is_subdomain(target, parts[1]))
    if names_service and len(parts) == 2:
        namespace = parts.pop()
    is_service = len(parts) == 1 and (names_service or member is None)
    service_name = parts[-1] if is_service or len(parts) == 2 else None
    return Head(
        address=address.replace(UNKNOWN, "*"),
        caller=pod,
        launch=launch,
        target=target,
        hostname=None if is_service else parts[0],
        member=None if is_service else member,
        service_name=service_name,
        service=target.find(SERVICE, service_name) if service_name else None,
        namespace=namespace if namespace and is_known(namespace) else None,
        is_full=bool(domain),
    )


def is_subdomain(target: Target, name: str) -> bool:
    return any(pod.identity.subdomain == name for pod in target.firsts)


def is_elsewhere(target: Target, head: Head) -> bool:
    own = namespace_of(target.gang.manifest)
    return bool(head.namespace and own and is_known(own) and head.namespace != own)


def member_named(target: Target, hostname: str) -> PodPosition | None:
    numbers = [int(number) for number in re.findall(r"-(\d{1,9})\b", hostname)][-2:]
    for group in target.groups:
        # In a JobSet the last two numbers are the Job's and the pod's.
        per_job = dig(group.job, "spec", "completions") or dig(group.job, "spec", "parallelism") or 1
        within = [numbers[0] * per_job + numbers[1]] if len(numbers) == 2 and isinstance(per_job, int) else []
        for index in [0, *numbers[-1:], *within]:
            if index < group.size and group.identity(index).hostname == hostname:
                return group, index
    return None


def is_headless(service: Object) -> bool:
    return text(service, "spec", "clusterIP") == "None" or dig(service, "spec", "clusterIPs") == ["None"]


def selector_of(service: Object) -> dict[str, str]:
    """Empty if its endpoints are managed by other means, or if it is still a template."""
    selector = text_map(service, "spec", "selector")
    return selector if all(map(is_known, [*selector, *selector.values()])) else {}


def selects(service: Object, group: ReplicaGroup, index: int) -> bool:
    selector, labels = selector_of(service), group.labels(index)
    matches = (key in labels and (labels[key] == value or not is_known(labels[key])) for key, value in selector.items())
    return bool(selector) and all(matches)


def selected(target: Target, service: Object) -> list[Pod]:
    return [pod for pod in target.pods if selects(service, pod.group, pod.index)]


def needs_readiness(service: Object) -> bool:
    legacy = text(service, "metadata", "annotations", "service.alpha.kubernetes.io/tolerate-unready-endpoints")
    return dig(service, "spec", "publishNotReadyAddresses") is not True and legacy != "true"


def has_readiness_probe(group: ReplicaGroup) -> bool:
    return any(each.get("readinessProbe") or each.get("startupProbe") for each in mappings(group.pod, "containers"))


def is_whole(target: Target) -> bool:
    """Whether all the nodes are in this workload. A head and its workers are often two, in two files."""
    if not target.gang.api.has_one_group:
        return target.nodes == sum(group.size for group in target.groups if group.role != "helper")
    hosts_head = any(head.member or (head.service and selected(target, head.service)) for head in heads(target))
    return target.nodes > 1 and hosts_head and not target.has_outside_peers
