"""The gang's minimum is below the number of pods that must all join. On a busy cluster a part of them starts, holds its
GPUs and waits. A warning where Volcano's default of 1 applies, or for TensorFlow, which may train with fewer."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod_group import pod_groups
from torchgang.checks.rule import Fault
from torchgang.kube.manifests import VOLCANO_SIZE
from torchgang.kube.objects import integer


def check_gang(target: Target) -> Iterator[Fault]:
    if not target.trains_together or any(launch.is_elastic for _, launch in target.peers):
        return
    for gang in pod_groups(target):
        # A pod that is made only after others run must stay out of the minimum. MPI's launcher may.
        members = [group for group in gang.groups if group.role == "worker" and not group.depends_on]
        needed = min(gang.pods, target.gang.minimum or sum(group.at_once for group in members))
        uses_fewer = any(
            launch.over_ssh and (integer(launch.world_size) or needed) < needed for _, launch in target.launches
        )
        if gang.minimum < needed:
            yield Fault(
                gang.place,
                f"The gang's minimum is {gang.minimum}, and {needed} pods must all join. A part of them can start, "
                "hold its resources and wait.",
                f"Set it to {needed}." if gang.is_written else f'Annotate the Job with `{VOLCANO_SIZE}: "{needed}"`.',
                proven=gang.is_written and not target.is_tensorflow and not uses_fewer,
            )
