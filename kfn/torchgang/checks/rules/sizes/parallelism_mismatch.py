"""Pods that train together must all run at once, so a Job's `parallelism` must equal its `completions`."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import integer, mapping


def check_gang(target: Target) -> Iterator[Fault]:
    for group in target.groups:
        spec = mapping(group.job, "spec")
        if group.job is target.gang.manifest and group.indexed and "parallelism" in spec and "completions" not in spec:
            message = "The API server refuses an Indexed Job with no `completions`."
            yield Fault(target.at_job(group, "spec", "parallelism"), message, f"Set `completions: {group.size}`.")
    for pod, launch in target.peers:
        group = pod.group
        needed = (launch.node_range or (integer(launch.world_size) or 0,))[0]
        if (
            0 < group.at_once < group.size
            and target.trains_together
            and not launch.is_elastic
            and needed > group.at_once
        ):
            yield Fault(
                target.at_job(group, "spec", "parallelism"),
                f"Only {group.at_once} of the {group.size} pods run at once, and they wait for the others.",
                "Make `parallelism` equal to `completions`.",
            )
