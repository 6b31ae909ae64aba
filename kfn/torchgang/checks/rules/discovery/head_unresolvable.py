"""The address at which the pods gather leads nowhere: it is a bare pod name, a pod that does not exist, a name under
another subdomain or namespace, each pod's own loopback, name or IP, or not given at all. Every other pod waits until
it times out. A plain `MASTER_ADDR` variable does not configure torchrun."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target, is_loopback, listed
from torchgang.checks.model.head import ADDRESS_NAMES, Head, heads, is_elsewhere, is_headless, is_subdomain, selected
from torchgang.checks.model.launch import Launch
from torchgang.checks.model.pod import Pod
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import OWN_ADDRESS, is_known
from torchgang.kube.catalog import SERVICE
from torchgang.kube.objects import integer, text


def check_gang(target: Target) -> Iterator[Fault]:
    if fault := _never_named(target):
        yield fault
        return
    for head in heads(target):
        if fault := _wrong_name(target, head) or _wrong_resolver(target, head) or _renamed(target, head):
            yield fault


def _never_named(target: Target) -> Fault | None:
    local = [
        (pod, launch)
        for pod, launch in target.peers
        if (_is_itself(pod, launch.host) if launch.host else not launch.is_open and is_known(launch.backend))
        if not launch.standalone and not pod.supervised
        if _expects_other_pods(pod, launch)
    ]
    # The head itself may use its own address.
    if len(local) < 2:
        return None
    pod, launch = local[-1]
    address = launch.host or "localhost"
    where = f"{address}, which is itself" if is_loopback(address) else "its own address"
    ignored = f" {launch.tool} does not read MASTER_ADDR." if not launch.host and "MASTER_ADDR" in pod.env else ""
    return Fault(
        target.at_setting(pod, *ADDRESS_NAMES, launch.tool),
        f"Each pod looks for the others at {where}, so the rendezvous never completes.{ignored}",
        _name_the_first(target, launch),
        # A script that is not read here may set the variable itself.
        proven=launch.command is not None and (launch.host is not None or launch.tool != "lightning"),
    )


def _is_itself(pod: Pod, host: str) -> bool:
    is_own_name = host.partition(".")[0] == pod.identity.hostname and not pod.group.pod.get("hostname")
    return is_loopback(host) or host in (OWN_ADDRESS, "$(hostname)") or is_own_name


def _name_the_first(target: Target, launch: Launch) -> str:
    """Every step that it takes for the first pod to have a name, and for all to use it."""
    group, first = (pod := target.peers[0][0]).group, pod.identity
    subdomain = first.subdomain or text(group.pod, "subdomain") or target.gang.name
    has_own_service = target.catalog.has(SERVICE, first.hostname)
    steps = [] if group.indexed else ["set `completionMode: Indexed`"]
    if not has_own_service and target.gang.api.needs_volcano and not first.subdomain:
        steps.append("list the svc plugin")
    elif not has_own_service:
        steps += [] if first.subdomain or "subdomain" in group.pod else [f"set `subdomain: {subdomain}` in the pod"]
        if not ((service := target.find(SERVICE, subdomain)) and is_headless(service)):
            selector = ", ".join(f"{key}={value}" for key, value in target.gang.pod_labels.items())
            steps.append(
                f"add a headless Service {subdomain} that selects {selector} and publishes pods that are not ready"
            )
    address = first.hostname if has_own_service else f"{first.hostname}.{subdomain}"
    if launch.spelling.host == "--rdzv-endpoint":
        address += f":{integer(launch.port) or 29400}"
    return f"Give every pod {launch.spelling.host}={address}{f'. For that name, {listed(steps)}' if steps else ''}."


def _expects_other_pods(pod: Pod, launch: Launch) -> bool:
    if launch.tool == "variables":
        return (integer(launch.world_size) or 0) > max(pod.gpus, 1) and integer(launch.rank) is not None
    return (launch.node_range or (1, 1))[0] > 1


def _wrong_resolver(target: Target, head: Head) -> Fault | None:
    group = head.caller.group
    policy = text(group.pod, "dnsPolicy") or "ClusterFirst"
    asks_the_node = policy == "Default" or (policy == "ClusterFirst" and group.pod.get("hostNetwork") is True)
    if not asks_the_node or not (head.member or head.service):
        return None
    return Fault(
        target.at_template(group, "spec", "dnsPolicy"),
        f"The pods use their node's DNS, as any on the host's network do by default, and it lacks {head.address}.",
        "Set `dnsPolicy: ClusterFirstWithHostNet`.",
        # Some clouds' own DNS has the cluster's full names.
        proven=not head.is_full,
    )


def _renamed(target: Target, head: Head) -> Fault | None:
    """The address is that of the first pod of a workload with another name, as after a copy."""
    first, name = target.peers[0][0].identity, head.hostname or head.service_name or ""
    ending = first.hostname.removeprefix(target.gang.name)
    is_known_here = head.member or head.service or name in target.context.index.hosts
    if is_known_here or not re.fullmatch(r"-[a-z].*-0", ending) or not name.endswith(ending):
        return None
    if not is_known(target.gang.name) or not any(
        launch.node_range == (target.nodes,) * 2 for _, launch in target.peers
    ):
        return None
    address = ".".join(filter(None, [first.hostname, first.subdomain]))
    message = f"{head.address} names a pod of {name.removesuffix(ending)}, and this {target.gang.api} has another name."
    return Fault(head.place, message, f"Use {address}.", proven=False)


def _wrong_name(target: Target, head: Head) -> Fault | None:
    first = next(pod for pod, _ in target.peers).identity
    if head.member:
        group, index = head.member
        subdomain = group.identity(index).subdomain
        if not group.indexed:
            return None
        if subdomain and head.service_name != subdomain:
            message = f"{head.address} does not resolve: the pod's name in DNS is {head.hostname}.{subdomain}."
            return Fault(head.place, message, f"Use {head.hostname}.{subdomain}, or make the subdomain match.")
        if not subdomain:
            fix = target.gang.api.subdomain_fix
            message = (
                f"Only that pod itself can resolve {head.address}, since it has no subdomain. The others never join."
            )
            return Fault(head.place, message, f"{fix}; then use {head.hostname}.{head.service_name or 'SUBDOMAIN'}.")
    if (head.member or (head.service and selected(target, head.service))) and is_elsewhere(target, head):
        message = f"{head.address} is in the namespace {head.namespace}, and the pods are in {target.gang.namespace}."
        return Fault(head.place, message, "Leave the namespace out of the address.")
    if (
        head.member
        or not head.hostname
        or head.hostname in target.context.index.hosts
        or not is_known(target.gang.name)
    ):
        return None
    is_ours = head.hostname.startswith(f"{target.gang.name}-") and re.search(r"-\d+$", head.hostname)
    if is_subdomain(target, head.service_name or "") or is_ours:
        all_here = any(launch.node_range == (target.nodes, target.nodes) for _, launch in target.peers)
        return Fault(
            head.place,
            f"No pod of this {target.gang.api} is called {head.hostname}, so {head.address} does not resolve.",
            f"The first pod is {first.hostname}.{first.subdomain or 'SUBDOMAIN'}.",
            proven=all_here or bool(head.service and target.is_supplied(head.service)),
        )
    return None
