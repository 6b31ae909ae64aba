"""The address at which the pods gather leads nowhere: it is a bare pod name, a pod that does not exist, a name under
another subdomain or namespace, the pod's own loopback, or not given at all. Every other pod waits until it times out.
A plain `MASTER_ADDR` variable does not configure torchrun."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target, is_loopback
from torchgang.checks.model.head import Head, heads, is_elsewhere, is_subdomain, selected
from torchgang.checks.model.launch import Launch
from torchgang.checks.model.pod import Pod
from torchgang.checks.model.unknown import is_known
from torchgang.checks.rule import Fault
from torchgang.kube.objects import integer, text


def check_gang(target: Target) -> Iterator[Fault]:
    yield from _never_named(target)
    for head in heads(target):
        if fault := _wrong_name(target, head) or _wrong_resolver(target, head):
            yield fault


def _never_named(target: Target) -> Iterator[Fault]:
    local = [
        (pod, launch)
        for pod, launch in target.peers
        if (is_loopback(launch.host) if launch.host else not launch.is_open and is_known(launch.backend))
        if not launch.standalone and not pod.supervised
        if _expects_other_pods(pod, launch)
    ]
    # The head itself may use its loopback.
    if len(local) > 1:
        pod, launch = local[-1]
        flag = {"torchrun": "--master-addr", "accelerate": "--main_process_ip"}.get(launch.tool, "MASTER_ADDR")
        flag = flag if launch.backend == "static" else "--rdzv-endpoint"
        ignored = f" {launch.tool} does not read MASTER_ADDR." if not launch.host and "MASTER_ADDR" in pod.env else ""
        yield Fault(
            target.at_setting(pod, "master_addr", "rdzv_endpoint", "main_process_ip", launch.tool),
            f"Each pod looks for the others at {launch.host or 'localhost'}, which is itself, "
            f"so the rendezvous never completes.{ignored}",
            f"Set {flag} to the DNS name of the first pod.",
        )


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
