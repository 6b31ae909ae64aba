"""The head's address is a Service that selects several of the pods. Each pod may reach a different one, and only one
of them listens."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import has_readiness_probe, heads, needs_readiness, selected
from torchgang.checks.rule import Fault


def check_gang(target: Target) -> Iterator[Fault]:
    for head in heads(target):
        if head.service and not head.hostname and len(pods := selected(target, head.service)) > 1:
            first = pods[0].identity
            yield Fault(
                head.place,
                f"{head.address} resolves to any of several pods, so they gather at different ones and hang.",
                f"Name one pod, as in {first.hostname}.{first.subdomain or head.service_name}, "
                "or let the Service select only that pod.",
                # With a probe, only the pod that listens may ever be ready.
                proven=not (needs_readiness(head.service) and has_readiness_probe(pods[0].group)),
            )
