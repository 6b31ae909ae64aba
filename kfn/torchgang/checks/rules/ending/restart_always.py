"""With `restartPolicy: Always`, the default for a pod, a script that has finished is started again. The API server
refuses it in a Job; other workloads never end. A warning for a StatefulSet, which has no other policy."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod import serves
from torchgang.checks.rule import Fault
from torchgang.kube.objects import text


def check_gang(target: Target) -> Iterator[Fault]:
    gang = target.gang
    for pod in target.firsts:
        group = pod.group
        if (text(group.pod, "restartPolicy") or "Always") != "Always" or gang.partial:
            continue
        place, fix = target.at_template(group, "spec", "restartPolicy"), "Set `restartPolicy: Never` or `OnFailure`."
        if group.job:
            yield Fault(
                place, "The API server refuses a Job whose restartPolicy is Always, as it is when left out.", fix
            )
        elif gang.api.never_ends:
            if pod.launch and pod.launch.command and not serves(pod):
                yield Fault(
                    place,
                    f"A {gang.api} starts a finished script again, for ever.",
                    "Use an Indexed Job.",
                    proven=False,
                )
        elif not serves(pod) and (group.name in gang.ends_with or not gang.ends_with):
            message = f"The pods of {group.name} restart whenever they finish, so the {gang.api} never ends."
            yield Fault(place, message, fix, proven=target.trains)
