"""After the rendezvous, c10d sends all ranks to rank 0's own host name, and not to the endpoint. A pod with no
subdomain has no such name in DNS. A warning, as the workers may be told another address."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import heads
from torchgang.checks.rule import Fault
from torchgang.kube.catalog import SERVICE


def check_gang(target: Target) -> Iterator[Fault]:
    # head-unresolvable has those that name a pod.
    if target.nodes < 2 or not target.heads or target.gang.partial or any(head.member for head in heads(target)):
        return
    for pod, launch in target.peers:
        identity, spec = pod.identity, pod.group.pod
        has_name = identity.subdomain or spec.get("subdomain") or target.catalog.has(SERVICE, identity.hostname)
        is_told = "local_addr" in launch.options or launch.is_open or pod.supervised
        if launch.is_torchrun and launch.backend == "c10d" and not (has_name or is_told or spec.get("hostNetwork")):
            yield Fault(
                target.at_setting(pod, "rdzv_backend", launch.tool),
                "c10d sends the ranks to rank 0's own host name, which no other pod can resolve without a subdomain.",
                "Pass --local-addr=$(POD_IP), with POD_IP from the field status.podIP.",
                proven=False,
            )
