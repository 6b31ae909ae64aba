"""A PyTorchJob's `elasticPolicy` gives a range of sizes, and a fixed `--nnodes` on the command line overrides it. The
run then stops when it loses a pod, and cannot use one that is added. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in target.peers:
        least, _, most = pod.identity.env.get("PET_NNODES", "").partition(":")
        if most and least != most and launch.node_range and not launch.is_elastic:
            yield Fault(
                target.at_setting(pod, "nnodes"),
                f"--nnodes={launch.nodes} overrides elasticPolicy's {least} to {most}, "
                "so the run can neither shrink nor grow.",
                "Remove --nnodes: the operator passes the range.",
                proven=False,
            )
