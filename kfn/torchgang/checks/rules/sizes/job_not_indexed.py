"""A Job's pods have an index and a stable name only with `completionMode: Indexed`. Without it, no pod knows its rank
and the head has no address."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import heads
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.objects import text


def check_gang(target: Target) -> Iterator[Fault]:
    for pod in target.firsts:
        group = pod.group
        if group.indexed or not target.trains or not is_known(text(group.job, "spec", "completionMode")):
            continue
        written = repr([group.container.get(key) for key in ("command", "args", "env")])
        uses_index = re.search(r"JOB_COMPLETION_INDEX(?!:?-)|job-completion-index", written)
        names_pod = not text(group.pod, "hostname") and any(
            head.member and head.member[0] is group for head in heads(target)
        )
        if group.size > 1 and (uses_index or names_pod):
            yield Fault(
                target.at_job(group, "spec", "completionMode"),
                "The Job is not Indexed, so its pods have no index to take a rank from, and no names in DNS.",
                f"Set `completionMode: Indexed` and `completions: {group.size}`.",
            )
