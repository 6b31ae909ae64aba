"""Under c10d a pod hosts the rendezvous only if, at its start, the endpoint resolves to the pod itself. A Service's
cluster IP never does, which is an error. A short name that DNS publishes only once the pod is ready may not yet, which
is a warning. Then nobody hosts, and all time out."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import heads, is_headless, needs_readiness, selected
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known

_FIX = "Pass `--rdzv-conf is_host=1` on the first pod and `is_host=0` on the others, or use the static backend."


def check_gang(target: Target) -> Iterator[Fault]:
    for head in heads(target):
        launch, service = head.launch, head.service
        told = any(
            "is_host" in each.options.get("rdzv_conf", "") or not is_known(each.options.get("rdzv_conf", ""))
            for _, each in target.peers
        )
        if launch.backend != "c10d" or not service or told or head.caller.supervised:
            continue
        # The head may be given its loopback in place of the address.
        if any(each.host != launch.host for _, each in target.peers):
            continue
        if not head.hostname and not is_headless(service) and selected(target, service):
            message = f"{head.address} is a cluster IP, which no pod takes for itself, so none hosts the rendezvous."
            yield Fault(head.place, message, _FIX, proven=not launch.is_open)
        elif head.member and not head.is_full and needs_readiness(service):
            message = f"If DNS does not have {head.address} yet when that pod starts, it will not host the rendezvous."
            yield Fault(head.place, message, _FIX, proven=False)
